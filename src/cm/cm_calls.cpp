// A program's requests, up to the point where MADs flow.

#include "src/cm/addressing.hpp"
#include "src/cm/cm.hpp"
#include "src/cm/views.hpp"

namespace madmux::cm {
namespace {

using library::Op;

constexpr uint16_t kFirstUnprivilegedPort = 1024;
constexpr uint16_t kFirstFreePort = 32768, kFreePorts = 28232;  // Linux's ephemeral range
constexpr uint32_t kDefaultBacklog = 1024;
constexpr uint32_t kLargestBacklog = 16'384;  // exporting or destroying a listener walks it in one turn

bool only_reads(Op op) {
  return op == Op::GetPort || op == Op::GetGid || op == Op::Query || op == Op::QpAttr || op == Op::GetChannel;
}

uint8_t default_qp_type(uint16_t port_space) {
  return port_space == MADMUX_PS_UDP || port_space == MADMUX_PS_IPOIB ? MADMUX_QP_UD : MADMUX_QP_RC;
}

uint64_t service_of(const Endpoint& endpoint, uint16_t port, uint64_t plain_service_id) {
  if (endpoint.port_space == MADMUX_PS_SERVICE) return plain_service_id;
  return ip_service_id(static_cast<PortSpace>(endpoint.port_space), port);
}

// As in Linux, a timeout that is chosen before the REQ also reaches the peer, as the path's lifetime.
void apply_ack_timeout(madmux_path& path, uint8_t timeout) {
  if (timeout != Options::kFromPath && timeout != 0) path.packet_lifetime = timeout - 1;
}

template <typename T>
Error set_within(T& option, uint64_t value, uint64_t lowest, uint64_t highest) {
  if (value < lowest || value > highest) return MADMUX_E_INVALID;
  option = static_cast<T>(value);
  return 0;
}

}  // namespace

library::Reply Cm::call(ClientId context_id, const Request& request, Instant now) {
  Reply reply;
  reply.sequence = request.sequence;
  if (!find_context(context_id)) {
    reply.error = MADMUX_E_LOST;
    return reply;
  }
  Context& context = contexts_.at(context_id);
  if (request.sequence == context.last_sequence && !context.last_reply.empty()) {
    std::memcpy(static_cast<void*>(&reply), context.last_reply.data(), context.last_reply.size());
  } else {
    begin_turn(now);
    for (; !mail_.empty(); mail_.pop_front()) receive(mail_.front());
    if (request.op != Op::ReturnEvent) forget_taken_event(context);
    reply.error = dispatch(context, request, reply);
    if (reply.error == 0 && !only_reads(request.op)) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(&reply);
      size_t size = sizeof reply;
      while (bytes[size - 1] == 0) --size;
      context.last_sequence = request.sequence;
      context.last_reply.assign(bytes, bytes + size);
      changed_contexts_.insert(context_id);
    }
    end_turn();
  }
  reply.has_events = !context.events.empty();
  return reply;
}

Error Cm::dispatch(Context& context, const Request& request, Reply& reply) {
  if (context.role != library::ContextRole::Program) return MADMUX_E_INVALID;
  switch (request.op) {
    case Op::GetPort:
    case Op::GetGid: return describe_port(request, reply);
    case Op::Create: return create(context, request, reply);
    case Op::RawCreate: return create_raw(context, request, reply);
    case Op::TakeEvent: return take_event(context, reply);
    case Op::ReturnEvent: return_event(context, request.large); return 0;
    case Op::Import: return import_id(context, request.body.key, reply);
    default: break;
  }
  if (request.op <= Op::Close || request.op > Op::Ignore) return MADMUX_E_VERSION;
  Endpoint* endpoint = find(request.id);
  if (!endpoint || endpoint->owner != context.key.context || endpoint->is_unread_request())
    return MADMUX_E_UNKNOWN_ID;
  if (!only_reads(request.op) && endpoint->role != Role::Raw) touch(*endpoint);
  return dispatch_on(*endpoint, request, reply);
}

