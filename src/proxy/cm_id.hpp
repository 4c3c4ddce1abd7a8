#pragma once

#include <madmux/socket.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>

#include "proto/bytes.hpp"

namespace madmux::proxy {

struct DestroyCm {
  void operator()(rdma_event_channel* channel) const { ::rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const { ::rdma_destroy_id(id); }
};
using OwnedId = std::unique_ptr<rdma_cm_id, DestroyCm>;

// A copy of an event that has been acknowledged.
struct CmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  OwnedId request;
  madmux_private_data data{};
  uint8_t initiator_depth = 0, responder_resources = 0;

  int error() const;  // what it means for a handshake, as an errno value
};

// An ID with an event channel of its own, so that one thread can wait for it.
class CmId {
 public:
  CmId();
  explicit CmId(OwnedId request);

  rdma_cm_id* get() const { return id_.get(); }
  int fd() const { return channel_->fd; }
  std::optional<CmEvent> next_event();  // does not wait
  // Gives the CM a few seconds to repeat a DREQ that was lost, which it does only while the ID exists.
  void await_disconnect();

  // The ID's addresses, with the limits that `options` ask for. Throws if those are out of range.
  madmux_socket_info describe(const madmux_socket_options& options) const;
  // Sets the READ depths: as asked, or as far as the device goes.
  void choose_depths(madmux_socket_info& info, uint8_t initiator_depth, uint8_t responder_resources) const;

 private:
  std::unique_ptr<rdma_event_channel, DestroyCm> channel_;
  OwnedId id_;
};

// It points into `data`.
rdma_conn_param connection_parameters(const madmux_socket_info& info, ByteView data);

}  // namespace madmux::proxy
