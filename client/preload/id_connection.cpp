// An Id from its request on: the handshake, QP attributes and events.

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "client/preload/id.hpp"

namespace madmux::preload {
namespace {

constexpr uint32_t kDatagramQkey = 0x01234567;
constexpr uint8_t kConsumerDefined = 28, kVendorOptionNotSupported = 35;

}  // namespace

Id::Id(const Id& listener, const madmux_event& request)
    : context_(listener.context_),
      space_(listener.space_),
      qp_type_(listener.qp_type_),
      state_(State::kConnect),
      daemon_id_(request.id),
      has_port_(true) {
  refresh();
  remote_ = info_.remote;
}

int Id::connect(const rdma_ucm_connect& command) {
  const auto params = from_abi(command.conn_param, command.ece);
  if (!command.conn_param.valid || !params || state_ != State::kRouteResolved) return EINVAL;
  const int result = madmux_connect(context_, daemon_id_, &*params);
  if (result == 0) state_ = State::kConnect;
  return to_errno(result);
}

// Without parameters it confirms a response. In Linux, any failure also refuses the peer.
int Id::accept(const rdma_ucm_accept& command) {
  if (state_ != State::kConnect) return EINVAL;
  fetched_attrs_ = {};
  int result = MADMUX_E_INVALID;
  if (command.conn_param.valid || is_datagram()) {
    const auto params = from_abi(command.conn_param, command.ece);
    if (params) result = madmux_accept(context_, daemon_id_, &*params);
  } else if (!info_.passive) {
    // At the connecting end, librdmacm makes its own event from the response.
    result = client::establish_quietly(context_, daemon_id_);
  }
  if (result != 0) madmux_reject(context_, daemon_id_, nullptr);
  return result == MADMUX_E_ALREADY ? EINVAL : to_errno(result);
}

int Id::reject(const rdma_ucm_reject& command) {
  fetched_attrs_ = {};
  madmux_reject_params params{};
  const bool known_reason = command.reason == 0 || command.reason == kConsumerDefined ||
                            command.reason == kVendorOptionNotSupported;
  if (!known_reason || !has_connection() || command.private_data_len > sizeof params.private_data)
    return EINVAL;
  params.reason = is_datagram() ? 0 : command.reason;
  params.private_data_len = command.private_data_len;
  memcpy(params.private_data, command.private_data, command.private_data_len);
  return to_errno(madmux_reject(context_, daemon_id_, &params));
}

int Id::notify(uint32_t event) {
  if (!has_connection() || event != IBV_EVENT_COMM_EST || is_datagram()) return EINVAL;
  if (!info_.passive) {  // madmux_establish() would send the RTU.
    madmux_info now{};
    if (const int result = madmux_query(context_, daemon_id_, &now)) return to_errno(result);
    return now.state == MADMUX_STATE_ESTABLISHED ? EISCONN : EINVAL;
  }
  const int result = madmux_establish(context_, daemon_id_);
  return result == MADMUX_E_ALREADY ? EISCONN : to_errno(result);
}

// Linux reports success even where there is nothing to disconnect yet.
int Id::disconnect() {
  fetched_attrs_ = {};
  if (!has_connection()) return state_ == State::kListening && has_device() ? 0 : EINVAL;
  const int result = madmux_disconnect(context_, daemon_id_);
  return result == MADMUX_E_STATE ? 0 : to_errno(result);
}

// With no connection to take them from, every state gets the attributes of INIT.
int Id::local_qp_attr(uint32_t state, ib_uverbs_qp_attr& attr) const {
  attr.qp_state = state;
  attr.qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  attr.qp_attr_mask |= is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  attr.qkey = is_datagram() ? kDatagramQkey : 0;
  attr.pkey_index = info_.path.pkey_index;
  attr.port_num = info_.port.port_num;
  return 0;
}

int Id::qp_attr(uint32_t state, ib_uverbs_qp_attr& attr) {
  if (state > IBV_QPS_ERR || !has_device() || (state_ == State::kListening && !is_datagram())) return EINVAL;
  if (!has_connection() || is_datagram()) return local_qp_attr(state, attr);
  if (state < IBV_QPS_INIT || state > IBV_QPS_RTS) return EINVAL;
  // librdmacm asks for the three in a row. What is left of them goes at the next call or event.
  madmux_qp_attr& fetched = fetched_attrs_.at(state - IBV_QPS_INIT);
  if (state == IBV_QPS_INIT || fetched.mask == 0) {
    fetched_attrs_ = {};
    if (const int result = client::get_all_qp_attrs(context_, daemon_id_, &fetched_attrs_))
      return to_errno(result);
  }
  attr = to_abi(std::exchange(fetched, {}));
  return attr.qp_attr_mask == 0 ? EINVAL : 0;
}

std::optional<rdma_ucm_event_resp> Id::translate(const madmux_event& event) {
  fetched_attrs_ = {};
  const int status = static_cast<int>(event.status);
  rdma_ucm_event_resp out{};
  switch (event.type) {
    case MADMUX_EVENT_REQUEST:
    case MADMUX_EVENT_RESPONSE:
      out = event_of(event.type == MADMUX_EVENT_REQUEST ? EventType::kConnectRequest
                                                        : EventType::kConnectResponse);
      if (!is_datagram()) copy_connection(event.conn, out);
      copy_private_data(event.conn, is_datagram(), out);
      return out;
    case MADMUX_EVENT_ESTABLISHED: return event_of(EventType::kEstablished);
    case MADMUX_EVENT_SIDR_RESPONSE:
      out = event_of(EventType::kEstablished);
      out.param.ud.qp_num = event.conn.qp_num;
      out.param.ud.qkey = event.conn.qkey;
      out.param.ud.ah_attr = to_abi(event.ah_attr);
      copy_private_data(event.conn, true, out);
      return out;
    case MADMUX_EVENT_REJECTED:
      out = event_of(is_datagram() ? EventType::kUnreachable : EventType::kRejected, status);
      copy_private_data(event.conn, is_datagram(), out);
      return out;
    case MADMUX_EVENT_UNREACHABLE: return event_of(EventType::kUnreachable, -ETIMEDOUT);
    case MADMUX_EVENT_DISCONNECTED:
      state_ = State::kDisconnected;
      return event_of(EventType::kDisconnected, -status);
    case MADMUX_EVENT_TIMEWAIT_EXIT:
      if (state_ != State::kDisconnected) return std::nullopt;
      return event_of(EventType::kTimewaitExit);
    case MADMUX_EVENT_ADDRESS_CHANGED: return event_of(EventType::kAddrChange);
    case MADMUX_EVENT_DEVICE_GONE: state_ = State::kRemoved; return event_of(EventType::kDeviceRemoval);
    default: return std::nullopt;
  }
}

}  // namespace madmux::preload
