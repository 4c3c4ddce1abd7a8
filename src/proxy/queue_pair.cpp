#include "src/proxy/queue_pair.hpp"

#include <fcntl.h>

#include <algorithm>
#include <mutex>
#include <utility>

namespace madmux::proxy {

QueuePair::QueuePair(rdma_cm_id* id, unsigned receives)
    : id_(id),
      pd_(created(::ibv_alloc_pd(id->verbs))),
      channel_(created(::ibv_create_comp_channel(id->verbs))) {
  check_may_keep(fd());
  const int vector = fd() % std::max(id->verbs->num_comp_vectors, 1);
  sends_.cq.reset(created(::ibv_create_cq(id->verbs, kSendQueueDepth, &sends_, channel_.get(), vector)));
  receives_.cq.reset(
      created(::ibv_create_cq(id->verbs, static_cast<int>(receives), &receives_, channel_.get(), vector)));
  ibv_qp_init_attr attributes{};
  attributes.qp_context = &failed_;
  attributes.send_cq = sends_.cq.get();
  attributes.recv_cq = receives_.cq.get();
  attributes.cap = {kSendQueueDepth, receives, 1, 1, 0};
  attributes.qp_type = IBV_QPT_RC;
  check_errno(::rdma_create_qp(id, pd_.get(), &attributes) == 0);
}

bool QueuePair::arm(bool sends_too) {
  if (std::exchange(has_event_, false)) take_event();
  const auto arm_once = [](Queue& queue) {
    if (queue.is_armed) return false;
    check_status(::ibv_req_notify_cq(queue.cq.get(), 0));
    return queue.is_armed = true;
  };
  const bool armed_sends = sends_too && arm_once(sends_);
  return arm_once(receives_) || armed_sends;
}

void QueuePair::take_event() {
  ibv_cq* cq = nullptr;
  void* queue = nullptr;
  check_errno(::ibv_get_cq_event(channel_.get(), &cq, &queue) == 0);
  ::ibv_ack_cq_events(cq, 1);
  static_cast<Queue*>(queue)->is_armed = false;
}

void QueuePair::shorten_rnr_wait() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTS;
  attributes.min_rnr_timer = 20;  // 10 ms
  ::ibv_modify_qp(id_->qp, &attributes, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER);
}

bool QueuePair::has_failed() {
  // All QPs of a device share one queue of events, so whoever asks sorts them for everybody. A QP cannot be
  // destroyed until its event is acknowledged.
  static std::mutex sorting;
  const std::lock_guard lock(sorting);
  if (::fcntl(id_->verbs->async_fd, F_SETFL, O_NONBLOCK) != 0) return true;
  for (ibv_async_event event; ::ibv_get_async_event(id_->verbs, &event) == 0;) {
    const ibv_event_type type = event.event_type;
    if (type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR || type == IBV_EVENT_QP_ACCESS_ERR)
      *static_cast<std::atomic<bool>*>(event.element.qp->qp_context) = true;
    ::ibv_ack_async_event(&event);
  }
  return failed_;
}

void QueuePair::destroy() {
  if (id_->qp) ::rdma_destroy_qp(id_);
  id_->qp = nullptr;
}

}  // namespace madmux::proxy
