// Finds a proxy, or starts one.

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "client/sockets/commands.hpp"

namespace madmux::sockets {
namespace {

int dial_proxy(const char* path) {
  sockaddr_un address{AF_UNIX, {}};
  if (std::strlen(path) >= sizeof address.sun_path) return fail_with(ENAMETOOLONG);
  std::memcpy(address.sun_path, path, std::strlen(path));
  UniqueFd control(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!control) return -1;
  if (::connect(control.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0)
    return control.release();
  return fail_with(errno == ENOENT || errno == ECONNREFUSED ? ESRCH : errno);
}

// Relative to this library, so that an installation can be moved. The second place is the build tree's.
bool find_program(char (&path)[PATH_MAX]) {
  Dl_info unused;
  void* library = nullptr;
  char directory[PATH_MAX];
  if (!::dladdr1(reinterpret_cast<void*>(&dial_proxy), &unused, &library, RTLD_DL_LINKMAP)) return false;
  if (::dlinfo(library, RTLD_DI_ORIGIN, directory) != 0) return false;
  for (const char* place : {"madmux", "../src/proxy"}) {
    if (std::snprintf(path, sizeof path, "%s/%s/madmux-proxy", directory, place) >= PATH_MAX) continue;
    if (::access(path, X_OK) == 0) return true;
  }
  return false;
}

// Gives 0 or an errno value.
int spawn_proxy(char* path, int control, pid_t& child) {
  posix_spawn_file_actions_t actions;
  if (const int error = ::posix_spawn_file_actions_init(&actions)) return error;
  char option[] = "--detach";
  char* const arguments[] = {path, option, nullptr};
  int error = ::posix_spawn_file_actions_adddup2(&actions, control, proxy::kControlFd);
  if (error == 0) error = ::posix_spawn(&child, path, &actions, nullptr, arguments, environ);
  ::posix_spawn_file_actions_destroy(&actions);
  return error;
}

int start_proxy() {
  char path[PATH_MAX];
  if (!find_program(path)) return fail_with(ENOPKG);
  SocketPair control;
  if (!control.ours) return -1;
  pid_t child = 0;
  if (const int error = spawn_proxy(path, control.theirs.get(), child)) return fail_with(error);
  // It forks, so that the caller is left with no child. The caller's own handler may reap this one first.
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0 ? control.ours.release() : fail_with(ENOEXEC);
}

}  // namespace
}  // namespace madmux::sockets

int madmux_socket_proxy() {
  const char* path = ::secure_getenv("MADMUX_PROXY");
  return path && *path ? madmux::sockets::dial_proxy(path) : madmux::sockets::start_proxy();
}
