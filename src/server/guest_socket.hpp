#pragma once

#include <optional>

#include "proto/qemu_frame.hpp"
#include "src/server/drain_watch.hpp"

namespace madmux {

// One guest's socket: framing, replies, and the rule for writing MADs that QEMU cannot lose
// (docs/guest-protocol.md).
class GuestSocket {
 public:
  static constexpr size_t kFramesPerTurn = 4;
  using OnFrame = std::function<FrameError(const QemuFrame&)>;
  struct Options {
    size_t replies_max;  // waiting for room in the socket; beyond it the guest's requests wait too
    // The socket outlives the daemon, so a request stays in it until it has been answered.
    bool kept_across_restarts;
  };
  enum class Write { Done, Later, Unwatched };

  // `on_ready` asks for serve() with the events that it is given.
  GuestSocket(EventLoop& loop, DrainWatch& drains, ClientId client, UniqueFd socket,
              std::function<void(int)> on_ready);
  ~GuestSocket();

  // Handles a bounded number of requests. False once the guest has gone; otherwise answer() must follow.
  bool serve(int events, const Options& options, const OnFrame& on_frame);
  void answer(const Options& options);
  // After Later, serve() or the drain watch will follow. After Unwatched, nothing may.
  Write write_mad(const Envelope& envelope);
  void nothing_to_write();
  void pause_reading(bool paused);

  bool has_partial_frame() const { return partial_size_ > 0; }
  int socket() const { return socket_.get(); }

 private:
  enum class Read { Some, Nothing, Ended };
  Read read_requests(const Options& options, const OnFrame& on_frame);
  void flush();
  void write_replies();
  void update_watch();
  bool has_output() const { return !replies_.empty() || !unfinished_.empty(); }
  size_t write_some(std::span<const uint8_t> bytes);

  DrainWatch& drains_;
  ClientId client_;
  UniqueFd socket_;
  FdWatch watch_;
  QemuFrameBytes partial_{};
  size_t partial_size_ = 0;
  size_t peeked_ = 0;     // bytes that have been handled, and are still in the socket
  QemuFrame last_mad_{};  // op code 0 before any MAD
  std::vector<FrameError> replies_;
  std::vector<uint8_t> unfinished_;  // of a frame that the socket took in part
  bool write_failed_ = false;
  bool paused_ = false, has_room_for_replies_ = true;
  bool watching_drain_ = false;
  unsigned idle_drains_ = 0;
};

}  // namespace madmux
