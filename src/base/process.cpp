#include "src/base/process.hpp"

#include <pthread.h>
#include <sys/socket.h>

#include <csignal>

#include <cstdlib>
#include <random>

#include "src/base/text.hpp"

namespace madmux {

ProcessId identify_process(pid_t pid) {
  const std::string stat = read_small_file("/proc/" + std::to_string(pid) + "/stat").value_or("");
  // The name, field 2, may hold anything. The state is field 3 and the start time field 22.
  size_t at = stat.rfind(") ");
  if (at == std::string::npos || stat[at + 2] == 'Z') return {pid, 0};
  for (int field = 2; field < 22 && at != std::string::npos; ++field) at = stat.find(' ', at + 1);
  return {pid, at == std::string::npos ? 0 : std::strtoull(&stat[at], nullptr, 10)};
}

std::optional<Credentials> credentials_of_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  Credentials credentials{identify_process(peer.pid), peer.uid, {peer.gid}};

  size = 0;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size) != 0 && errno == ERANGE) {
    credentials.groups.resize(1 + size / sizeof(gid_t), peer.gid);
    ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, &credentials.groups[1], &size);
  }
  return credentials;
}

void become_helper_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&handled, signal);
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
}

uint64_t random_word() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

std::string boot_id() { return read_small_file("/proc/sys/kernel/random/boot_id").value_or(""); }

}  // namespace madmux
