#include "src/core/kernel/handshake.hpp"

#include <infiniband/verbs.h>

#include <cerrno>

#include "proto/cm.hpp"
#include "src/core/kernel/parameters.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::kernel {

using cm::Endpoint;
using cm::State;
using cm::Status;

namespace {

// Linux's timers are fixed, and only their sum can be shortened.
Instant deadline_of(const Connection& connection) {
  constexpr uint8_t kLinuxTimeout = 20;
  const cm::Options& chosen = connection.end->options;
  const auto total = [](const cm::Options& options) {
    const bool is_set = options.cm_timeout != cm::Options::kAdaptive;
    return (options.cm_retries + 1) * cm_timeout(is_set ? options.cm_timeout : kLinuxTimeout);
  };
  return total(chosen) == total({}) ? Instant::max() : connection.state_since + total(chosen);
}

bool uses_own_binding(const Endpoint& end) {
  return !end.passive && !end.has_source_port && !end.is_channel() && cm::has_ip_header(end);
}

}  // namespace

bool KernelHandshake::serves_librdmacm(const Endpoint& end) const {
  return contexts_.at(end.owner).role == cm::Role::EventChannel;
}

// libmadmux's event would show only a part of it.
bool KernelHandshake::is_too_long_for(const Endpoint& end, const CmEvent& event) const {
  return event.params.more.size != 0 && !serves_librdmacm(end);
}

// libmadmux has the lengths of RoCE everywhere, and librdmacm those of the wire.
ConnParams KernelHandshake::as_told(const Endpoint& end, const ConnParams& peer, uint8_t room) const {
  return serves_librdmacm(end) ? peer : padded(peer, room);
}

Command KernelHandshake::command_for(Verb verb, const Connection& connection) {
  const Endpoint& end = *connection.end;
  const uid_t user = verb == Verb::Adopt ? kNobody : end.charge.account().user;
  Command command{verb, end.id, connection.number, end.id, user, end.port_space, end.qp_type, connection.own};
  if (verb != Verb::Adopt) command.remote = end.remote;
  return command;
}

QpNamer KernelHandshake::namer_for(const Endpoint& end) const {
  const Credentials& who = contexts_.at(end.owner).credentials;
  return end.is_sidr() ? QpNamer{} : QpNamer{who.uid, who.process.pid};
}

void KernelHandshake::add_with_qp(Verb verb, const Connection& connection) {
  Command command = command_for(verb, connection);
  const PortInfo& port = ports_.at(connection.end->port);
  command.device_index = port.device_index;
  command.port_number = port.number;
  command.is_iwarp = connection.is_iwarp;
  command.namer = connection.namer;
  commands_.add(command);
}

cm::Traits KernelHandshake::traits(const Endpoint& end) const {
  const Connection* connection = of(end);
  const bool is_iwarp = connection ? connection->is_iwarp : ports_.at(end.port).is_iwarp;
  return is_iwarp ? cm::kIwarpTraits : cm::ib_traits(end);
}

// Destroying the kernel's ID tells the peer whatever is still to be said.
void KernelHandshake::enter(const Connection& connection, State state) {
  Connection& changed = connections_.edit(connection.end->id);
  live_ += is_live(state) - is_live(changed.state);
  if (changed.state == State::Connecting) deadlines_.erase({deadline_of(changed), changed.end->id});
  if (state == State::Established) count_handshake_(now_ - changed.since);
  changed.state = state;
  changed.state_since = now_;
  if (state == State::Connecting) deadlines_.emplace(deadline_of(changed), changed.end->id);
  owner_changed(*connection.end);
  if (state != State::Closed || connection.number == kNoNumber) return;
  const Endpoint& end = *connection.end;
  Command destroy = command_for(Verb::Destroy, connection);
  destroy.is_bound = uses_own_binding(end);
  if (destroy.is_bound)
    destroy.service_id = ip_service_id(static_cast<PortSpace>(end.port_space), end.local.port);
  commands_.add(destroy);
  changed.number = kNoNumber;
}

