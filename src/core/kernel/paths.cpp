#include "src/core/kernel/paths.hpp"

#include "src/core/common/maps.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::kernel {
namespace {

// Connections to one peer come in bursts.
constexpr Duration kAnswersLast = std::chrono::seconds(1);
// Each takes one of the kernel's source ports until it is answered.
constexpr size_t kOpenPerUserMax = 256;

}  // namespace

std::optional<PathAnswer> Paths::ask(const cm::Endpoint& end, const PathQuery& query) {
  if (!has_kernel_) return PathAnswer{};
  for (; !expiries_.empty() && expiries_.front().first <= now_; expiries_.pop_front()) {
    const auto old = answers_.find(expiries_.front().second);
    if (old != answers_.end() && old->second) answers_.erase(old);
  }
  if (const auto* known = find_in(answers_, query)) return *known;
  const uid_t user = end.charge.account().user;
  if (value_in(open_by_user_, user) >= kOpenPerUserMax)
    return std::nullopt;  // until one of those is answered
  add_count(open_by_user_, user, 1);
  open_[query].payer = user;
  queries_.push_back(query);
  return answers_[query];
}

// Once all who waited have heard of a failure, a program that tries again asks again.
std::vector<PathQuery> Paths::take_queries() {
  for (; !has_verdicts_ && !failures_.empty(); failures_.pop_back()) answers_.erase(failures_.back());
  return std::exchange(queries_, {});
}

std::set<cm::Id> Paths::answered(const PathQuery& query, const PathAnswer& answer, Instant now) {
  answers_[query] = answer;
  // A host without rdma_ucm must not be asked for the class at each connect.
  answer.outcome == PathAnswer::Found || query.step == PathQuery::Class
      ? void(expiries_.emplace_back(now + kAnswersLast, query))
      : failures_.push_back(query);
  has_verdicts_ = true;
  auto open = open_.extract(query);
  if (!open) return {};
  add_count(open_by_user_, open.mapped().payer, -1);
  return std::move(open.mapped().askers);
}

void Paths::forget_classes() {
  std::erase_if(answers_, [](const auto& one) { return one.second && one.first.step == PathQuery::Class; });
}

// The default class outlives the configfs directory through which it was set, and nothing shows the traffic
// classes of a driver's DCB. The way to the host itself tells all of that, and sends nothing.
std::optional<PathAnswer> Paths::ask_about_port(const cm::Endpoint& end, std::optional<uint8_t> tos,
                                                const PortInfo& port, const cm::Resolution& way) {
  if (port.is_iwarp || port.simulated) return PathAnswer{};
  const cm::Address own = cm::address_of(way.source_gid(), 0, way.netdev);
  return ask(end, {own, own, MADMUX_PS_TCP, tos, end.charge.account().client, port.node_guid, port.number});
}

cm::Status Paths::choose_class(const cm::Endpoint& end, std::optional<uint8_t> tos, const PortInfo& port,
                               cm::Resolution& way) {
  if (port.link_layer != LinkLayer::Ethernet) return 0;
  auto answer = ask_about_port(end, tos, port, way);
  // Both at once, or one answer could expire while the other is fetched.
  const auto configured =
      tos || port.default_tos == 0 ? answer : ask_about_port(end, port.default_tos, port, way);
  if (!answer || !configured) return cm::kLater;
  if (!tos && answer->path.traffic_class == 0) {
    tos = port.default_tos;
    answer = configured;
  }
  madmux_path& path = way.path;
  path.traffic_class = tos.value_or(answer->path.traffic_class);
  const GidEntry* entry = way.entry_on(port);
  path.sl = answer->outcome == PathAnswer::Found || !entry ? answer->path.sl
                                                           : entry->service_level(path.traffic_class);
  return 0;
}

