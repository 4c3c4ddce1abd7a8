#include "src/core/programs/id_setup.hpp"

#include "proto/cm.hpp"
#include "proto/library.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::cm {
namespace {

constexpr uint32_t kFlowLabelMask = 0xfffff;

uint8_t default_qp_type(uint16_t port_space) {
  return port_space == MADMUX_PS_UDP || port_space == MADMUX_PS_IPOIB ? MADMUX_QP_UD : MADMUX_QP_RC;
}

uint64_t service_of(const Endpoint& end, uint16_t port, uint64_t plain_service_id) {
  if (end.port_space == MADMUX_PS_SERVICE) return plain_service_id;
  return ip_service_id(static_cast<PortSpace>(end.port_space), port);
}

// As in Linux, a timeout that is chosen before the REQ also reaches the peer, as the path's lifetime.
// On InfiniBand the subnet administrator decides both this and the class.
void apply_ack_timeout(madmux_path& path, const PortInfo& port, uint8_t timeout) {
  if (port.link_layer == LinkLayer::Ethernet && timeout != Options::kFromPath && timeout != 0)
    path.packet_lifetime = timeout - 1;
}

uint32_t flow_label_of(const madmux_address& address) {
  return address.sa.sa_family == AF_INET6 ? ntohl(address.in6.sin6_flowinfo) & kFlowLabelMask : 0;
}

template <typename T>
Status set_within(T& option, uint64_t value, uint64_t lowest, uint64_t highest) {
  if (value < lowest || value > highest) return MADMUX_E_INVALID;
  option = static_cast<T>(value);
  return 0;
}

}  // namespace

Status IdSetup::create(ClientId owner, uint16_t port_space, uint32_t qp_type, const Options& options,
                       Id& created) {
  if (!library::can_create(port_space, qp_type)) return MADMUX_E_INVALID;
  if (const Status denied = contexts_.check_may_create(owner)) return denied;
  Endpoint wanted;
  wanted.port_space = port_space;
  const bool may_stay_open = port_space == MADMUX_PS_SERVICE || port_space == MADMUX_PS_IB;
  wanted.qp_type =
      qp_type != 0 || may_stay_open ? static_cast<uint8_t>(qp_type) : default_qp_type(port_space);
  wanted.options = options;
  const Endpoint* end = ids_.add(owner, std::move(wanted), created);
  if (!end) return contexts_.no_room_for(owner);
  created = end->id;
  return 0;
}

Status IdSetup::set_option(const Endpoint& end, const library::SetOption& wish) {
  Resolution way = end;
  const bool changes_class = wish.option == MADMUX_OPT_TOS && wish.value <= UINT8_MAX && !wish.keeps_path &&
                             handshake_.state(end) == State::Resolved;
  Status status = changes_class ? network_.choose_class(end, static_cast<uint8_t>(wish.value), way) : 0;
  if (status != 0) return status;
  ids_.update(end, [&](Endpoint& changed) {
    status = change_option(changed, std::min<uint64_t>(wish.option, UINT32_MAX), wish.value);
    if (wish.keeps_path || changes_class) changed.path = way.path;
  });
  return status;
}

Status IdSetup::change_option(Endpoint& end, uint32_t option, uint64_t value) const {
  Options& options = end.options;
  const State state = handshake_.state(end);
  const bool unsent = state <= State::Resolved || end.kind == IdKind::Session;
  if (option > MADMUX_OPT_KEEP_ADDRESS) return MADMUX_E_INVALID;
  if (!library::is_legal(static_cast<madmux_option>(option), value, static_cast<madmux_state>(state)))
    return MADMUX_E_STATE;
  switch (option) {
    case MADMUX_OPT_USER_DATA: options.user_data = value; return 0;
    case MADMUX_OPT_REUSEADDR: return set_within(options.reuse_address, value, 0, 1);
    case MADMUX_OPT_AFONLY:
      if (value != 0 || !bindings_.of(end) || !options.af_only)
        return set_within(options.af_only, value, 0, 1);
      options.af_only = false;  // which widens the bind
      options.af_only = bindings_.check(end.id, options, *bindings_.of(end), false) != 0;
      return options.af_only ? MADMUX_E_IN_USE : 0;
    case MADMUX_OPT_EXCLUSIVE: return set_within(options.exclusive, value, 0, 1);
    case MADMUX_OPT_TOS:
      if (const Status status = set_within(options.tos, value, 0, UINT8_MAX)) return status;
      options.has_tos = true;
      return 0;
    case MADMUX_OPT_ACK_TIMEOUT:
      if (const Status status = set_within(options.ack_timeout, value, 0, library::kLargestAckTimeout))
        return status;
      if (state == State::Resolved) apply_ack_timeout(end.path, ports_.at(end.port), options.ack_timeout);
      return 0;
    case MADMUX_OPT_CM_TIMEOUT: return unsent ? set_within(options.cm_timeout, value, 8, 24) : MADMUX_E_STATE;
    case MADMUX_OPT_CM_RETRIES: return unsent ? set_within(options.cm_retries, value, 0, 15) : MADMUX_E_STATE;
    case MADMUX_OPT_TIMEWAIT_EVENT: return set_within(options.timewait_event, value, 0, 1);
    case MADMUX_OPT_MANUAL_DREP: return set_within(options.manual_drep, value, 0, 1);
    case MADMUX_OPT_KEEP_ADDRESS: return set_within(options.keep_address, value, 0, 1);
    default: return MADMUX_E_INVALID;
  }
}