Error Cm::dispatch_on(Endpoint& endpoint, const Request& request, Reply& reply) {
  const bool session = endpoint.role == Role::Session;
  switch (request.op) {
    case Op::Destroy: destroy(endpoint); return 0;
    case Op::Ignore: return ignore_request(endpoint);
    case Op::SetOption: return set_option(endpoint, request.small, request.large);
    case Op::Bind: return bind(endpoint, request.body.bind);
    case Op::Listen: return listen(endpoint, request.small);
    case Op::Connect: return connect(endpoint, request.body.conn);
    case Op::Accept: return accept(endpoint, request.body.conn);
    case Op::Reject: return reject(endpoint, request.body.reject);
    case Op::Establish:
      return session ? establish_session(endpoint) : establish(endpoint, request.small == 0);
    case Op::Disconnect: return session ? disconnect_session(endpoint) : disconnect(endpoint);
    case Op::Resolve:
      if (const Error error = resolve(endpoint, request.body.resolve)) return error;
      [[fallthrough]];
    case Op::Query: reply.body.info = view_endpoint(endpoint, port_of(endpoint)); return 0;
    case Op::QpAttr: return describe_qp(endpoint, request, reply);
    case Op::Export: return export_id(endpoint, request.body.key);
    case Op::AddChannel: return add_channel(endpoint, request, reply);
    case Op::GetChannel:
      if (!session) return MADMUX_E_STATE;
      if (request.small >= endpoint.children.size()) return MADMUX_E_UNKNOWN_ID;
      reply.id = *std::next(endpoint.children.begin(), request.small);
      return 0;
    default: return call_raw(endpoint, request);
  }
}

Error Cm::describe_port(const Request& request, Reply& reply) const {
  const auto& ports = router_.ports();
  if (request.small >= ports.size()) return MADMUX_E_NO_DEVICE;
  const PortInfo& port = std::next(ports.begin(), request.small)->second;
  if (request.op == Op::GetPort) {
    reply.body.port = view_port(port);
    return 0;
  }
  if (request.large >= port.gids.size()) return MADMUX_E_NO_ADDRESS;
  reply.body.gid_entry = view_gid_entry(port.gids[request.large]);
  return 0;
}

Error Cm::describe_qp(const Endpoint& endpoint, const Request& request, Reply& reply) const {
  if (endpoint.state > State::Established && !endpoint.is_sidr()) return MADMUX_E_STATE;
  const auto view = [&](uint32_t state, madmux_qp_attr& attr) {
    return view_qp_attr(endpoint, port_of(endpoint), psn_of(endpoint), state, attr);
  };
  if (request.large == 0) return view(request.small, reply.body.qp_attr);
  auto& [init, rtr, rts] = reply.body.qp_attrs;
  if (view(MADMUX_QPS_RTR, rtr) == 0) view(MADMUX_QPS_RTS, rts);
  return view(MADMUX_QPS_INIT, init);
}

Error Cm::create(Context& context, const Request& request, Reply& reply) {
  const auto space = static_cast<uint16_t>(request.small);
  const uint32_t qp_type = request.small >> 16;
  constexpr std::array<uint32_t, 6> kQpTypes{MADMUX_QP_DEFAULT, MADMUX_QP_RC,       MADMUX_QP_UC,
                                             MADMUX_QP_UD,      MADMUX_QP_XRC_SEND, MADMUX_QP_XRC_RECV};
  if ((space != MADMUX_PS_SERVICE && !port_space_of(uint64_t{space} << 16)) ||
      std::ranges::find(kQpTypes, qp_type) == kQpTypes.end()) {
    return MADMUX_E_INVALID;
  }
  if (!has_room(context)) return refuse_for_room(context);
  Endpoint& endpoint = add_endpoint(context);
  endpoint.port_space = space;
  const bool may_stay_open = space == MADMUX_PS_SERVICE || space == MADMUX_PS_IB;
  endpoint.qp_type = qp_type != 0 || may_stay_open ? static_cast<uint8_t>(qp_type) : default_qp_type(space);
  endpoint.options.user_data = request.large;
  for (const uint32_t option : {MADMUX_OPT_EXCLUSIVE, MADMUX_OPT_TIMEWAIT_EVENT, MADMUX_OPT_MANUAL_DREP}) {
    set_option(endpoint, option, request.body.switches >> option & 1);
  }
  reply.id = endpoint.id;
  return 0;
}