// The Disconnect answers the peer's DREQ, also one that has crossed ours.
void KernelHandshake::enter_timewait(const Connection& connection, bool wanted) {
  enter(connection, wanted ? State::Timewait : State::Closed);
  if (wanted) commands_.add(command_for(Verb::Disconnect, connection));
}

void KernelHandshake::end_with(const Connection& connection, const cm::Event& event) {
  enter(connection, State::Closed);
  events_.report(*connection.end, event);
}

void KernelHandshake::fail(const Connection& connection, const CmEvent& event) {
  const Endpoint& end = *connection.end;
  if (is_too_long_for(end, event)) return end_with(connection, {MADMUX_EVENT_UNREACHABLE, EMSGSIZE});
  end_with(connection, failure_of(event, serves_librdmacm(end) ? 0 : cm::ib_traits(end).reject_room));
}

void KernelHandshake::owner_changed(const Endpoint& end) {
  if (!of(end)) return;
  Connection& connection = connections_.edit(end.id);
  connection.hold = is_live(connection.state) ? std::optional(end.charge.account().hold()) : std::nullopt;
}

Status KernelHandshake::prepare(const Endpoint& end, const ConnParams& params) {
  const Number number = device_->create(end.id, end.port_space, end.qp_type);
  if (number == kNoNumber) return MADMUX_E_LIMIT;
  connections_.put(end.id, {.end = &end,
                            .number = number,
                            .is_iwarp = ports_.at(end.port).is_iwarp,
                            .own = params,
                            .namer = namer_for(end),
                            .since = now_});
  return 0;
}

void KernelHandshake::connect(const Endpoint& end) {
  Command command = command_for(Verb::ResolveAddress, *of(end));
  command.local = end.local;
  // Only on InfiniBand does the kernel take a loopback address. Elsewhere it stands for one of the port's.
  const bool is_ethernet = ports_.at(end.port).link_layer == LinkLayer::Ethernet;
  if (is_ethernet && end.local.is_loopback()) command.local.gid = end.source_gid();
  if (is_ethernet && end.remote.is_loopback()) command.remote.gid = end.destination_gid();
  if (end.is_channel()) command.local.port = 0;
  command.is_bound = uses_own_binding(end);
  command.tos = end.path.traffic_class;
  // Any other class is the kernel's own default, which it knows better.
  command.has_tos =
      end.options.has_tos || (command.tos != 0 && command.tos == ports_.at(end.port).default_tos);
  // The kernel makes the path's lifetime from it, and qp_attr() has the option itself.
  if (end.options.ack_timeout != cm::Options::kFromPath) command.ack_timeout = end.path.packet_lifetime + 1;
  command.flow_label = end.path.flow_label;
  if (!cm::has_ip_header(end)) {
    command.local = cm::native_address_of(end.source_gid());
    command.remote = cm::native_address_of(end.destination_gid());
    command.pkey = end.path.pkey;
    command.service_id = end.service_id;
  }
  commands_.add(command);
  enter(*of(end), State::Connecting);
}

void KernelHandshake::open_request(const Endpoint& end, const Command& inspection, const Facts& facts) {
  const bool is_iwarp = ports_.at(end.port).is_iwarp;
  const Connection& connection =
      connections_.put(end.id, {.end = &end,
                                .number = inspection.number,
                                .is_iwarp = is_iwarp,
                                .peer = as_told(end, inspection.params, MADMUX_REQ_PRIVATE_DATA),
                                .qp_attrs = facts.qp_attrs,
                                .since = now_});
  enter(connection, State::Requested);
  events_.report(end, {MADMUX_EVENT_REQUEST, 0, cm::PeerMessage{connection.peer, {}, 0}});
}