// Of `way` it takes the addresses, the port and a plain service ID. If it `picks`, it fills in the local
// port, or the last 16 bits of that service ID.
Status IdSetup::claim_service(const Endpoint& end, Resolution& way, bool picks, bool without_privilege) {
  if (!picks && !may_name(contexts_.at(end.owner).credentials, without_privilege,
                          service_of(end, way.local.port, way.service_id))) {
    network_.withdraw(end);
    return contexts_.refuse(end.owner, Reason::PrivilegedPort, MADMUX_E_DENIED);
  }
  const uint64_t first = service_of(end, 0, way.service_id);
  Status status = 0;
  do {  // the kernel's CM may have given a picked port to another of its users
    const uint16_t port = picks ? source_ports_.pick(end, static_cast<uint16_t>(first >> 16)) : 0;
    if (picks && end.port_space == MADMUX_PS_SERVICE) way.service_id = first | port;
    if (picks && end.port_space != MADMUX_PS_SERVICE) way.local.port = port;
    status = picks && port == 0 ? MADMUX_E_IN_USE : try_service(end, way, picks);
  } while (picks && (status == MADMUX_E_IN_USE || status == MADMUX_E_WILDCARD) &&
           source_ports_.pick_anew(end));
  if (status != 0 && status != kLater) network_.withdraw(end);
  return status;
}

Status IdSetup::try_service(const Endpoint& end, const Resolution& way, bool is_picked) {
  const Address& local = way.local;
  const uint64_t service_id = service_of(end, local.port, way.service_id);
  const uid_t user = ids_.user_of(end);
  if (bindings_.exceeds_share(user, service_id)) return contexts_.refuse(end.owner, Reason::PortLimit);
  if (const Status conflict = is_picked ? 0 : source_ports_.check(end, local.gid, service_id))
    return conflict;
  // A simulated port may know no netdevs, and then its requests come from none.
  const bool has_netdevs =
      std::ranges::any_of(ports_, [&](const auto& port) { return port.second.lists(local.gid); });
  const Binding binding{service_id, way.remote.gid, local.gid, user,
                        has_netdevs ? scope_of(local.gid, local.scope) : 0};
  if (const Status conflict = bindings_.check(end.id, end.options, binding, false)) return conflict;
  if (const Status status = network_.reserve(end, {service_id, local, way.port})) return status;
  bindings_.add(end, binding);
  return 0;
}

// What the kernel's CM makes for the daemon is in the daemon's network namespace. Without a port, the ID is
// refused only if no other kind of port could serve it.
Status IdSetup::check_namespace(const Endpoint& end, PortId port) {
  if (!contexts_.at(end.owner).credentials.in_other_netns) return 0;
  const auto any = [this](bool PortInfo::*trait) {
    return std::ranges::any_of(ports_, [&](const auto& entry) { return entry.second.*trait; });
  };
  const bool needs_kernel =
      port == kNoPort ? any(&PortInfo::by_kernel) && !any(&PortInfo::open) : ports_.at(port).by_kernel;
  return needs_kernel ? contexts_.refuse(end.owner, Reason::ForeignAddress, MADMUX_E_NAMESPACE) : 0;
}

Status IdSetup::refuse_address(const Endpoint& end, const Gid& gid, Status otherwise) {
  const bool foreign =
      std::ranges::any_of(ports_, [&](const auto& port) { return port.second.has_for_container(gid); });
  return foreign ? contexts_.refuse(end.owner, Reason::ForeignAddress, MADMUX_E_NAMESPACE) : otherwise;
}