Error Cm::set_option(Endpoint& endpoint, uint32_t option, uint64_t value) {
  Options& options = endpoint.options;
  const State state = endpoint.state;
  const bool unsent = state <= State::Resolved || endpoint.role == Role::Session;
  touch(endpoint);
  switch (option) {
    case MADMUX_OPT_USER_DATA: options.user_data = value; return 0;
    case MADMUX_OPT_REUSEADDR:
      if (state == State::Listening || (state != State::Idle && value == 0)) return MADMUX_E_STATE;
      return set_within(options.reuse_address, value, 0, 1);
    case MADMUX_OPT_AFONLY:
      if (state > State::Bound) return MADMUX_E_STATE;
      if (value != 0 || !endpoint.is_bound || !options.af_only)
        return set_within(options.af_only, value, 0, 1);
      options.af_only = false;  // which widens the bind
      options.af_only = bindings_.check_conflicts(endpoint, false) != 0;
      return options.af_only ? MADMUX_E_IN_USE : 0;
    case MADMUX_OPT_EXCLUSIVE:
      return state == State::Idle ? set_within(options.exclusive, value, 0, 1) : MADMUX_E_STATE;
    case MADMUX_OPT_TOS:
      if (value <= UINT8_MAX && state == State::Resolved)
        endpoint.path.traffic_class = static_cast<uint8_t>(value);
      return set_within(options.tos, value, 0, UINT8_MAX);
    case MADMUX_OPT_ACK_TIMEOUT:
      if (value <= 31 && state == State::Resolved)
        apply_ack_timeout(endpoint.path, static_cast<uint8_t>(value));
      return set_within(options.ack_timeout, value, 0, 31);
    case MADMUX_OPT_CM_TIMEOUT: return unsent ? set_within(options.cm_timeout, value, 8, 24) : MADMUX_E_STATE;
    case MADMUX_OPT_CM_RETRIES: return unsent ? set_within(options.cm_retries, value, 0, 15) : MADMUX_E_STATE;
    case MADMUX_OPT_TIMEWAIT_EVENT: return set_within(options.timewait_event, value, 0, 1);
    case MADMUX_OPT_MANUAL_DREP: return set_within(options.manual_drep, value, 0, 1);
    default: return MADMUX_E_INVALID;
  }
}

// Fills in `local.port` if that is 0.
Error Cm::claim_service(Endpoint& endpoint, Address& local, const Gid& remote, uint64_t service_id) {
  const Context& owner = contexts_.at(endpoint.owner);
  if (endpoint.port_space != MADMUX_PS_SERVICE && local.port == 0) {
    const uint64_t start = hash_(endpoint.id, UINT64_MAX) % kFreePorts;
    for (uint16_t tried = 0; local.port == 0; ++tried) {
      if (tried == kFreePorts) return MADMUX_E_IN_USE;
      const auto port = static_cast<uint16_t>(kFirstFreePort + (start + tried) % kFreePorts);
      if (bindings_.is_unused(service_of(endpoint, port, 0))) local.port = port;
    }
  }
  service_id = service_of(endpoint, local.port, service_id);
  // By the service ID, so that naming one directly is no way around the rule.
  if (port_space_of(service_id) && (service_id & 0xffff) < kFirstUnprivilegedPort &&
      owner.credentials.uid != 0) {
    return refuse(Reason::UserForbidden, owner, MADMUX_E_DENIED);
  }
  endpoint.binding = {service_id, remote, local.gid, owner.credentials.uid};
  if (const Error error = bindings_.check_conflicts(endpoint, false)) return error;
  bindings_.add(endpoint);
  endpoint.is_bound = true;
  return 0;
}

void Cm::release_service(Endpoint& endpoint) {
  if (std::exchange(endpoint.is_bound, false)) bindings_.remove(endpoint);
  listeners_.erase(endpoint.id);
}

