#include "src/base/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstring>

namespace madmux {
namespace {

constexpr size_t kPathBytesMax = sizeof(sockaddr_un::sun_path) - 1;

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, kPathBytesMax);
  return address;
}

}  // namespace

int socket_option(int fd, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  ::getsockopt(fd, SOL_SOCKET, name, &value, &size);
  return value;
}

Result<> check_socket_path(const std::string& path) {
  if (path.size() <= kPathBytesMax) return {};
  return fail(
      "socket path too long: {} has {} bytes and the limit is {}; give a shorter -s, --wire or --runtime-dir",
      path, path.size(), kPathBytesMax);
}

UniqueFd connect_unix(const std::string& path, int type) {
  if (path.size() > kPathBytesMax) {
    errno = ENAMETOOLONG;
    return {};
  }
  UniqueFd fd(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  const sockaddr_un address = address_of(path);
  if (fd && ::connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const int error = errno;
    fd.reset();
    errno = error;
  }
  return fd;
}

Result<> check_socket_is_free(const std::string& path, int type) {
  if (auto checked = check_socket_path(path); !checked) return checked;
  struct stat status {};
  // Through links: udev leaves one to the service's socket, which is as stale or as live as that is.
  if (::stat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode))
    return fail("{} exists and is not a socket; remove it or choose another path", path);
  if (connect_unix(path, type | SOCK_NONBLOCK) || errno == EAGAIN || errno == EPROTOTYPE) {
    return fail(
        "another instance is already running: it listens on {}; stop it first, or choose another path", path);
  }
  if (errno == ECONNREFUSED || errno == ENOENT) return {};
  return fail("cannot tell whether {} is in use: {}; run as its owner, or choose another path", path,
              errno_text());
}

Result<UniqueFd> listen_unix(const std::string& path, int type, mode_t mode, std::optional<gid_t> group) {
  if (auto free = check_socket_is_free(path, type); !free) return tl::unexpected(free.error());
  ::unlink(path.c_str());
  UniqueFd fd(::socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const sockaddr_un address = address_of(path);
  if (!fd || ::bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return fail(
        "cannot create the socket {}: {}; its directory must exist and be writable, or choose another path",
        path, errno_text());
  }
  // Nobody can connect before listen(), so the mode that bind() gave does no harm.
  Result<> done = set_socket_access(path, mode, group);
  if (done && ::listen(fd.get(), SOMAXCONN) != 0) done = fail("cannot listen on {}: {}", path, errno_text());
  if (done) return fd;
  ::unlink(path.c_str());
  return tl::unexpected(done.error());
}

Result<> set_socket_access(const std::string& path, mode_t mode, std::optional<gid_t> group) {
  // Also without a group: earlier settings may have given the socket to one.
  const gid_t wanted = group.value_or(::getegid());
  if (::lchown(path.c_str(), static_cast<uid_t>(-1), wanted) != 0) {
    return fail("cannot give {} to group {}: {}; add the daemon's user to that group", path, wanted,
                errno_text());
  }
  if (::chmod(path.c_str(), mode) != 0) return fail("cannot set the mode of {}: {}", path, errno_text());
  return {};
}

std::optional<uint64_t> namespace_of_socket(int fd) {
  uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  return ::getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size) == 0 ? std::optional(cookie)
                                                                            : std::nullopt;
}

std::optional<uint64_t> own_network_namespace() {
  return namespace_of_socket(UniqueFd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)).get());
}

bool listens_at(int fd, const std::string& path, int type) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  if (socket_option(fd, SO_ACCEPTCONN) != 1 || socket_option(fd, SO_TYPE) != type ||
      ::getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size) != 0 || address.sun_family != AF_UNIX) {
    return false;
  }
  const std::string bound(address.sun_path, ::strnlen(address.sun_path, sizeof address.sun_path));
  struct stat wanted {};
  struct stat actual {};
  return ::stat(path.c_str(), &wanted) == 0 && ::stat(bound.c_str(), &actual) == 0 &&
         wanted.st_dev == actual.st_dev && wanted.st_ino == actual.st_ino;
}

}  // namespace madmux