// librdmacm shows both GIDs as soon as the address is resolved, and a program may get its own path for them.
cm::Status Paths::find_peer(const cm::Endpoint& end, const PortInfo& port, cm::Resolution& found) {
  const auto answer = ask(end, {.local = cm::address_of(found.source_gid(), 0, found.netdev),
                                .remote = cm::address_of(found.destination_gid(), 0, found.netdev),
                                .step = PathQuery::Address});
  if (!answer) return cm::kLater;
  const GidEntry* ipoib = found.entry_on(port);
  found.path = {};
  found.path.dgid = answer->path.dgid;
  found.path.pkey = ipoib ? ipoib->pkey : kDefaultPkey;
  if (!port.gids.empty()) std::ranges::copy(port.gids.front().gid.bytes, found.path.sgid.raw);
  found.netdev = 0;
  return 0;
}

cm::Status Paths::find_record(const cm::Endpoint& end, const library::ResolveBody& wish, const PortInfo& port,
                              cm::Resolution& found) {
  constexpr uint32_t kTrafficClassBits = 0xff << 20;
  PathQuery query{.local = cm::address_of(found.source_gid(), 0, found.netdev),
                  .remote = cm::address_of(found.destination_gid(), found.remote.port, found.netdev),
                  .port_space = end.port_space,
                  .tos = end.options.chosen_tos(),
                  .step = PathQuery::Route};
  if (wish.source.sa.sa_family == AF_INET6)
    query.flow_info = ntohl(wish.source.in6.sin6_flowinfo) & kTrafficClassBits;
  if (!cm::has_ip_header(end) && port.has_infiniband_gid(found.source_gid())) {
    query.local = cm::native_address_of(found.source_gid());
    query.remote = cm::native_address_of(found.destination_gid());
    query.pkey = found.path.pkey;
    query.service_id = wish.service_id;
  }
  const auto answer = ask(end, query);
  if (!answer && (wish.again != library::ResolveBody::kOrGiveAgain || !open_.contains(query)))
    return cm::kLater;
  if (!answer) {
    open_.at(query).askers.insert(end.id);
    return MADMUX_E_AGAIN;
  }
  if (answer->outcome == PathAnswer::NoKernelCm) return MADMUX_E_NEED_PATH;
  if (answer->outcome != PathAnswer::Found) return MADMUX_E_NO_ROUTE;
  found.path = answer->path;
  found.netdev = 0;  // the GID has none
  return 0;
}

cm::Status Paths::complete(const cm::Endpoint& end, const library::ResolveBody& wish, const PortInfo& port,
                           cm::Resolution& found) {
  if (port.link_layer == LinkLayer::Ethernet) {
    found.has_given_path = wish.has_path && port.by_kernel && !port.is_iwarp;
    if (found.has_given_path) {  // its GIDs are the addresses, as the daemon has checked them
      const madmux_path resolved = std::exchange(found.path, wish.path);
      found.path.sgid = resolved.sgid;
      found.path.dgid = resolved.dgid;
      if (found.path.pkey == 0) found.path.pkey = kDefaultPkey;
    }
    return wish.has_path && !port.is_iwarp ? 0 : choose_class(end, end.options.chosen_tos(), port, found);
  }
  if (wish.has_path && wish.path.dlid != 0 && port.by_kernel) {
    found.path = wish.path;
    found.netdev = 0;
  } else if (wish.address_only) {
    if (const cm::Status status = wish.native.is_set ? 0 : find_peer(end, port, found)) return status;
  } else if (!wish.has_path || port.by_kernel) {
    if (const cm::Status status = find_record(end, wish, port, found)) return status;
  }
  if (port.pkeys.empty()) return 0;
  if (found.path.pkey == 0) found.path.pkey = port.pkey_at(found.path.pkey_index);
  const auto index = port.index_of_pkey(found.path.pkey);
  found.path.pkey_index = index.value_or(0);
  return index ? 0 : MADMUX_E_NO_ROUTE;
}

}  // namespace madmux::kernel
