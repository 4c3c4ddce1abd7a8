#pragma once

// The descriptor of a hand-off. It is a socket with one message, which receivers only peek at. Attached to
// the message is the "carrier", a channel of the kernel's CM that holds the ID. So the ID lives for as long
// as anybody has the descriptor, and the kernel rejects the peer when the last copy is closed.

#include <span>
#include <vector>

#include "client/preload/direct/bells.hpp"
#include "proto/direct_hand_off.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::preload::direct {

// The message. It has the same layout in 32-bit programs.
struct Label {
  uint32_t magic = kDirectHandOffMagic, version = 1;
  // Whoever migrates this ID owns the parcel. It is the request, or for a listener a spare ID: a listener
  // brings events, which the receiver must be ready for.
  Number seal = kNoNumber;
  Number listener = kNoNumber;
  uint64_t listener_uid = 0;
  uint16_t port_space = 0, qp_type = 0;
  sockaddr_in6 local{};
  CarriedEvent request{};
};

// Its functions give 0 or an errno.
struct Parcel {
  Label label;
  UniqueFd carrier;
  UniqueFd backlog;  // of a listener: a file with its unread events, which may be too many for a message

  int open_carrier();
  // The carrier and the backlog can still be filled afterwards.
  int pack(UniqueFd& descriptor);
  int unpack(int descriptor);

  int write_backlog(std::span<const CarriedEvent> events) const;
  std::vector<CarriedEvent> read_backlog() const;
};

bool is_carrier(int fd);

}  // namespace madmux::preload::direct