// librdmacm hears of that from its calls, and libmadmux by the event that follows an accept.
bool KernelHandshake::is_withdrawn(const Connection& connection) const {
  const Endpoint& end = *connection.end;
  return connection.state == State::Requested && serves_librdmacm(end) && !end.is_sidr() &&
         !commands_.is_adopting() && device_ && device_->is_withdrawn(connection.number);
}

Status KernelHandshake::accept(const Endpoint& end, const ConnParams& params) {
  // For an IP address the kernel would answer with its own Q_Key, and the peer's datagrams would be dropped.
  if (end.is_sidr() && cm::has_ip_header(end) && params.qkey != cm::qkey_of(end, ports_.at(end.port)))
    return MADMUX_E_INVALID;
  if (is_withdrawn(*of(end))) return MADMUX_E_STATE;
  Connection& connection = connections_.edit(end.id);
  connection.own = params;
  connection.namer = namer_for(end);
  add_with_qp(Verb::Accept, connection);
  enter(connection, end.is_sidr() ? State::Closed : State::Accepted);
  return 0;
}

Status KernelHandshake::reject(const Endpoint& end, const RejectParams& params) {
  const Connection& connection = connections_.at(end.id);
  Command command = command_for(Verb::Reject, connection);
  fill_rejection(params, command);
  // On iWARP the connection is up by the time of a response or an accept, and can only be closed.
  if (!connection.is_iwarp || connection.state == State::Requested) commands_.add(command);
  enter(connection, State::Closed);
  return 0;
}

Status KernelHandshake::establish(const Endpoint& end) {
  const Connection& connection = connections_.at(end.id);
  if (!connection.is_iwarp)
    commands_.add(command_for(end.passive ? Verb::Notify : Verb::Confirm, connection));
  enter(connection, State::Established);
  return 0;
}

Status KernelHandshake::disconnect(const Endpoint& end) {
  const Connection& connection = connections_.at(end.id);
  if (connection.state == State::Accepted) establish(end);  // the kernel sends no DREQ before that
  if (connection.state == State::Established) {
    commands_.add(command_for(Verb::Disconnect, connection));
    enter(connection, State::Disconnecting);
  } else if (connection.state == State::PeerClosed) {
    enter_timewait(connection, !end.finished);
  }
  return 0;
}

void KernelHandshake::close(const Endpoint& end) {
  if (of(end) && of(end)->state != State::Closed) enter(*of(end), State::Closed);
}

void KernelHandshake::describe(const Endpoint& end, madmux_info& info) const {
  if (!of(end)) return;
  info.peer = of(end)->peer.held();
  info.qp_num = of(end)->own.qp_num;
}

Status KernelHandshake::qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const {
  const PortInfo& port = ports_.at(end.port);
  const Connection* connection = of(end);
  if (connection && is_withdrawn(*connection)) return MADMUX_E_STATE;
  if (connection && !end.is_sidr() && (end.passive || connection->state > State::Connecting))
    return fill_qp_attr(*connection, port, qp_state, attr);
  const Status status = cm::fill_local_qp_attr(end, traits(end), port, qp_state, attr);
  if (connection && connection->has_response && end.is_sidr() && qp_state == MADMUX_QPS_INIT)
    attr.qkey = connection->peer.qkey;
  return status;
}

void KernelHandshake::answered(const Command& command, const Answer& answer) {
  const Connection* connection = connections_.find(command.key);
  if (!connection) return;
  const State state = connection->state;
  if (command.verb == Verb::Disconnect && state == State::Timewait &&
      (connection->is_iwarp || answer.error != 0))
    return leave_timewait(*connection);  // which iWARP does not have, and which has not begun after a failure
  if (answer.error == 0 || (command.verb == Verb::Notify && answer.error == EISCONN)) {
    if (command.verb == Verb::Describe && state == State::Connecting)
      receive_response(*connection, answer.facts);
  } else if (is_live(state) && state != State::PeerClosed) {
    if (state == State::Disconnecting) return fail_while_disconnecting(*connection, ECONNRESET);
    if (answer.error == kForeignQp) return end_with(*connection, {MADMUX_EVENT_UNREACHABLE, EPERM});
    // Of an answer to the peer, EINVAL says that the peer has given up.
    const bool connects = state == State::Connecting && command.verb != Verb::Describe;
    fail(*connection, {.status = !connects && answer.error == EINVAL ? -ECONNRESET : -answer.error});
  }
}

