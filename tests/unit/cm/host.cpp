#include "tests/unit/cm/host.hpp"

#include <stdexcept>

#include "src/cm/cm.hpp"
#include "src/cm/tables.hpp"
#include "src/state/router_records.hpp"

namespace madmux::cm_test {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

size_t reason_named(std::string_view name) {
  for (size_t reason = 0; reason < kReasonCount; ++reason) {
    if (name_of(static_cast<Reason>(reason)) == name) return reason;
  }
  throw std::logic_error("no such reason");
}

}  // namespace

struct Host::Parts : RouterOutputs, cm::Outputs {
  explicit Parts(HostLimits host_limits) : limits(host_limits) { start(); }

  void start() {
    cm.reset();
    router = std::make_unique<Router>(*this, ++secret);
    cm = std::make_unique<cm::Cm>(*router, *this, ++secret,
                                  cm::Limits{limits.ids_per_context, limits.ids, limits.queued_mads});
    router->set_port(0, port);
    for (const auto& [uid, quota] : quotas) router->accounts().set_limit(uid, quota);
    for (const auto& [guest, uid] : guests) router->add_client(guest, 0, uid);
  }

  void restore() {
    for (const auto& [name, value] : records) {
      if (static_cast<uint8_t>(name.first) >= kFirstHostTable)
        require(cm->restore({name.first, name.second, value}), "the CM refuses its own record");
    }
    for (const auto& [name, value] : records) {
      const auto id = static_cast<uint32_t>(name.second);
      const auto lease = name.first == Table::Lease ? decode_lease(value) : std::nullopt;
      const auto route = name.first == Table::Route ? decode_route(value) : std::nullopt;
      require((!lease || router->restore_lease(id, *lease)) && (!route || router->restore_route(id, *route)),
              "the router refuses its own record");
    }
    router->finish_restore(now);
    cm->finish_restore(now);
    // The daemon starts by writing its file anew.
    std::erase_if(records, [](const auto& record) { return record.first.first >= cm::kCounterTable; });
    for (uint64_t cursor = 0; cm->save_some(cursor);) continue;
  }

  Instant next_deadline() const { return std::min(router->next_deadline(), cm->next_deadline()); }

  void settle() {
    for (int turn = 0; next_deadline() <= now; ++turn) {
      require(turn < 100'000, "a timer spins");
      router->advance(now);
      cm->advance(now);
    }
  }

  Refusal deliver(ClientId receiver, PortId at, const Envelope& envelope, ClientId /*sender*/) override {
    if (!guests.contains(receiver)) return cm->deliver(receiver, at, envelope);
    outputs.push_back({receiver, envelope});
    return {};
  }
  Refusal transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) override {
    if (!port.open) return Reason::PortDown;
    outputs.push_back({kFabric, envelope});
    return {};
  }
  Admission admit(PortId at, const Envelope& request) override { return cm->admit(at, request); }
  bool host_is_bound_to(PortId at, const Gid& gid) const override { return cm->is_tied_to(at, gid); }
  void events_waiting(ClientId context) override { woken.insert(context); }
  void context_removed(ClientId /*context*/) override {}
  ClientId new_client_id() override { return next_client++; }
  Refusal register_gid(ClientId client, PortId /*port*/, const Credentials& /*who*/,
                       const Gid& gid) override {
    return router->register_gid(client, gid);
  }
  void refused(Reason /*reason*/, const cm::Context& /*context*/) override {}

  void put(Table table, uint64_t key, std::span<const uint8_t> value) override {
    records[{table, key}].assign(value.begin(), value.end());
  }
  void erase(Table table, uint64_t key) override { records.erase({table, key}); }
  template <typename Value>
  void save(Table table, uint32_t id, const Value& value) {
    Encoder encoder;
    encode(encoder, value);
    put(table, id, encoder.bytes());
  }
  void lease_changed(uint32_t id, const Lease& lease) override { save(Table::Lease, id, lease); }
  void lease_removed(uint32_t id, const Lease& /*lease*/) override { erase(Table::Lease, id); }
  void route_changed(RouteId id, const Route& route) override { save(Table::Route, id, route); }
  void route_removed(RouteId id) override { erase(Table::Route, id); }

