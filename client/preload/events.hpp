#pragma once

#include "client/preload/id_table.hpp"

namespace madmux::preload {

// Turns the datagrams in an event channel's socket into librdmacm's events. It is used with the
// ServedDevice's lock.
//
// A datagram cannot be taken back. So one whose ID has been destroyed or moved stays in the socket until it
// is the first, and is then dropped: the channel is readable only while an event waits.
class Events {
 public:
  using Buffer = std::array<uint8_t, sizeof(library::Header) + 2 * sizeof(library::RecordHeader) +
                                         sizeof(library::EventRecord) + sizeof(library::Details)>;

  Events(DaemonLink& daemon, IdTable& ids) : daemon_(daemon), ids_(ids) {}

  // Nothing if the program is not to hear of it.
  std::optional<rdma_ucm_event_resp> take(ServedChannel& channel, ByteView datagram);
  void drop_stale(ServedChannel& channel, int fd);
  // To the program, a daemon that has forgotten the channel is a device that was removed under each ID.
  std::optional<rdma_ucm_event_resp> next_removal(ServedChannel& channel);

 private:
  struct Arrival;
  std::optional<Arrival> read(ServedChannel& channel, ByteView datagram);
  bool confirm(ServedChannel& channel, const Arrival& arrival, bool must_ask = false);

  DaemonLink& daemon_;
  IdTable& ids_;
};

}  // namespace madmux::preload