void KernelHandshake::receive(const CmEvent& event) {
  const Connection* connection = connections_.find(event.key);
  if (!connection || connection->state == State::Closed) return;
  const State state = connection->state;
  switch (event.type) {
    case CmEventType::DeviceRemoval: return end_with(*connection, {MADMUX_EVENT_DEVICE_GONE});
    case CmEventType::TimewaitExit: return leave_timewait(*connection);
    case CmEventType::Disconnected: return receive_disconnect(*connection, -event.status);
    case CmEventType::Unreachable:
      // Linux also sends this when the peer's neighbour entry changes, and leaves the connection as it is.
      if (state != State::Connecting && state != State::Accepted) return events_.peer_moved(*connection->end);
      [[fallthrough]];
    case CmEventType::AddressError:
    case CmEventType::RouteError:
    case CmEventType::ConnectError:
    case CmEventType::Rejected:
      if (state == State::Disconnecting) return fail_while_disconnecting(*connection, 0);
      return fail(*connection, event);
    default: break;
  }
  if (state == State::Connecting) return receive_while_connecting(*connection, event);
  if (state != State::Accepted || event.type != CmEventType::Established) return;
  enter(*connection, State::Established);
  // iWARP tells the read depths that were agreed.
  events_.report(*connection->end,
                 {MADMUX_EVENT_ESTABLISHED, 0,
                  cm::PeerMessage{connection->is_iwarp ? event.params : ConnParams{}, {}, 0}});
}

void KernelHandshake::receive_while_connecting(const Connection& connection, const CmEvent& event) {
  if (event.type == CmEventType::AddressResolved) {
    Command command = command_for(Verb::ResolveRoute, connection);
    const Endpoint& end = *connection.end;
    if (end.has_given_path || (ports_.at(end.port).link_layer == LinkLayer::InfiniBand && end.path.dlid != 0))
      command.path = end.path;
    commands_.add(command);
  }
  if (event.type == CmEventType::RouteResolved) add_with_qp(Verb::Connect, connection);
  // SIDR and iWARP have no third message, so there the kernel says that it is established.
  if (event.type != CmEventType::Response && event.type != CmEventType::Established) return;
  if (is_too_long_for(*connection.end, event)) return fail(connection, event);
  Connection& changed = connections_.edit(event.key);
  changed.has_response = true;
  if (event.gid_index) {  // a datagram ID has no attributes for RTR, which tell that for a connection
    madmux_qp_attr& way = changed.qp_attrs.at(MADMUX_QPS_RTR - MADMUX_QPS_INIT);
    way.mask = IBV_QP_AV;
    way.ah_attr.sgid_index = *event.gid_index;
  }
  changed.peer =
      connection.is_iwarp ? as_told(*connection.end, event.params, MADMUX_REP_PRIVATE_DATA) : event.params;
  commands_.add(command_for(Verb::Describe, connection));
}

void KernelHandshake::receive_response(const Connection& connection, Facts facts) {
  const Endpoint& end = *connection.end;
  if (end.is_sidr()) facts.qp_attrs[1] = connection.qp_attrs[1];
  connections_.edit(end.id).qp_attrs = facts.qp_attrs;
  cm::Resolution found = end;
  take_facts(facts, ports_.at(end.port), found);
  events_.rerouted(end, found);
  const cm::PeerMessage message{connection.peer, {}, 0};
  if (end.is_sidr()) return end_with(connection, {MADMUX_EVENT_SIDR_RESPONSE, 0, message});
  enter(connection, State::Responded);
  events_.report(end, {MADMUX_EVENT_RESPONSE, 0, message});
  if (connection.peer_has_left) receive_disconnect(connection, 0);
}

