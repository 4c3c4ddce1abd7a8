#include "src/server/program_socket.hpp"

#include <sys/socket.h>

#include <cstring>

#include "src/base/unix_socket.hpp"

namespace madmux {

ProgramSocket::ProgramSocket(EventLoop& loop, UniqueFd fd, std::function<void()> on_readable)
    : fd_(std::move(fd)),
      on_readable_(std::move(on_readable)),
      watch_(loop, fd_.get(), [this](int events) { on_ready(events); }) {}

void ProgramSocket::on_ready(int events) {
  // A program that leaves messages unread as it ends breaks the watch, but its last calls still count.
  if (events & FdWatch::kBroken) watch_.watch(0);
  while (!waiting_.empty() && try_to_send(waiting_.front().message, waiting_.front().passed))
    waiting_.pop_front();
  watch();
  if (!waiting_.empty() || paused_) return;
  const auto reader = on_readable_;
  reader();
}

void ProgramSocket::watch() {
  watch_.watch(!waiting_.empty() ? FdWatch::kWritable : paused_ ? 0 : FdWatch::kReadable);
}

void ProgramSocket::set_paused(bool paused) {
  paused_ = paused;
  watch();
}

void ProgramSocket::hear_only(pid_t process, std::function<void()> on_other_sender) {
  speaker_ = process;
  on_other_sender_ = std::move(on_other_sender);
  const int on = 1;
  ::setsockopt(fd_.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
}

std::optional<std::span<const uint8_t>> ProgramSocket::receive(std::span<uint8_t> buffer) {
  ucred sender{};
  iovec piece{buffer.data(), buffer.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof sender)];  // which leaves no room for descriptors
  msghdr message{nullptr, 0, &piece, 1, control, on_other_sender_ ? sizeof control : 0, 0};
  const ssize_t size = ::recvmsg(fd_.get(), &message, MSG_DONTWAIT);
  if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET)) return std::nullopt;
  if (size >= 0 && CMSG_FIRSTHDR(&message))
    std::memcpy(&sender, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof sender);
  // An empty message ends the context, and a hang-up has no sender.
  if (size >= 0 && (size > 0 || sender.pid != 0) && sender.pid != speaker_) {
    on_other_sender_();
    return std::nullopt;
  }
  return buffer.first(std::max<ssize_t>(size, 0));
}

// False if the socket is full. After any other failure it is shut, so that reading comes to its end.
bool ProgramSocket::try_to_send(std::span<const uint8_t> message, const UniqueFd& passed) {
  if (passed && send_with_descriptors(fd_.get(), message, std::array{passed.get()})) return true;
  if (passed && errno == EAGAIN) return false;
  if (::send(fd_.get(), message.data(), message.size(), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return true;
  if (errno == EAGAIN) return false;
  ::shutdown(fd_.get(), SHUT_RDWR);
  return true;
}

void ProgramSocket::send(std::span<const uint8_t> message, UniqueFd passed) {
  if (waiting_.empty() && try_to_send(message, passed)) return;
  waiting_.push_back({{message.begin(), message.end()}, std::move(passed)});
  watch_.watch(FdWatch::kWritable);
}

}  // namespace madmux