  HostLimits limits;
  PortInfo port{.device = "rxe0", .node_guid = kHostGuid};
  Instant now{std::chrono::hours(1)};
  uint64_t secret = 0;
  ClientId next_client = kFirstClientId;
  std::map<uint32_t, size_t> quotas;
  std::map<ClientId, uint32_t> guests;
  std::set<uint32_t> users;
  std::set<ClientId> woken;
  std::vector<Output> outputs;
  std::map<std::pair<Table, uint64_t>, std::vector<uint8_t>> records;
  Counters earlier;  // of the runs before this one
  std::unique_ptr<Router> router;
  std::unique_ptr<cm::Cm> cm;
};

Host::Host(HostLimits limits) : parts_(std::make_unique<Parts>(limits)) {}
Host::~Host() = default;

void Host::set_port(bool open, const std::vector<Gid>& addresses) {
  PortInfo& port = parts_->port;
  port.open = port.active = open;
  port.gids.clear();
  for (const Gid& gid : addresses)
    port.gids.push_back({gid, static_cast<uint8_t>(port.gids.size()), RoceVersion::V2, "eth0", 1500});
  parts_->router->set_port(0, port);
  parts_->cm->ports_changed();
  parts_->settle();
}

void Host::set_quota(uint32_t uid, size_t connections) {
  parts_->quotas[uid] = connections;
  parts_->router->accounts().set_limit(uid, connections);
}

library::Key Host::open_context(uint32_t uid, library::Role role) {
  const ClientId id = parts_->new_client_id();
  const library::Key key{id, {0x70ce + id, 0x5ec7}};
  parts_->users.insert(uid);
  parts_->cm->open_context(key, role, {.uid = uid}, parts_->now);
  return key;
}

void Host::close_context(const library::Key& key) {
  parts_->cm->close_context(key.context, parts_->now);
  parts_->settle();
}

library::Reply Host::call(const library::Key& key, const library::Request& request) {
  const library::Reply reply = parts_->cm->call(key.context, request, parts_->now);
  parts_->settle();
  return reply;
}

bool Host::was_woken(const library::Key& key) { return parts_->woken.erase(key.context) != 0; }

uint64_t Host::add_guest(uint32_t uid) {
  const ClientId guest = parts_->new_client_id();
  parts_->users.insert(uid);
  parts_->guests[guest] = uid;
  parts_->router->add_client(guest, 0, uid);
  return guest;
}

bool Host::register_gid(uint64_t guest, const Gid& gid) { return !parts_->router->register_gid(guest, gid); }

void Host::remove_guest(uint64_t guest) {
  parts_->guests.erase(guest);
  parts_->router->remove_client(guest, parts_->now);
  parts_->settle();
}

void Host::send(uint64_t sender, const Envelope& envelope) {
  if (sender == kFabric) parts_->router->receive(0, envelope, parts_->now);
  if (sender != kFabric) parts_->router->send(sender, 0, envelope, parts_->now);
  parts_->settle();
}

std::vector<Output> Host::take_outputs() { return std::exchange(parts_->outputs, {}); }

Time Host::now() const { return parts_->now.time_since_epoch(); }

bool Host::step(Time limit) {
  const Instant next = parts_->next_deadline();
  parts_->now = std::clamp(next, parts_->now, Instant(limit));
  parts_->settle();
  return next <= Instant(limit);
}

void Host::restart() {
  for (size_t reason = 0; reason < kReasonCount; ++reason) {
    parts_->earlier.dropped[reason] += parts_->router->counters().dropped[reason];
    parts_->earlier.refused[reason] += parts_->router->counters().refused[reason];
  }
  parts_->start();
  parts_->restore();
  parts_->settle();
}

bool Host::has_orphans() const {
  const RouteTable& routes = parts_->router->routes();
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    if (routes.find(id) && routes[id].orphan) return true;
  }
  return false;
}

uint64_t Host::drops(std::string_view reason) const {
  const size_t index = reason_named(reason);
  return parts_->earlier.dropped[index] + parts_->router->counters().dropped[index];
}

uint64_t Host::refusals(std::string_view reason) const {
  const size_t index = reason_named(reason);
  return parts_->earlier.refused[index] + parts_->router->counters().refused[index];
}

bool Host::is_empty() const {
  Router& router = *parts_->router;
  const auto is_charged = [&](uint32_t uid) { return router.accounts().used(uid) != 0; };
  const auto is_leftover = [](const auto& record) { return record.first.first != cm::kCounterTable; };
  return router.routes().empty() && router.routes().lease_count() == 0 && parts_->cm->is_empty() &&
         parts_->cm->contexts().empty() && std::ranges::none_of(parts_->users, is_charged) &&
         std::ranges::none_of(parts_->records, is_leftover);
}

}  // namespace madmux::cm_test
