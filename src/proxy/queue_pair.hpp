#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>

#include "src/proxy/verbs.hpp"

namespace madmux::proxy {

// An ID's QP, with its CQs and a PD of its own: a peer can use, and on iWARP invalidate, any key of the PD.
class QueuePair {
 public:
  QueuePair(rdma_cm_id* id, unsigned receives);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair() { destroy(); }

  ibv_qp& get() const { return *id_->qp; }
  int fd() const { return channel_->fd; }  // readable after a completion that arm() has asked for

  // True if it has armed a CQ, which must then be polled once more. Most sends need wake nobody.
  bool arm(bool sends_too);
  // fd() is readable. The next arm() takes the event, so that the completion is dealt with first.
  void note_event() { has_event_ = true; }

  // Once it is connected. The CM's default keeps a peer that found no receive waiting for 655 ms.
  void shorten_rnr_wait();

  // Whether the device has reported an error that belongs to no work request.
  bool has_failed();
  // After this the device touches no memory on its behalf.
  void destroy();

 private:
  struct Queue {
    Owned<ibv_cq> cq;
    bool is_armed = false;
  };

  void take_event();

  rdma_cm_id* id_;
  Owned<ibv_pd> pd_;
  Owned<ibv_comp_channel> channel_;
  Queue sends_, receives_;
  bool has_event_ = false;
  std::atomic<bool> failed_ = false;
};

}  // namespace madmux::proxy
