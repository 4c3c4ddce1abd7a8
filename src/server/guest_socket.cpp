#include "src/server/guest_socket.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

namespace madmux {
namespace {

// Adding to and removing from the drain watch costs more than a few needless reports.
constexpr unsigned kIdleDrainsMax = 4;

using Frames = std::array<uint8_t, GuestSocket::kFramesPerTurn * kQemuFrameSize>;

int socket_bytes(int socket, unsigned long request) {
  int bytes = 0;
  ::ioctl(socket, request, &bytes);
  return bytes;
}

}  // namespace

GuestSocket::GuestSocket(EventLoop& loop, DrainWatch& drains, ClientId client, UniqueFd socket,
                         std::function<void(int)> on_ready)
    : drains_(drains),
      client_(client),
      socket_(std::move(socket)),
      watch_(loop, socket_.get(), std::move(on_ready)) {}

GuestSocket::~GuestSocket() {
  if (watching_drain_) drains_.remove(socket_.get());
}

bool GuestSocket::serve(int events, const Options& options, const OnFrame& on_frame) {
  if (events & FdWatch::kBroken) {
    // What it wrote before it died still counts, and the socket's buffer bounds how much that is.
    while (read_requests(options, on_frame) == Read::Some) {
    }
    return false;
  }
  const bool may_read = events & FdWatch::kReadable && replies_.size() < options.replies_max;
  return !may_read || read_requests(options, on_frame) != Read::Ended;
}

void GuestSocket::answer(const Options& options) {
  flush();
  has_room_for_replies_ = replies_.size() < options.replies_max;
  update_watch();
}

void GuestSocket::update_watch() {
  watch_.watch((has_room_for_replies_ && !paused_ ? FdWatch::kReadable : 0) |
               (has_output() ? FdWatch::kWritable : 0));
}

void GuestSocket::pause_reading(bool paused) {
  paused_ = paused;
  update_watch();
}

GuestSocket::Read GuestSocket::read_requests(const Options& options, const OnFrame& on_frame) {
  flush();  // libuv polls again in the same turn if very many descriptors were ready
  Frames buffer;
  uint8_t* fresh = std::copy_n(partial_.data(), partial_size_, buffer.data());
  const ssize_t count = ::recv(socket_.get(), fresh, buffer.size() - partial_size_,
                               options.kept_across_restarts ? MSG_PEEK : 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return Read::Nothing;
  if (count <= 0) return Read::Ended;

  std::span<const uint8_t> rest(buffer.data(), partial_size_ + count);
  for (; rest.size() >= kQemuFrameSize; rest = rest.subspan(kQemuFrameSize)) {
    replies_.push_back(on_frame(QemuFrame::decode(rest.first<kQemuFrameSize>())));
  }
  partial_size_ = rest.size();
  std::copy(rest.begin(), rest.end(), partial_.begin());
  if (options.kept_across_restarts) peeked_ = count;
  return Read::Some;
}

size_t GuestSocket::write_some(std::span<const uint8_t> bytes) {
  const ssize_t count = write_failed_ ? 0 : ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count < 0 && errno != EAGAIN && errno != EINTR) write_failed_ = true;
  return std::max<ssize_t>(count, 0);
}

// Requests leave the socket only after their replies, so that the next daemon finds any that has none.
void GuestSocket::flush() {
  if (has_output()) write_replies();
  Frames handled;
  if (peeked_ > 0) ::recv(socket_.get(), handled.data(), std::exchange(peeked_, 0), 0);
}

void GuestSocket::write_replies() {
  if (!unfinished_.empty()) {
    unfinished_.erase(unfinished_.begin(),
                      unfinished_.begin() + static_cast<ptrdiff_t>(write_some(unfinished_)));
  }
  size_t sent = 0;
  while (sent < replies_.size() && unfinished_.empty()) {
    // Read in time, the copy of the last MAD is ignored. Read late, it brings in the MAD that QEMU
    // mistook for this reply.
    QemuFrame reply = last_mad_;
    reply.type = FrameType::Reply;
    Frames batch;
    const size_t frames = std::min(kFramesPerTurn, replies_.size() - sent);
    for (size_t i = 0; i < frames; ++i) {
      reply.error = replies_[sent + i];
      std::copy_n(reply.encode().begin(), kQemuFrameSize, &batch[i * kQemuFrameSize]);
    }
    const size_t written = write_some({batch.data(), frames * kQemuFrameSize});
    if (written == 0) break;
    unfinished_.assign(batch.data() + written, batch.data() + frames * kQemuFrameSize);
    sent += frames;
  }
  replies_.erase(replies_.begin(), replies_.begin() + static_cast<ptrdiff_t>(sent));
  if (!write_failed_) return;
  // The guest is on its way out. Reading goes on until the end of what it wrote.
  replies_.clear();
  unfinished_.clear();
}

GuestSocket::Write GuestSocket::write_mad(const Envelope& envelope) {
  idle_drains_ = 0;
  if (has_output() || has_partial_frame() || write_failed_) return Write::Later;
  // The kernel reports a read while it still counts one byte for it.
  if (socket_bytes(socket_.get(), SIOCOUTQ) > 1) {
    watching_drain_ = watching_drain_ || drains_.add(socket_.get(), client_);
    return watching_drain_ ? Write::Later : Write::Unwatched;
  }
  // Second: QEMU may have read the last frame as the reply to a request that we have not seen yet.
  if (socket_bytes(socket_.get(), SIOCINQ) > 0) return Write::Later;

  const QemuFrame frame = QemuFrame::carrying(envelope.destination, envelope.source, envelope.mad);
  const QemuFrameBytes bytes = frame.encode();
  const size_t written = write_some(bytes);
  if (written == 0) return Write::Unwatched;
  last_mad_ = frame;
  unfinished_.assign(bytes.data() + written, bytes.data() + bytes.size());
  update_watch();
  return Write::Done;
}

void GuestSocket::nothing_to_write() {
  if (!watching_drain_ || ++idle_drains_ < kIdleDrainsMax) return;
  drains_.remove(socket_.get());
  watching_drain_ = false;
}

}  // namespace madmux