Error Cm::bind(Endpoint& endpoint, const library::BindBody& wish) {
  if (endpoint.state != State::Idle) return MADMUX_E_STATE;
  auto local = from_socket_address(wish.local), remote = from_socket_address(wish.remote);
  if (!local || !remote) return MADMUX_E_FAMILY;
  if (!local->is_set()) local->family = AF_INET6;
  if (remote->is_wildcard()) remote = Address{};
  if (remote->is_set() && !local->gid.is_zero() && remote->gid.is_ipv4() != local->gid.is_ipv4())
    return MADMUX_E_FAMILY;
  const bool needs_port = !local->is_wildcard() && !local->is_loopback();
  const PortId port = needs_port ? port_with_host_address(router_, local->gid) : kNoPort;
  if (needs_port && port == kNoPort) return MADMUX_E_NO_ADDRESS;
  if (const Error error = claim_service(endpoint, *local, remote->gid, wish.service_id)) return error;

  endpoint.local = *local;
  endpoint.remote = *remote;
  endpoint.service_id = endpoint.binding.service_id;
  endpoint.state = State::Bound;
  if (needs_port) {
    madmux_path path{};
    std::ranges::copy(local->gid.bytes, path.sgid.raw);
    path.pkey = UINT16_MAX;
    tie(endpoint, port, path);
  }
  return 0;
}

Error Cm::listen(Endpoint& endpoint, uint32_t backlog) {
  if (endpoint.state == State::Idle && endpoint.port_space != MADMUX_PS_SERVICE) {
    library::BindBody anywhere{};
    anywhere.local = to_socket_address(address_of(Address::kAnyIpv4, 0));
    if (const Error error = bind(endpoint, anywhere)) return error;
  }
  if (endpoint.state != State::Bound && endpoint.state != State::Listening) return MADMUX_E_STATE;
  if (const Error error = bindings_.check_conflicts(endpoint, true)) return error;
  endpoint.role = Role::Listener;
  endpoint.state = State::Listening;
  endpoint.backlog = backlog == 0 ? kDefaultBacklog : std::min(backlog, kLargestBacklog);
  listeners_.insert(endpoint.id);
  return 0;
}

Error Cm::resolve(Endpoint& endpoint, const library::ResolveBody& wish) {
  const bool gets_path = endpoint.state == State::Resolved && wish.has_path && endpoint.children.empty() &&
                         !endpoint.is_channel();
  if (endpoint.state > State::Bound && !gets_path) return MADMUX_E_STATE;
  Resolution found;
  if (const Error error = resolve_path(router_, wish, endpoint.local, found)) return error;
  if (endpoint.is_bound || gets_path) {
    found.local.port = endpoint.local.port;
  } else if (endpoint.port_space != MADMUX_PS_SERVICE) {
    const bool chose_port = found.local.port != 0;
    // The peer only reports a source port, so one that nobody asked for need not be held: that would end
    // at 28,232 connections on the whole host.
    if (!chose_port) {
      found.local.port = static_cast<uint16_t>(kFirstFreePort + hash_(endpoint.id, UINT64_MAX) % kFreePorts);
    } else if (const Error error = claim_service(endpoint, found.local, {}, 0)) {
      return error;
    }
  }
  if (endpoint.qp_type == 0) endpoint.qp_type = default_qp_type(endpoint.port_space);
  if (!wish.has_path) {
    found.path.traffic_class = endpoint.options.tos;
    apply_ack_timeout(found.path, endpoint.options.ack_timeout);
    // RoCE v2 derives the UDP source port from it, which spreads connections over the network's paths.
    if (found.roce != RoceVersion::V1) found.path.flow_label = hash_(endpoint.id) >> 44;
  }
  endpoint.local = found.local;
  endpoint.remote = found.remote;
  endpoint.roce = found.roce;
  endpoint.service_id = service_of(endpoint, found.remote.port, wish.service_id);
  endpoint.state = State::Resolved;
  tie(endpoint, found.port, found.path);
  return 0;
}

}  // namespace madmux::cm
