#pragma once

// A socket to the daemon. Results are 0, an enum madmux_error, or kBusy.

#include <chrono>

#include "client/private_fd.hpp"
#include "proto/library.hpp"

namespace madmux::client {

constexpr int kBusy = 2;  // the daemon is there, but takes no socket now

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
using SocketPath = std::array<char, sizeof(library::Welcome::socket_path)>;

int milliseconds_until(Deadline deadline);  // for poll()

struct DaemonAddress {
  SocketPath path{};
  library::KeySocket key_socket{};  // if the caller has a key to show there
};

int dial(const DaemonAddress& daemon, PrivateFd& socket);
// Neither waits; they fail as send() and recv() do. `passed`, if given, gets a descriptor that came along.
bool send_datagram(int socket, const library::Bytes& datagram);
ssize_t receive_datagram(int socket, std::span<uint8_t> buffer, PrivateFd* passed);

}  // namespace madmux::client