Status IdSetup::bind(const Endpoint& end, const library::BindBody& wish, bool without_privilege) {
  if (!is_legal(library::Op::Bind, end.state)) return MADMUX_E_STATE;
  auto local = from_socket_address(wish.local), remote = from_socket_address(wish.remote);
  if (!local || !remote) return MADMUX_E_FAMILY;
  if (!local->is_set()) local->family = AF_INET6;
  if (remote->is_wildcard()) remote = Address{};
  if (remote->is_set() && !local->gid.is_zero() && remote->gid.is_ipv4() != local->gid.is_ipv4())
    return MADMUX_E_FAMILY;
  const bool needs_port = !local->is_wildcard() && !local->is_loopback();
  const PortId port = needs_port ? network_.port_with_address(local->gid, local->scope) : kNoPort;
  if (const Status elsewhere = check_namespace(end, port)) return elsewhere;
  const bool is_gid = port != kNoPort && ports_.at(port).has_infiniband_gid(local->gid);
  if (needs_port && wish.native.is_set && !is_gid) return MADMUX_E_NO_DEVICE;
  if (needs_port && port == kNoPort) return refuse_address(end, local->gid, MADMUX_E_NO_ADDRESS);
  const bool picks = end.port_space != MADMUX_PS_SERVICE
                         ? local->port == 0
                         : wish.native.is_set && !has_native_port(wish.service_id) &&
                               has_native_port(wish.service_id | kFirstFreePort);
  // Of plain service IDs, the kernel's CM listens only on a GID, and on those that look like an IP port.
  if (needs_port && end.port_space == MADMUX_PS_SERVICE && ports_.at(port).by_kernel &&
      (!is_gid || !(picks || has_native_port(wish.service_id))))
    return MADMUX_E_NO_DEVICE;
  Resolution bound{*local, *remote, wish.service_id, port};
  if (const Status status = claim_service(end, bound, picks, without_privilege)) return status;

  bound.service_id = bindings_.of(end)->service_id;
  if (needs_port) {
    const PortInfo& info = ports_.at(port);
    const GidEntry* entry = info.entry_for(local->gid, RoceVersion::Any, local->scope);
    std::ranges::copy(local->gid.bytes, bound.path.sgid.raw);
    bound.path.pkey = entry && entry->pkey != 0 ? entry->pkey : kDefaultPkey;
    if (wish.native.is_set) bound.path.pkey = wish.native.pkey;
    bound.path.pkey_index = info.index_of_pkey(bound.path.pkey).value_or(0);
  }
  bound.path.flow_label = flow_label_of(wish.local);
  bound.netdev = bindings_.of(end)->netdev;
  ids_.update(end, [&](Resolution& changed) { changed = bound; });
  ids_.set_state(end, State::Bound);
  return 0;
}

Status IdSetup::bind_if_idle(const Endpoint& end) {
  if (end.state != State::Idle || end.port_space == MADMUX_PS_SERVICE) return 0;
  return bind(end, {to_socket_address(address_of(Address::kAnyIpv4, 0)), to_socket_address({}), 0});
}

// As Linux's RDMA CM does it.
void IdSetup::complete_path(const Endpoint& end, const library::ResolveBody& wish, Resolution& found) const {
  const PortInfo& port = ports_.at(found.port);
  if (port.link_layer == LinkLayer::InfiniBand) return;
  apply_ack_timeout(found.path, port, end.options.ack_timeout);
  // RoCE v2 derives the UDP source port from the label, which spreads connections over the network's paths.
  if (!port.gids.empty() && std::ranges::count(port.gids, RoceVersion::V2, &GidEntry::roce) == 0) return;
  uint32_t& label = found.path.flow_label;
  label = end.path.flow_label != 0 ? end.path.flow_label : flow_label_of(wish.source);
  if (label != 0) return;
  const bool has_ports = end.port_space != MADMUX_PS_SERVICE;
  label =
      (has_ports ? found.local.port * 31U + found.remote.port : numbers_.hash(end.id) >> 44) & kFlowLabelMask;
}

Status IdSetup::resolve(const Endpoint& end, const library::ResolveBody& wish) {
  const bool gets_path = handshake_.state(end) == State::Resolved && (wish.has_path || wish.again) &&
                         ids_.children_of(end).empty() && !end.is_channel();
  if (!is_legal(library::Op::Resolve, end.state) && !gets_path) return MADMUX_E_STATE;
  const bool to_group = from_socket_address(wish.destination).value_or(Address{}).gid.is_multicast();
  if (to_group && !end.is_sidr()) return MADMUX_E_INVALID;
  Resolution found;
  const Status unresolved = network_.resolve(end, wish, found);
  if (unresolved == kLater || unresolved == MADMUX_E_AGAIN) return unresolved;
  if (const Status elsewhere = check_namespace(end, unresolved ? kNoPort : found.port)) return elsewhere;
  if (unresolved) {
    const Address routed = from_socket_address(wish.routed_source).value_or(Address{});
    return refuse_address(end, found.local.is_wildcard() ? routed.gid : found.local.gid, unresolved);
  }
  bool has_source_port = end.has_source_port;
  if (bindings_.of(end) || gets_path) {
    found.local.port = end.local.port;
  } else if (end.port_space != MADMUX_PS_SERVICE) {
    has_source_port = found.local.port == 0;
    if (has_source_port) found.local.port = source_ports_.pick(end, end.port_space);
    if (found.local.port == 0) return MADMUX_E_IN_USE;
    Resolution source{.local = found.local, .port = found.port};
    if (const Status status = has_source_port ? 0 : claim_service(end, source, false)) return status;
  }
  if (!wish.has_path || (ports_.at(found.port).by_kernel && !found.has_given_path))
    complete_path(end, wish, found);
  found.service_id = service_of(end, found.remote.port, wish.service_id);
  source_ports_.set_held(end, false);
  ids_.update(end, [&](Endpoint& changed) {
    static_cast<Resolution&>(changed) = found;
    changed.has_source_port = has_source_port;
    changed.resolved_at = now_;
    if (changed.qp_type == 0) changed.qp_type = default_qp_type(end.port_space);
    changed.state = State::Resolved;
  });
  source_ports_.set_held(end, true);
  return 0;
}

}  // namespace madmux::cm
