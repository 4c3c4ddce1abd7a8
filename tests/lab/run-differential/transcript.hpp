#pragma once

// librdmacm's objects, and how the transcript shows them. What is random by design is left out.

#include <rdma/rdma_cma.h>

#include <vector>

#include "cases.hpp"

namespace differential {

// An event channel that frees the IDs that are still on it.
class EventChannel {
 public:
  EventChannel();
  EventChannel(const EventChannel&) = delete;
  ~EventChannel();

  rdma_event_channel* get() const { return channel_; }
  int fd() const { return channel_->fd; }

  rdma_cm_id* create(rdma_port_space space = RDMA_PS_TCP);
  rdma_cm_id* listen(Address address, rdma_port_space space = RDMA_PS_TCP);
  // An ID whose address and route are resolved.
  rdma_cm_id* route_to(Address address, rdma_port_space space = RDMA_PS_TCP);
  int destroy(rdma_cm_id* id);
  void migrate(rdma_cm_id* id, EventChannel& to);

  // Waits for the next event, prints it and returns its ID.
  rdma_cm_id* next();
  // Prints whether an event comes within a moment.
  void show_quiet() const;

 private:
  rdma_event_channel* channel_;
  std::vector<rdma_cm_id*> ids_;
};

bool readable(int fd, int timeout_ms);
ibv_path_data altered_path(const ibv_sa_path_rec& known);  // with another MTU, hop limit and lifetime
void show_id(rdma_cm_id* id);
void show_qp_attrs(rdma_cm_id* id);

// Parameters for an ID with no QP, with that much private data.
rdma_conn_param parameters(uint32_t qp_num, uint8_t private_data_len = 0);

template <typename Value>
int set_option(rdma_cm_id* id, int name, Value value) {
  return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

}  // namespace differential
