// The libc functions that use or close a descriptor. Each passes on whatever does not concern the preload.

// These would make glibc's headers define or rename the functions below.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#undef _TIME_BITS

#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "client/preload/direct/choice.hpp"
#include "client/preload/direct/commands.hpp"
#include "client/preload/entry.hpp"
#include "client/preload/interpose_rdmacm.hpp"
#include "client/preload/next.hpp"

namespace madmux::preload {
namespace {

// Only a guess, which saves the write that would fail.
[[gnu::tls_model("initial-exec")]] thread_local int last_channel_fd = -1;

template <typename Action>
int closing(int fd, Action action) {
  direct::forget_confirmed();
  const uint32_t channel = before_closing(fd);
  const int result = action();
  after_closing(channel);
  return result;
}

int refuse_hidden() {
  errno = EBADF;
  return -1;
}

template <typename Action>
int replacing(int from, int to, Action action) {
  if (is_hidden(from)) return refuse_hidden();
  return vacate(to) ? closing(to, action) : -1;
}

// librdmacm starts by asking netlink for the device's number. That makes the kernel load rdma_ucm, and with
// it ib_cm, which competes with the daemon for every port. Without an answer, librdmacm just opens the path.
bool would_load_kernel_cm(int fd, const msghdr* message) {
  if (!message || !message->msg_name || message->msg_namelen != sizeof(sockaddr_nl) ||
      message->msg_iovlen != 1 || static_cast<const sockaddr*>(message->msg_name)->sa_family != AF_NETLINK) {
    return false;
  }
  const iovec& request = message->msg_iov[0];
  nlmsghdr header{};
  if (request.iov_len < sizeof header) return false;
  memcpy(&header, request.iov_base, sizeof header);
  constexpr char kClient[] = "rdma_cm";
  int protocol = 0;
  socklen_t length = sizeof protocol;
  return header.nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET_CHARDEV) &&
         memmem(request.iov_base, request.iov_len, kClient, sizeof kClient) &&
         getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) == 0 && protocol == NETLINK_RDMA &&
         !direct::is_chosen();
}

}  // namespace
}  // namespace madmux::preload

using namespace madmux::preload;

extern "C" {

ssize_t write(int fd, const void* data, size_t size) {
  if (fd == skipped_fd && fd >= 0) {
    skipped_fd = kNoSkippedFd;
    return static_cast<ssize_t>(size);
  }
  if (direct::may_be_command(size)) return direct::write_command(NEXT(write), fd, data, size);
  uint32_t channel = fd == last_channel_fd ? channel_at(fd) : 0;
  if (channel == 0) {
    if (fd == last_channel_fd) last_channel_fd = -1;
    const int errno_before = errno;
    const ssize_t result = NEXT(write)(fd, data, size);
    channel = result < 0 && (errno == EPIPE || errno == EMSGSIZE || errno == ECONNRESET) ? channel_at(fd) : 0;
    if (channel == 0) return result;
    errno = errno_before;
    last_channel_fd = fd;
  }
  return write_device(fd, channel, data, size);
}

int close(int fd) {
  return is_hidden(fd) ? refuse_hidden() : closing(fd, [=] { return NEXT(close)(fd); });
}

int dup2(int from, int to) noexcept {
  return replacing(from, to, [=] { return NEXT(dup2)(from, to); });
}

int dup3(int from, int to, int flags) noexcept {
  return replacing(from, to, [=] { return NEXT(dup3)(from, to, flags); });
}

int close_range(unsigned first, unsigned last, int flags) noexcept {
  direct::forget_confirmed();
  return close_around_hidden(first, last, flags, NEXT(close_range));
}

void closefrom(int lowest) noexcept {
  if (close_range(lowest < 0 ? 0 : lowest, ~0U, 0) == 0) return;
  for (long fd = lowest, end = sysconf(_SC_OPEN_MAX); fd < end; ++fd)
    close(static_cast<int>(fd));  // before Linux 5.9
}

// Programs that are older than glibc's close_range() make that call themselves.
[[gnu::no_sanitize_address]] long syscall(long number, ...) noexcept {
  va_list rest;
  va_start(rest, number);
  long words[6];
  for (long& word : words) word = va_arg(rest, long);
  va_end(rest);
  if (number == SYS_close_range) return close_range(words[0], words[1], static_cast<int>(words[2]));
  const int fd = static_cast<int>(words[0]), to = static_cast<int>(words[1]);
  if (number == SYS_close) direct::forget_confirmed();
  if (number == SYS_close && is_hidden(fd)) return refuse_hidden();
  if (number == SYS_dup3) return dup3(fd, to, static_cast<int>(words[2]));
#ifdef SYS_dup2
  if (number == SYS_dup2) return dup2(fd, to);
#endif
  return NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  if (!would_load_kernel_cm(fd, message)) return NEXT(sendmsg)(fd, message, flags);
  errno = ENOENT;
  return -1;
}

#if __TIMESIZE == 32
// What a 32-bit program with 64-bit time calls.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
ssize_t __sendmsg64(int fd, const msghdr* message, int flags) {
  if (!would_load_kernel_cm(fd, message)) return NEXT(__sendmsg64)(fd, message, flags);
  errno = ENOENT;
  return -1;
}
#endif

}  // extern "C"
