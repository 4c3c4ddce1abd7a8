#include "src/proxy/cm_id.hpp"

#include <fcntl.h>

#include <algorithm>

#include "src/proxy/system.hpp"

namespace madmux::proxy {
namespace {

constexpr uint32_t kDefaultMessageBytes = 4096;
constexpr uint16_t kDefaultReceives = 64, kDefaultRegionMib = 64;
constexpr uint8_t kMostRetries = 7;  // of RNR retries, that means no limit

std::unique_ptr<rdma_event_channel, DestroyCm> open_channel() {
  std::unique_ptr<rdma_event_channel, DestroyCm> channel(::rdma_create_event_channel());
  if (!channel) raise_error(errno == ENOENT ? ENODEV : errno);
  check_may_keep(channel->fd);
  check_errno(::fcntl(channel->fd, F_SETFL, O_NONBLOCK) == 0);
  return channel;
}

}  // namespace

int CmEvent::error() const {
  switch (type) {
    case RDMA_CM_EVENT_REJECTED: return ECONNREFUSED;
    case RDMA_CM_EVENT_DEVICE_REMOVAL: return ENODEV;
    case RDMA_CM_EVENT_DISCONNECTED: return ECONNRESET;
    default: return status < 0 ? -status : EHOSTUNREACH;
  }
}

CmId::CmId() : channel_(open_channel()) {
  rdma_cm_id* id = nullptr;
  check_errno(::rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) == 0);
  id_.reset(id);
}

CmId::CmId(OwnedId request) : channel_(open_channel()), id_(std::move(request)) {
  check_errno(::rdma_migrate_id(get(), channel_.get()) == 0);
}

std::optional<CmEvent> CmId::next_event() {
  rdma_cm_event* event = nullptr;
  if (::rdma_get_cm_event(channel_.get(), &event) != 0) {
    check_errno(errno == EAGAIN || errno == EINTR);
    return {};
  }
  const rdma_conn_param& offered = event->param.conn;
  CmEvent copy{event->event, event->status, {}, {}, offered.initiator_depth, offered.responder_resources};
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) copy.request.reset(event->id);
  if (offered.private_data) {
    copy.data.length = offered.private_data_len;
    std::copy_n(static_cast<const uint8_t*>(offered.private_data), copy.data.length, copy.data.bytes);
  }
  ::rdma_ack_cm_event(event);
  return copy;
}

void CmId::await_disconnect() {
  const auto deadline = Clock::now() + std::chrono::seconds(10);
  for (pollfd events{fd(), POLLIN, 0}; wait_for({&events, 1}, deadline);) {
    if (const auto event = next_event(); event && event->type != RDMA_CM_EVENT_UNREACHABLE) return;
  }
}

madmux_socket_info CmId::describe(const madmux_socket_options& options) const {
  if (options.message_bytes > MADMUX_MESSAGE_BYTES_MAX || options.receives > MADMUX_RECEIVES_MAX ||
      std::ranges::any_of(options.reserved, [](uint32_t word) { return word != 0; })) {
    raise_error(EINVAL);
  }
  auto info = value_of<madmux_socket_info>({});
  info.local.v6 = id_->route.addr.src_sin6;
  info.peer.v6 = id_->route.addr.dst_sin6;
  info.message_bytes = options.message_bytes ? options.message_bytes : kDefaultMessageBytes;
  info.receives = options.receives ? options.receives : kDefaultReceives;
  info.region_mib = options.region_mib ? options.region_mib : kDefaultRegionMib;
  info.iwarp = id_->verbs && id_->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
  return info;
}

void CmId::choose_depths(madmux_socket_info& info, uint8_t initiator_depth,
                         uint8_t responder_resources) const {
  ibv_device_attr device{};
  check_status(::ibv_query_device(id_->verbs, &device));
  info.initiator_depth = std::min<int>(initiator_depth, device.max_qp_init_rd_atom);
  info.responder_resources = std::min<int>(responder_resources, device.max_qp_rd_atom);
}

rdma_conn_param connection_parameters(const madmux_socket_info& info, ByteView data) {
  if (data.size() > sizeof madmux_private_data::bytes) raise_error(EINVAL);
  rdma_conn_param parameters{};
  parameters.private_data = data.empty() ? nullptr : data.data();
  parameters.private_data_len = static_cast<uint8_t>(data.size());
  parameters.initiator_depth = info.initiator_depth;
  parameters.responder_resources = info.responder_resources;
  parameters.retry_count = parameters.rnr_retry_count = kMostRetries;
  return parameters;
}

}  // namespace madmux::proxy
