// An Id from its request on: the handshake and QP attributes.

#include <infiniband/verbs.h>

#include <cerrno>
#include <utility>

#include "client/preload/id.hpp"

namespace madmux::preload {

using library::Op;

// What only the daemon can refuse comes as RDMA_CM_EVENT_CONNECT_ERROR.
int Id::connect(const rdma_ucm_connect& command) {
  if (!command.conn_param.valid || command.conn_param.private_data_len > details_.private_data_room ||
      !takes(Op::Connect) || !has_route())
    return EINVAL;
  daemon_.post(library::Connect{daemon_id_, from_abi(command.conn_param, command.ece)}, kWithNote);
  state_ = MADMUX_STATE_CONNECTING;
  return 0;
}

// Without parameters it confirms a response. In Linux, any failure also refuses the peer.
int Id::accept(const rdma_ucm_accept& command) {
  if (state_ == MADMUX_STATE_REQUESTED) state_ = MADMUX_STATE_ACCEPTED;
  const bool was_awaited = std::exchange(awaits_answer_, false);
  int result = MADMUX_E_INVALID;
  if (command.conn_param.valid || is_datagram()) {
    // It waits, since a request that its peer has withdrawn has no event.
    result = ask(library::Accept{daemon_id_, from_abi(command.conn_param, command.ece)});
  } else if (!info().passive) {
    // At the connecting end, librdmacm makes its own event from the response.
    const library::Establish establish{.id = daemon_id_, .without_event = 1};
    if (was_awaited) daemon_.post(establish);
    result = was_awaited ? 0 : ask(establish);
  }
  if (result != 0 && has_connection()) daemon_.post(library::Reject{daemon_id_});
  if (result == 0 && command.conn_param.valid) uid = command.uid;
  return result == MADMUX_E_ALREADY ? EINVAL : to_errno(result);
}

int Id::reject(const rdma_ucm_reject& command) {
  RejectParams params{};
  const bool known_reason = command.reason == 0 || command.reason == kConsumerDefined ||
                            command.reason == kVendorOptionNotSupported;
  if (!known_reason || (command.private_data_len > sizeof params.private_data && !info().port.iwarp))
    return EINVAL;
  if (state_ == MADMUX_STATE_REQUESTED) state_ = MADMUX_STATE_CLOSED;
  awaits_answer_ = false;
  params.reason = is_datagram() ? 0 : command.reason;
  params.set_data(command.private_data, command.private_data_len);
  const int result = ask(library::Reject{daemon_id_, params});
  has_ended_ = has_ended_ || (result == 0 && info().passive);
  return to_errno(result);
}

int Id::notify(uint32_t event) {
  if (!has_connection() || event != IBV_EVENT_COMM_EST || is_datagram()) return EINVAL;
  if (!info().passive) {  // an Establish would send the RTU
    if (const int result = ask_for_details(library::Query{daemon_id_})) return to_errno(result);
    return info().state == MADMUX_STATE_ESTABLISHED ? EISCONN : EINVAL;
  }
  const int result = daemon_.ask(library::Establish{daemon_id_});
  return result == MADMUX_E_ALREADY ? EISCONN : to_errno(result);
}

// Linux reports success even where there is nothing to disconnect yet. Programs call this in signal handlers,
// so it must neither allocate nor wait for an answer.
int Id::disconnect() {
  if (!has_connection()) return state_ == MADMUX_STATE_LISTENING && has_device() ? 0 : EINVAL;
  daemon_.post(library::Disconnect{daemon_id_});
  return 0;
}

int Id::qp_attr(uint32_t state, ib_uverbs_qp_attr& attr) {
  if (state > IBV_QPS_ERR || !has_device() || (state_ == MADMUX_STATE_LISTENING && !is_datagram()))
    return EINVAL;
  if (!has_connection() || is_datagram()) {  // every state gets the attributes of INIT
    attr = to_abi(details_.qp_attrs.front());
    attr.qp_state = state;
    return 0;
  }
  if (state < IBV_QPS_INIT || state > IBV_QPS_RTS) return EINVAL;
  // No event tells that the peer has withdrawn its request, so what came with that counts only for a moment.
  const bool are_known = awaits_answer_ && client::Clock::now() < learned_at_ + std::chrono::milliseconds(10);
  if (const int result = are_known ? 0 : ask_for_details(library::Query{daemon_id_})) return to_errno(result);
  attr = to_abi(details_.qp_attrs.at(state - IBV_QPS_INIT));
  return attr.qp_attr_mask == 0 ? EINVAL : 0;
}

}  // namespace madmux::preload
