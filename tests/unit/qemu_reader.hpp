#pragma once

#include <poll.h>
#include <sys/socket.h>

#include <stdexcept>
#include <vector>

#include "proto/qemu_frame.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// Uses its socket exactly as QEMU's pvrdma does, faults included (docs/guest-protocol.md). Each call is one
// system call of QEMU's, so that a test decides what happens between them.
class QemuReader {
 public:
  explicit QemuReader(UniqueFd socket) : socket_(std::move(socket)) {}

  void write_request(const QemuFrame& request) {
    const QemuFrameBytes bytes = request.encode();
    if (awaits_reply_ || ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) != std::ssize(bytes))
      throw std::runtime_error("cannot write a request");
    awaits_reply_ = true;
  }

  // False if no frame comes in time.
  bool read_frame(int timeout_ms = 0) {
    pollfd readable{socket_.get(), POLLIN, 0};
    if (::poll(&readable, 1, timeout_ms) != 1) return false;
    QemuFrameBytes bytes;
    if (::recv(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) != std::ssize(bytes))
      throw std::runtime_error("a short read, after which QEMU never finds the start of a frame again");
    const QemuFrame frame = QemuFrame::decode(bytes);
    if (std::exchange(awaits_reply_, false)) {
      // Whatever it is, it counts as the reply, and its body is thrown away.
      displaced_ += frame.type == FrameType::Request ? 1 : 0;
    } else if (frame.type == FrameType::Request || frame.op == FrameOp::Mad) {
      entered_guest_.push_back(frame);
    }
    return true;
  }

  bool awaits_reply() const { return awaits_reply_; }
  size_t displaced() const { return displaced_; }  // MADs that it took for replies
  const std::vector<QemuFrame>& entered_guest() const { return entered_guest_; }

 private:
  UniqueFd socket_;
  bool awaits_reply_ = false;
  size_t displaced_ = 0;
  std::vector<QemuFrame> entered_guest_;
};

}  // namespace madmux
