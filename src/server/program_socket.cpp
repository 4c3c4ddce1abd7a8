#include "src/server/program_socket.hpp"

#include <poll.h>
#include <sys/ioctl.h>

#include "src/base/datagrams.hpp"

namespace madmux {

ProgramSocket::ProgramSocket(EventLoop& loop, UniqueFd fd, std::function<void()> on_ready)
    : fd_(std::move(fd)),
      on_ready_(std::move(on_ready)),
      watch_(loop, fd_.get(), [this](int events) { on_events(events); }) {}

void ProgramSocket::on_events(int events) {
  // A program that leaves datagrams unread as it ends breaks the watch, but its last calls still count.
  if (events & FdWatch::kBroken) watch_.watch(0);
  while (!waiting_.empty() && try_to_send(waiting_.front())) waiting_.pop_front();
  if (must_consume_) consume();
  awaits_room_ = false;
  watch();
  if (!waiting_.empty() || paused_) return;
  const auto reader = on_ready_;
  reader();
}

void ProgramSocket::watch() {
  watch_.watch(!waiting_.empty() || awaits_room_ ? FdWatch::kWritable : paused_ ? 0 : interest_);
}

void ProgramSocket::set_paused(bool paused) {
  paused_ = paused;
  watch();
}

void ProgramSocket::stop_reading() {
  interest_ = FdWatch::kHungUp;
  watch();
}

bool ProgramSocket::check_room() {
  pollfd watched{fd(), POLLOUT, 0};
  awaits_room_ = ::poll(&watched, 1, 0) <= 0;
  watch();
  return !awaits_room_;
}

bool ProgramSocket::has_hung_up() const {
  pollfd watched{fd(), 0, 0};
  return ::poll(&watched, 1, 0) > 0;
}

std::optional<ProgramSocket::Datagram> ProgramSocket::receive(std::span<uint8_t> buffer, int flags) {
  iovec piece{buffer.data(), buffer.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred)) + CMSG_LEN(sizeof(int))];
  msghdr message{nullptr, 0, &piece, 1, control, PassedFd::may_take_more() ? sizeof control : 0, 0};
  const ssize_t size = ::recvmsg(fd(), &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET)) return std::nullopt;
  if (size < 0) return Datagram{};
  Datagram datagram{buffer.first(size)};
  for_each_descriptor(message, [&](int passed) { datagram.descriptor = PassedFd(passed); });
  if (const cmsghdr* first = CMSG_FIRSTHDR(&message); first && first->cmsg_type == SCM_CREDENTIALS)
    datagram.sender = value_of<ucred>({CMSG_DATA(first), first->cmsg_len - CMSG_LEN(0)});
  return datagram;
}

void ProgramSocket::consume() {
  must_consume_ = is_full();
  if (must_consume_) return;
  ssize_t size = 0;
  while ((size = ::recv(fd(), nullptr, 0, MSG_DONTWAIT | MSG_TRUNC)) < 0 && errno == ECONNRESET) continue;
  consumed_ += std::max<ssize_t>(size, 0);
}

uint64_t ProgramSocket::bytes_arrived() const {
  int unread = 0;
  ::ioctl(fd(), FIONREAD, &unread);
  return consumed_ + unread;
}

// False if the socket is full. After any other failure it is shut, so that reading comes to its end.
bool ProgramSocket::try_to_send(ByteView datagram) {
  if (::send(fd(), datagram.data(), datagram.size(), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return true;
  if (errno == EAGAIN) return false;
  ::shutdown(fd(), SHUT_RDWR);
  return true;
}

void ProgramSocket::send(ByteView datagram) {
  if (waiting_.empty() && try_to_send(datagram)) return;
  waiting_.emplace_back(datagram.begin(), datagram.end());
  watch();
}

}  // namespace madmux
