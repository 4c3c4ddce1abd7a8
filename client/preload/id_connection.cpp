// An Id from its request on: the handshake, QP attributes and events.

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "client/preload/id.hpp"

namespace madmux::preload {

Id::Id(const Id& listener, Handle handle, madmux_id request, const madmux_info& info)
    : daemon_(listener.daemon_),
      handle_(handle),
      space_(listener.space_),
      qp_type_(listener.qp_type_),
      state_(State::kConnect),
      local_(info.local),
      remote_(info.remote),
      has_port_(true),
      info_(info) {
  created(request);
}

bool Id::is_known_to_be(madmux_state state) const {
  const auto details = daemon_.recall(daemon_id_);
  return details && details->info.state == state;
}

int Id::connect(const rdma_ucm_connect& command) {
  const auto params = from_abi(command.conn_param, command.ece);
  const size_t room = is_datagram() ? MADMUX_SIDR_REQ_PRIVATE_DATA : MADMUX_REQ_PRIVATE_DATA;
  if (!command.conn_param.valid || !params || params->private_data_len > room ||
      state_ != State::kRouteResolved)
    return EINVAL;
  const library::Connect connect{daemon_id_, *params};
  if (is_known_to_be(MADMUX_STATE_RESOLVED)) {
    daemon_.post(connect);
  } else if (const int result = ask(connect)) {
    return to_errno(result);
  }
  if (state_ == State::kRouteResolved) state_ = State::kConnect;
  return 0;
}

// Without parameters it confirms a response. In Linux, any failure also refuses the peer.
int Id::accept(const rdma_ucm_accept& command) {
  if (state_ != State::kConnect) return EINVAL;
  has_answered_ = true;
  const auto params = from_abi(command.conn_param, command.ece);
  const size_t room = is_datagram() ? MADMUX_SIDR_REP_PRIVATE_DATA : MADMUX_REP_PRIVATE_DATA;
  const auto carry_out = [this](const auto& body, madmux_state fitting) {
    if (!is_known_to_be(fitting)) return ask(body);
    daemon_.post(body);
    return 0;
  };
  int result = MADMUX_E_INVALID;
  if (command.conn_param.valid || is_datagram()) {
    if (params && params->private_data_len <= room)
      result = carry_out(library::Accept{daemon_id_, *params}, MADMUX_STATE_REQUESTED);
  } else if (!info_.passive) {
    // At the connecting end, librdmacm makes its own event from the response.
    result = carry_out(library::Establish{.id = daemon_id_, .without_event = 1}, MADMUX_STATE_RESPONDED);
  }
  if (result != 0) daemon_.post(library::Reject{daemon_id_});
  return result == MADMUX_E_ALREADY ? EINVAL : to_errno(result);
}

int Id::reject(const rdma_ucm_reject& command) {
  madmux_reject_params params{};
  const bool known_reason = command.reason == 0 || command.reason == kConsumerDefined ||
                            command.reason == kVendorOptionNotSupported;
  if (!known_reason || !has_connection() || command.private_data_len > sizeof params.private_data)
    return EINVAL;
  has_answered_ = true;
  params.reason = is_datagram() ? 0 : command.reason;
  params.private_data_len = command.private_data_len;
  memcpy(params.private_data, command.private_data, command.private_data_len);
  return to_errno(ask(library::Reject{daemon_id_, params}));
}

int Id::notify(uint32_t event) {
  if (!has_connection() || event != IBV_EVENT_COMM_EST || is_datagram()) return EINVAL;
  if (!info_.passive) {  // madmux_establish() would send the RTU.
    library::Details now;
    if (const int result = ask_for_details(Daemon::Call::of(library::Query{daemon_id_}), now))
      return to_errno(result);
    return now.info.state == MADMUX_STATE_ESTABLISHED ? EISCONN : EINVAL;
  }
  const int result = ask(library::Establish{daemon_id_});
  return result == MADMUX_E_ALREADY ? EISCONN : to_errno(result);
}

// Linux reports success even where there is nothing to disconnect yet.
int Id::disconnect() {
  if (!has_connection()) return state_ == State::kListening && has_device() ? 0 : EINVAL;
  daemon_.post(library::Disconnect{daemon_id_});
  return 0;
}

// With no connection to take them from, every state gets the attributes of INIT.
int Id::local_qp_attr(uint32_t state, ib_uverbs_qp_attr& attr) const {
  attr.qp_state = state;
  attr.qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  attr.qp_attr_mask |= is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  attr.qkey = is_datagram() ? kRdmaCmQkey : 0;
  attr.pkey_index = info_.path.pkey_index;
  attr.port_num = info_.port.port_num;
  return 0;
}

int Id::qp_attr(uint32_t state, ib_uverbs_qp_attr& attr) {
  if (state > IBV_QPS_ERR || !has_device() || (state_ == State::kListening && !is_datagram())) return EINVAL;
  if (!has_connection() || is_datagram()) return local_qp_attr(state, attr);
  if (state < IBV_QPS_INIT || state > IBV_QPS_RTS) return EINVAL;
  std::optional<library::Details> details = daemon_.recall(daemon_id_);
  if (const int result =
          details ? 0 : ask_for_details(Daemon::Call::of(library::Query{daemon_id_}), details.emplace()))
    return to_errno(result);
  attr = to_abi(details->qp_attrs.at(state - IBV_QPS_INIT));
  return attr.qp_attr_mask == 0 ? EINVAL : 0;
}

// A posted call that does not fit the state has crossed an event, which says all that there is to say.
std::optional<rdma_ucm_event_resp> Id::translate_result(library::Op op, const Daemon::Answer& answer) {
  if (op == library::Op::Resolve && state_ == State::kResolving) {
    const auto* details = answer.attached<library::Details>();
    if (!details) return end_resolving(answer.error ? to_errno(answer.error) : EPROTO);
    info_ = details->info;
    local_ = info_.local;
    return end_resolving(0);
  }
  if ((op != library::Op::Connect && op != library::Op::Accept) || answer.error == MADMUX_E_STATE ||
      answer.error == MADMUX_E_LOST) {
    return std::nullopt;
  }
  if (op == library::Op::Accept) daemon_.post(library::Reject{daemon_id_});
  return event_of(CmEventType::ConnectError, -to_errno(answer.error));
}

std::optional<rdma_ucm_event_resp> Id::translate(const madmux_event& event) {
  const int status = static_cast<int>(event.status);
  rdma_ucm_event_resp out{};
  switch (event.type) {
    case MADMUX_EVENT_REQUEST:
    case MADMUX_EVENT_RESPONSE:
      out = event_of(event.type == MADMUX_EVENT_REQUEST ? CmEventType::Request : CmEventType::Response);
      if (!is_datagram()) copy_connection(event.conn, out);
      copy_private_data(event.conn, is_datagram(), out);
      return out;
    case MADMUX_EVENT_ESTABLISHED: return event_of(CmEventType::Established);
    case MADMUX_EVENT_SIDR_RESPONSE:
      out = event_of(CmEventType::Established);
      out.param.ud.qp_num = event.conn.qp_num;
      out.param.ud.qkey = event.conn.qkey;
      out.param.ud.ah_attr = to_abi(event.ah_attr);
      copy_private_data(event.conn, true, out);
      return out;
    case MADMUX_EVENT_REJECTED:
      out = event_of(is_datagram() ? CmEventType::Unreachable : CmEventType::Rejected, status);
      copy_private_data(event.conn, is_datagram(), out);
      return out;
    case MADMUX_EVENT_UNREACHABLE: return event_of(CmEventType::Unreachable, -ETIMEDOUT);
    case MADMUX_EVENT_DISCONNECTED:
      state_ = State::kDisconnected;
      return event_of(CmEventType::Disconnected, -status);
    case MADMUX_EVENT_TIMEWAIT_EXIT:
      if (state_ != State::kDisconnected || info_.port.iwarp) return std::nullopt;
      return event_of(CmEventType::TimewaitExit);
    case MADMUX_EVENT_ADDRESS_CHANGED: return event_of(CmEventType::AddressChange);
    case MADMUX_EVENT_DEVICE_GONE: state_ = State::kRemoved; return event_of(CmEventType::DeviceRemoval);
    default: return std::nullopt;
  }
}

}  // namespace madmux::preload
