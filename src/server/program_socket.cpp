#include "src/server/program_socket.hpp"

#include <poll.h>
#include <sys/ioctl.h>

#include "proto/library.hpp"
#include "src/base/datagrams.hpp"

namespace madmux {
namespace {

// A program that does not wait for answers sends a datagram for each call. Read together, they share one
// transaction, one answer and all system calls.
constexpr size_t kJoinedMax = 32, kFollowerBytesMax = 1024;

// Appends the calls of the datagrams that go on from the `size` bytes in `buffer`, and says of how many.
// One that has a descriptor shows as truncated, since it was given no room for that.
unsigned join(std::span<uint8_t> buffer, size_t& size, std::span<const mmsghdr> followers) {
  using namespace library;
  const auto first = Reader::of(buffer.first(size));
  unsigned joined = 0;
  for (size_t calls = first ? first->count : 0; calls > 0 && joined < followers.size(); ++joined) {
    const msghdr& message = followers[joined].msg_hdr;
    const ByteView bytes(static_cast<const uint8_t*>(message.msg_iov->iov_base), followers[joined].msg_len);
    const auto next = message.msg_flags & (MSG_TRUNC | MSG_CTRUNC) ? std::nullopt : Reader::of(bytes);
    if (!next || next->count == 0 || next->header.sequence != first->header.sequence + calls ||
        calls + next->count > kCallsPerDatagramMax || size + bytes.size() > kDatagramBytesMax ||
        first_record<CheckEventChannel>(bytes))
      break;
    std::ranges::copy(bytes.subspan(sizeof(Header)), &buffer[size]);
    size += bytes.size() - sizeof(Header);
    calls += next->count;
  }
  return joined;
}

}  // namespace

ProgramSocket::ProgramSocket(EventLoop& loop, UniqueFd fd, std::function<void()> on_ready)
    : fd_(std::move(fd)),
      on_ready_(std::move(on_ready)),
      watch_(loop, fd_.get(), [this](int events) { on_events(events); }) {}

void ProgramSocket::on_events(int events) {
  // A program that leaves datagrams unread as it ends breaks the watch, but its last calls still count.
  if (events & FdWatch::kBroken) watch_.watch(0);
  if (awaits_farewell_ && events & (FdWatch::kEndOfInput | FdWatch::kBroken)) {
    has_said_farewell_ = true;
    set_paused(false);
  }
  while (!waiting_.empty() && try_to_send(waiting_.front())) waiting_.pop_front();
  if (must_consume_) consume();
  awaits_room_ = false;
  watch();
  if (!waiting_.empty() || paused_) return;
  const auto reader = on_ready_;
  reader();
}

void ProgramSocket::watch() {
  const int for_input = awaits_farewell_ ? FdWatch::kEndOfInput : paused_ ? 0 : interest_;
  watch_.watch(!waiting_.empty() || awaits_room_ ? FdWatch::kWritable : for_input);
}

void ProgramSocket::set_paused(bool paused) {
  paused_ = paused;
  awaits_farewell_ = false;
  watch();
}

void ProgramSocket::pause_until_farewell() {
  paused_ = awaits_farewell_ = true;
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

// The first of `messages` is for `buffer`. The others that get nothing keep their length of zero.
std::optional<ProgramSocket::Datagram> ProgramSocket::read(std::span<uint8_t> buffer,
                                                           std::span<mmsghdr> messages, int flags) {
  iovec piece{buffer.data(), buffer.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(ucred)) + CMSG_LEN(sizeof(int))]{};
  msghdr& message = messages.front().msg_hdr;
  message = {nullptr, 0, &piece, 1, control, PassedFd::may_take_more() ? sizeof control : 0, 0};
  const int count =
      ::recvmmsg(fd(), messages.data(), messages.size(), flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC, nullptr);
  if (count < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET)) return std::nullopt;
  if (count < 0) return Datagram{};
  Datagram datagram{buffer.first(messages.front().msg_len)};
  for_each_descriptor(message, [&](int passed) { datagram.descriptor = PassedFd(passed); });
  if (const cmsghdr* first = CMSG_FIRSTHDR(&message); first && first->cmsg_type == SCM_CREDENTIALS)
    datagram.sender = value_of<ucred>({CMSG_DATA(first), first->cmsg_len - CMSG_LEN(0)});
  return datagram;
}

std::optional<ProgramSocket::Datagram> ProgramSocket::receive(std::span<uint8_t> buffer) {
  mmsghdr message{};
  return read(buffer, {&message, 1}, 0);
}

std::optional<ProgramSocket::Datagram> ProgramSocket::peek(std::span<uint8_t> buffer) {
  std::array<std::array<uint8_t, kFollowerBytesMax>, kJoinedMax> bodies;
  std::array<iovec, kJoinedMax> pieces;
  std::array<mmsghdr, kJoinedMax> messages{};
  for (size_t i = 1; i < kJoinedMax; ++i) {
    pieces[i] = {bodies[i].data(), kFollowerBytesMax};
    messages[i].msg_hdr.msg_iov = &pieces[i];
    messages[i].msg_hdr.msg_iovlen = 1;
  }
  const int start = 0;
  if (std::exchange(must_rewind_, false)) ::setsockopt(fd(), SOL_SOCKET, SO_PEEK_OFF, &start, sizeof start);
  auto datagram = read(buffer, messages, MSG_PEEK);
  if (!datagram) return datagram;
  size_t size = datagram->bytes.size();
  peeked_ = 1 + join(buffer, size, std::span(messages).subspan(1));
  datagram->bytes = buffer.first(size);
  must_rewind_ = true;
  has_peeked_further_ = peeked_ < kJoinedMax && messages[peeked_].msg_len > 0;
  return datagram;
}

void ProgramSocket::consume() {
  must_consume_ = is_full();
  if (must_consume_) return;
  std::array<mmsghdr, kJoinedMax> messages{};
  while (peeked_ > 0) {
    const int count = ::recvmmsg(fd(), messages.data(), peeked_, MSG_DONTWAIT | MSG_TRUNC, nullptr);
    if (count <= 0 && errno != ECONNRESET) break;
    for (int i = 0; i < count; ++i, --peeked_) consumed_ += messages[i].msg_len;
  }
  must_rewind_ = has_peeked_further_;  // or else consuming has moved it back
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
