#include "src/server/passed_fd.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <thread>

#include "src/base/process.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

constexpr unsigned kSlowClosesMax = 64;
std::atomic<unsigned> slow_closes = 0;

}  // namespace

bool PassedFd::may_take_more() { return slow_closes < kSlowClosesMax; }

PassedFd::~PassedFd() {
  if (!fd_ || socket_option(fd_.get(), SO_DOMAIN) == AF_UNIX) return;
  ++slow_closes;
  try {
    std::thread([fd = std::move(fd_)]() mutable {
      become_helper_thread("madmux-close");
      fd.reset();
      --slow_closes;
    }).detach();
  } catch (const std::exception&) {  // it has been closed here
    --slow_closes;
  }
}

UniqueFd PassedFd::as_pair_end() {
  sockaddr_un peer{};
  socklen_t size = sizeof peer;
  const bool fits =
      socket_option(get(), SO_DOMAIN) == AF_UNIX && socket_option(get(), SO_TYPE) == SOCK_SEQPACKET &&
      ::getpeername(get(), reinterpret_cast<sockaddr*>(&peer), &size) == 0 && size == sizeof peer.sun_family;
  return fits ? std::move(fd_) : UniqueFd{};
}

}  // namespace madmux