void KernelHandshake::receive_disconnect(const Connection& connection, uint32_t status) {
  const Endpoint& end = *connection.end;
  if (connection.state == State::Connecting && connection.has_response) {
    connections_.edit(end.id).peer_has_left = true;
  } else if (connection.state == State::Disconnecting) {
    enter_timewait(connection, end.options.timewait_event);
    events_.report(end, {MADMUX_EVENT_DISCONNECTED, status});
  } else if (connection.state <= State::Established) {
    enter(connection, State::PeerClosed);
    events_.report(end, {MADMUX_EVENT_DISCONNECTED, status});
  }
}

// The kernel reports the end of timewait only where it has reported a disconnect.
void KernelHandshake::fail_while_disconnecting(const Connection& connection, uint32_t status) {
  receive_disconnect(connection, status);
  leave_timewait(connection);
}

void KernelHandshake::leave_timewait(const Connection& connection) {
  if (connection.state != State::Timewait && connection.state != State::PeerClosed) return;
  enter(connection, State::Closed);
  events_.peer_stopped_waiting(*connection.end);
  events_.report(*connection.end, {MADMUX_EVENT_TIMEWAIT_EXIT});
}

void KernelHandshake::lose(Key key) {
  const Connection* connection = connections_.find(key);
  if (!connection || connection->state == State::Closed) return;
  connections_.edit(key).number = kNoNumber;
  const Endpoint& end = *connection->end;
  if (connection->state < State::Established)
    return end_with(*connection, {MADMUX_EVENT_UNREACHABLE, ECONNRESET});
  const bool knows = connection->state > State::Disconnecting;
  enter(*connection, State::Closed);
  knows ? events_.peer_stopped_waiting(end) : events_.report(end, {MADMUX_EVENT_DISCONNECTED, ECONNRESET});
  events_.report(end, {MADMUX_EVENT_TIMEWAIT_EXIT});
}

void KernelHandshake::expire() {
  for (size_t step = 0; step < kStepsPerTurn && next_deadline() <= now_; ++step)
    end_with(connections_.at(deadlines_.begin()->second), {MADMUX_EVENT_UNREACHABLE, ETIMEDOUT});
}

void KernelHandshake::check(Flaws& flaws, const std::set<Key>& spoiled, const cm::Ids& ids) {
  connections_.check(flaws, [&](Key id, Connection& connection) -> BrokenRule {
    const Endpoint* end = connection.end = ids.find(id);
    const State state = connection.state;
    if (!end || end->kind != cm::IdKind::Connection || end->port == cm::kNoPort)
      return "its ID is missing, of another kind or on no port";
    if (state < State::Resolved || state > State::Closed ||
        (end->state != State::Resolved && state != State::Closed))
      return "its state does not fit its ID";
    if ((state == State::Closed) != (connection.number == kNoNumber))
      return "its state does not fit its kernel ID";
    if (connection.state_since < Instant{} || connection.state_since > Instant::max() - std::chrono::hours(1))
      return "its time is out of range";
    if (!connection.own.fits(UINT8_MAX) || !connection.peer.fits(UINT8_MAX))
      return "its private data is too long";
    return spoiled.contains(id) ? kSpoiled : kSound;
  });
}

void KernelHandshake::link() {
  connections_.link([this](Key key, Connection& connection) {
    if (connection.state == State::Connecting) deadlines_.emplace(deadline_of(connection), key);
    live_ += is_live(connection.state);
    if (is_live(connection.state)) connection.hold = connection.end->charge.account().hold();
  });
}

}  // namespace madmux::kernel
