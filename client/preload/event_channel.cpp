#include "client/preload/event_channel.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/select.h>
#include <sys/socket.h>

#include <array>

#include "src/base/datagrams.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::preload {
namespace {

// In SO_RCVLOWAT, which this type of socket does not heed, and which nobody sets that high.
constexpr uint32_t kMark = 0x6d * ServedChannel::kSerials;

// The real device never polls as writable. Nor does a socket whose small send buffer is in use.
void make_unwritable(int fd) {
  const int smallest = 0;
  const std::array<char, 1024> filler{};
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &smallest, sizeof smallest);
  send(fd, filler.data(), filler.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  shutdown(fd, SHUT_WR);  // On SOCK_SEQPACKET, Linux gives EPIPE and no signal.
}

}  // namespace

uint32_t ServedChannel::serial_at(int fd) {
  const int cause = errno;
  uint32_t value = 0;
  socklen_t size = sizeof value;
  getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &value, &size);
  errno = cause;
  return value - kMark < kSerials ? value - kMark : 0;
}

bool ServedChannel::is_open_here() {
  if (is_at(last_fd)) return true;
  for (int fd = 0; fd < FD_SETSIZE; ++fd) {
    if (!is_at(fd)) continue;
    last_fd = fd;
    return true;
  }
  return false;
}

int ServedChannel::open(int flags, const std::function<bool(uint32_t)>& is_taken) {
  int ends[2];
  const int type = SOCK_SEQPACKET | SOCK_CLOEXEC | (flags & O_NONBLOCK ? SOCK_NONBLOCK : 0);
  if (!far_end_.open([&] { return socketpair(AF_UNIX, type, 0, ends) == 0 ? ends[1] : -1; })) return -1;
  UniqueFd programs(ends[0]);
  cookie_ = cookie_of(programs.get());
  // From the cookie, so that another process's channel is hardly ever taken for one of ours.
  for (serial_ = cookie_ % kSerials; serial_ == 0 || is_taken(serial_);) serial_ = (serial_ + 1) % kSerials;
  const uint32_t mark = kMark + serial_;
  if (setsockopt(programs.get(), SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark) != 0) return -1;
  if (!(flags & O_CLOEXEC)) fcntl(programs.get(), F_SETFD, 0);
  make_unwritable(programs.get());
  return last_fd = programs.release();
}

int ServedChannel::attach(DaemonLink& daemon) {
  if (number_ != 0) return is_lost(daemon) ? MADMUX_E_LOST : 0;
  DaemonLink::Answer answer{MADMUX_E_LOST};
  // Only a call shows that the daemon has forgotten the process, which then links anew.
  for (int tries = 0; tries < 2 && answer.error == MADMUX_E_LOST; ++tries) {
    if (const int error = daemon.link()) return error;
    epoch_ = daemon.epoch();
    daemon.ask(library::OpenEventChannel{cookie_}, answer, DaemonLink::Wait::ForResult, far_end_.get());
  }
  has_hung_up = answer.error == MADMUX_E_NO_DAEMON;  // it may yet get its end, under a number that we lack
  if (answer.error == 0 || has_hung_up) far_end_.reset();
  number_ = answer.new_id;
  return answer.error;
}

// Once this has said so, the channel's ports are free.
bool ServedChannel::has_ended(DaemonLink& daemon) {
  if (is_inherited || is_lost(daemon)) return !is_open_here();
  if (pollfd own{far_end_.get(), 0, 0}; far_end_) return poll(&own, 1, 0) > 0;
  return daemon.ask(library::CheckEventChannel{number_}, DaemonLink::Wait::ToEnd) == MADMUX_E_UNKNOWN_ID;
}

}  // namespace madmux::preload
