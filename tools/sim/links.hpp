#pragma once

// The two ways into a daemon: as a guest, and as the fabric. Both block, for a bounded time, and throw
// std::runtime_error when the daemon does not do its part.

#include <chrono>
#include <deque>

#include "proto/qemu_frame.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::sim {

using Clock = std::chrono::steady_clock;
using Wait = std::chrono::nanoseconds;
constexpr Wait kTimeout = std::chrono::seconds(30);

// False if `deadline` passes first.
bool wait_for_fd(int fd, short events, Clock::time_point deadline);

// Speaks QEMU's frames. Unlike QEMU, it keeps a MAD that comes ahead of a reply.
class GuestLink {
 public:
  // Waits for the daemon to listen.
  explicit GuestLink(const std::string& path, Wait timeout = kTimeout);

  FrameError register_gid(const Gid& gid);
  FrameError unregister_gid(const Gid& gid);
  FrameError send(const Envelope& envelope);  // like QEMU, it does not pass the destination
  FrameError request(const QemuFrameBytes& frame);
  std::optional<Envelope> receive(Wait wait);
  bool has_mail() const { return !inbox_.empty(); }  // that has left the socket

  // The parts of request(), for pieces and batches.
  void write(std::span<const uint8_t> bytes);
  FrameError await_reply();
  std::optional<QemuFrame> read_frame(Wait wait);

  int fd() const { return socket_.get(); }  // -1 once either side has closed
  void close() { socket_.reset(); }

 private:
  void keep_if_mad(const QemuFrame& frame);

  UniqueFd socket_;
  Wait timeout_;
  QemuFrameBytes partial_{};
  size_t partial_size_ = 0;
  std::deque<Envelope> inbox_;
};

// Listens where `madmuxd --wire` connects, and is the rest of the fabric. It outlives a daemon's restart.
class WireLink {
 public:
  explicit WireLink(std::string path, Wait timeout = kTimeout);
  ~WireLink();
  WireLink(const WireLink&) = delete;
  WireLink& operator=(const WireLink&) = delete;

  void await_daemon();
  void drain_to_end();  // once the daemon has exited: keeps what it sent, and makes way for the next
  void send(const Envelope& envelope);
  void send_datagram(std::span<const uint8_t> datagram);
  std::optional<Envelope> receive(Wait wait);

  int fd() const { return socket_ ? socket_.get() : listener_.get(); }  // readable when receive() has work

 private:
  bool accept_until(Clock::time_point deadline);
  void read_one();

  std::string path_;
  Wait timeout_;
  UniqueFd listener_, socket_;
  std::deque<Envelope> inbox_;
};

}  // namespace madmux::sim
