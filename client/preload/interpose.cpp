// The libc functions that the preload replaces. Each passes on whatever does not concern the RDMA CM's
// device.

// Both would make glibc's headers define or rename the functions below.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstring>

#include "client/preload/descriptors.hpp"
#include "client/preload/entry.hpp"

namespace madmux::preload {
namespace {

// The function that ours hides. Other libraries' constructors may call it before ours has run.
template <typename Function>
class Next {
 public:
  explicit constexpr Next(const char* name) : name_(name) {}

  Function* get() {
    if (!function_) function_ = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    return function_;
  }

 private:
  const char* name_;
  std::atomic<Function*> function_{nullptr};
};

using Open = int(const char*, int, ...);
constinit Next<Open> next_open("open"), next_open64("open64");
constinit Next<int(int)> next_close("close");
constinit Next<ssize_t(int, const void*, size_t)> next_write("write");
constinit Next<ssize_t(int, const msghdr*, int)> next_sendmsg("sendmsg");
constinit Next<int(int, struct stat*)> next_fstat("fstat");
constinit Next<int(int, struct stat64*)> next_fstat64("fstat64");

// A signal handler may be the first to call one of them, and dlsym() is not safe there.
[[gnu::constructor]] void find_hidden_functions() {
  next_open.get();
  next_open64.get();
  next_close.get();
  next_write.get();
  next_sendmsg.get();
  next_fstat.get();
  next_fstat64.get();
}

int open_path(Next<Open>& next, const char* path, int flags, va_list rest) {
  // The volatile keeps the test, although glibc declares that the path is never null.
  const char* volatile maybe_null = path;
  if (maybe_null && strcmp(path, "/dev/infiniband/rdma_cm") == 0) return open_device(flags);
  const bool has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
  return next.get()(path, flags, has_mode ? va_arg(rest, mode_t) : 0);
}

// librdmacm takes nothing but a character device.
template <typename Status>
int stat_descriptor(Next<int(int, Status*)>& next, int fd, Status* status) {
  const int result = next.get()(fd, status);
  if (result == 0 && descriptors::is_marked(fd)) status->st_mode = S_IFCHR | 0666;
  return result;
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
         getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) == 0 && protocol == NETLINK_RDMA;
}

}  // namespace
}  // namespace madmux::preload

using namespace madmux::preload;

extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int fd = open_path(next_open, path, flags, rest);
  va_end(rest);
  return fd;
}

int open64(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int fd = open_path(next_open64, path, flags, rest);
  va_end(rest);
  return fd;
}

int close(int fd) {
  if (descriptors::is_marked(fd)) close_device(fd);
  return next_close.get()(fd);
}

ssize_t write(int fd, const void* data, size_t size) {
  return descriptors::is_marked(fd) ? write_device(fd, data, size) : next_write.get()(fd, data, size);
}

int fstat(int fd, struct stat* status) noexcept { return stat_descriptor(next_fstat, fd, status); }

int fstat64(int fd, struct stat64* status) noexcept { return stat_descriptor(next_fstat64, fd, status); }

ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  if (!would_load_kernel_cm(fd, message)) return next_sendmsg.get()(fd, message, flags);
  errno = ENOENT;
  return -1;
}

}  // extern "C"
