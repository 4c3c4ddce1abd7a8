#include "tools/sim/links.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <thread>

#include "proto/wire.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux::sim {
namespace {

std::optional<Envelope> take_first(std::deque<Envelope>& queue) {
  if (queue.empty()) return std::nullopt;
  const Envelope first = queue.front();
  queue.pop_front();
  return first;
}

}  // namespace

bool wait_for_fd(int fd, short events, Clock::time_point deadline) {
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    pollfd entry{fd, events, 0};
    if (::poll(&entry, 1, static_cast<int>(std::clamp<int64_t>(left, 0, 60'000))) > 0) return true;
    if (Clock::now() >= deadline) return false;
  }
}

GuestLink::GuestLink(const std::string& path, Wait timeout) : timeout_(timeout) {
  const auto deadline = Clock::now() + timeout;
  while (!(socket_ = connect_unix(path, SOCK_STREAM | SOCK_NONBLOCK))) {
    const int error = errno;
    if ((error != ENOENT && error != ECONNREFUSED && error != EAGAIN) || Clock::now() >= deadline) {
      throw std::runtime_error(
          fmt::format("cannot connect to {}: {}; check that madmuxd serves it and that you may open it", path,
                      errno_text(error)));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

FrameError GuestLink::register_gid(const Gid& gid) {
  return request(QemuFrame{.op = FrameOp::Register, .guest_gid = gid}.encode());
}

FrameError GuestLink::unregister_gid(const Gid& gid) {
  return request(QemuFrame{.op = FrameOp::Unregister, .guest_gid = gid}.encode());
}

FrameError GuestLink::send(const Envelope& envelope) {
  return request(QemuFrame::carrying(envelope.source, envelope.source, envelope.mad).encode());
}

FrameError GuestLink::request(const QemuFrameBytes& frame) {
  write(frame);
  return await_reply();
}

void GuestLink::write(std::span<const uint8_t> bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent >= 0) {
      bytes = bytes.subspan(sent);
    } else if (errno != EAGAIN) {
      throw std::runtime_error("the guest's socket is closed");
    } else if (!wait_for_fd(fd(), POLLOUT, Clock::now() + timeout_)) {
      throw std::runtime_error("the daemon does not read the guest's socket");
    }
  }
}

FrameError GuestLink::await_reply() {
  while (const auto frame = read_frame(timeout_)) {
    if (frame->type == FrameType::Reply) return frame->error;
    keep_if_mad(*frame);
  }
  throw std::runtime_error(socket_ ? "the daemon did not reply" : "the daemon closed the guest's socket");
}

std::optional<QemuFrame> GuestLink::read_frame(Wait wait) {
  const auto deadline = Clock::now() + wait;
  while (socket_ && wait_for_fd(fd(), POLLIN, deadline)) {
    const ssize_t got = ::read(fd(), &partial_[partial_size_], partial_.size() - partial_size_);
    if (got <= 0) {
      close();
    } else if ((partial_size_ += got) == partial_.size()) {
      partial_size_ = 0;
      return QemuFrame::decode(partial_);
    }
  }
  return std::nullopt;
}

void GuestLink::keep_if_mad(const QemuFrame& frame) {
  if (frame.type != FrameType::Request || frame.op != FrameOp::Mad) return;
  inbox_.push_back({.source = frame.address_gid, .destination = frame.guest_gid, .mad = frame.mad});
}

std::optional<Envelope> GuestLink::receive(Wait wait) {
  const auto deadline = Clock::now() + wait;
  while (inbox_.empty()) {
    const auto frame = read_frame(deadline - Clock::now());
    if (!frame) break;
    keep_if_mad(*frame);
  }
  return take_first(inbox_);
}

WireLink::WireLink(std::string path, Wait timeout) : path_(std::move(path)), timeout_(timeout) {
  auto listener = listen_unix(path_, SOCK_SEQPACKET, 0600, std::nullopt);
  if (!listener) throw std::runtime_error(listener.error().message);
  listener_ = std::move(*listener);
}

WireLink::~WireLink() { ::unlink(path_.c_str()); }

bool WireLink::accept_until(Clock::time_point deadline) {
  while (!socket_ && wait_for_fd(listener_.get(), POLLIN, deadline)) {
    socket_.reset(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket_ && errno != EAGAIN) throw std::runtime_error("cannot accept on the wire: " + errno_text());
  }
  return static_cast<bool>(socket_);
}

void WireLink::await_daemon() {
  if (accept_until(Clock::now() + timeout_)) return;
  throw std::runtime_error(fmt::format("no daemon connected to {}; start madmuxd with --wire", path_));
}

void WireLink::drain_to_end() {
  while (socket_ && wait_for_fd(fd(), POLLIN, Clock::now() + timeout_)) read_one();
}

void WireLink::send(const Envelope& envelope) { send_datagram(encode_wire(envelope)); }

void WireLink::send_datagram(std::span<const uint8_t> datagram) {
  const auto deadline = Clock::now() + timeout_;
  for (await_daemon(); ::send(fd(), datagram.data(), datagram.size(), MSG_NOSIGNAL) < 0; await_daemon()) {
    if (errno == EAGAIN && !wait_for_fd(fd(), POLLIN | POLLOUT, deadline))
      throw std::runtime_error("the daemon does not read the wire");
    read_one();  // also what a daemon that has gone left behind
  }
}

void WireLink::read_one() {
  std::array<uint8_t, kWireDatagramSize + 1> buffer;
  const ssize_t got = ::recv(fd(), buffer.data(), buffer.size(), 0);
  if (got > 0) {
    const auto envelope = decode_wire(std::span(buffer).first(got));
    if (!envelope) throw std::runtime_error(fmt::format("the wire carried a datagram of {} bytes", got));
    inbox_.push_back(*envelope);
  } else if (got == 0 || (errno != EAGAIN && errno != ECONNRESET)) {
    socket_.reset();
  }
}

std::optional<Envelope> WireLink::receive(Wait wait) {
  const auto deadline = Clock::now() + wait;
  while (inbox_.empty() && accept_until(deadline) && wait_for_fd(fd(), POLLIN, deadline)) read_one();
  return take_first(inbox_);
}

}  // namespace madmux::sim
