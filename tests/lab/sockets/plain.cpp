#include "tests/lab/sockets/plain.hpp"

#include <rdma/rdma_verbs.h>

#include <algorithm>

namespace madmux::lab {
namespace {

PlainId make_id() {
  rdma_cm_id* id = nullptr;
  require(::rdma_create_id(nullptr, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
  return PlainId(id);
}

PlainId resolved(madmux_socket_address destination) {
  PlainId id = make_id();
  require(::rdma_resolve_addr(id.get(), nullptr, &destination.any, 30000) == 0, "rdma_resolve_addr");
  require(::rdma_resolve_route(id.get(), 30000) == 0, "rdma_resolve_route");
  return id;
}

rdma_conn_param parameters_with(std::string_view data) {
  rdma_conn_param parameters{};
  parameters.private_data = data.data();
  parameters.private_data_len = static_cast<uint8_t>(data.size());
  parameters.initiator_depth = parameters.responder_resources = 8;
  parameters.retry_count = parameters.rnr_retry_count = 7;
  return parameters;
}

}  // namespace

PlainId Plain::listen(madmux_socket_address address) {
  PlainId id = make_id();
  require(::rdma_bind_addr(id.get(), &address.any) == 0 && ::rdma_listen(id.get(), 8) == 0, "cannot listen");
  return id;
}

std::unique_ptr<Plain> Plain::accept(const PlainId& listener, size_t memory_bytes) {
  rdma_cm_id* id = nullptr;
  require(::rdma_get_request(listener.get(), &id) == 0, "rdma_get_request");
  auto plain = std::make_unique<Plain>(PlainId(id), memory_bytes);
  const std::string echo = plain->private_data();
  rdma_conn_param parameters = parameters_with(echo);
  require(::rdma_accept(id, &parameters) == 0, "rdma_accept");
  return plain;
}

Plain::Plain(madmux_socket_address destination, size_t memory_bytes)
    : Plain(resolved(destination), memory_bytes) {}

Plain::Plain(PlainId id, size_t memory_bytes)
    : id_(std::move(id)), bytes_(2 * kDepth * kMessageBytes + memory_bytes) {
  ibv_qp_init_attr attributes{};
  attributes.cap = {kDepth, kDepth, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  attributes.sq_sig_all = 1;
  require(::rdma_create_qp(id_.get(), nullptr, &attributes) == 0, "rdma_create_qp");
  const auto start = reinterpret_cast<uintptr_t>(bytes_.data());
  mr_.reset(::ibv_reg_mr_iova2(id_->pd, bytes_.data(), bytes_.size(), start,
                               IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
  require(mr_ != nullptr, "ibv_reg_mr");
  for (size_t index = 0; index < kDepth; ++index) post_receive(index);
}

bool Plain::connect(std::string_view data) {
  rdma_conn_param parameters = parameters_with(data);
  return ::rdma_connect(id(), &parameters) == 0;
}

std::string Plain::private_data() const {
  const rdma_conn_param& offered = id_->event->param.conn;
  return text_of({static_cast<const uint8_t*>(offered.private_data), offered.private_data_len});
}

void Plain::disconnect() {
  settle();
  ::rdma_disconnect(id());
}

void Plain::await_disconnect() {
  for (bool ended = false; !ended;) {
    rdma_cm_event* event = nullptr;
    require(::rdma_get_cm_event(id_->channel, &event) == 0, "rdma_get_cm_event");
    ended = event->event == RDMA_CM_EVENT_DISCONNECTED;
    ::rdma_ack_cm_event(event);
  }
}

void Plain::post_receive(size_t index) {
  ::rdma_post_recv(id(), nullptr, slot(index).data(), kMessageBytes,
                   mr_.get());  // fails once it is disconnected
}

ByteView Plain::receive(ibv_wc* completion) {
  if (received_ > 0) post_receive((received_ - 1) % kDepth);
  ibv_wc got{};
  require(::rdma_get_recv_comp(id(), &got) == 1, "rdma_get_recv_comp");
  if (got.status != IBV_WC_SUCCESS) throw std::runtime_error(::ibv_wc_status_str(got.status));
  if (completion) *completion = got;
  return slot(received_++ % kDepth).first(got.opcode == IBV_WC_RECV ? got.byte_len : 0);
}

void Plain::post(ibv_send_wr request, ByteView local) {
  ibv_sge segment{reinterpret_cast<uintptr_t>(local.data()), static_cast<uint32_t>(local.size()), mr_->lkey};
  request.sg_list = &segment;
  request.num_sge = local.empty() ? 0 : 1;
  ibv_send_wr* refused = nullptr;
  errno = ::ibv_post_send(id_->qp, &request, &refused);
  require(errno == 0, "ibv_post_send");
  ++posted_;
}

void Plain::send(ByteView message, ibv_wr_opcode opcode, uint32_t value) {
  settle(kDepth - 1);
  const auto buffer = slot(kDepth + posted_ % kDepth).first(message.size());
  std::ranges::copy(message, buffer.begin());
  ibv_send_wr request{};
  request.opcode = opcode;
  request.imm_data = opcode == IBV_WR_SEND_WITH_IMM ? htonl(value) : value;
  request.wr.rdma.rkey = value;
  post(request, buffer);
}

void Plain::transfer(ibv_wr_opcode opcode, size_t offset, madmux_buffer remote, uint32_t immediate) {
  settle(kDepth - 1);
  ibv_send_wr request{};
  request.opcode = opcode;
  request.imm_data = htonl(immediate);
  request.wr.rdma = {remote.address, remote.key};
  post(request, memory().subspan(offset, remote.length));
}

ibv_wc_status Plain::settle(size_t under_way) {
  for (ibv_wc got{}; posted_ - completed_ > under_way; ++completed_) {
    require(::rdma_get_send_comp(id(), &got) == 1, "rdma_get_send_comp");
    if (status_ == IBV_WC_SUCCESS) status_ = got.status;
  }
  return status_;
}

bool Plain::can_send() {
  for (ibv_wc got{}; ::ibv_poll_cq(id_->send_cq, 1, &got) == 1; ++completed_) {
    if (status_ == IBV_WC_SUCCESS) status_ = got.status;
  }
  return status_ == IBV_WC_SUCCESS && posted_ - completed_ < kDepth;
}

madmux_buffer Plain::offer(size_t offset, uint32_t length) {
  return {reinterpret_cast<uintptr_t>(&memory()[offset]), mr_->rkey, length};
}

}  // namespace madmux::lab
