#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace madmux {

// One process for the length of a boot, although pids are reused.
struct ProcessId {
  pid_t pid = 0;             // 0: in a pid namespace that we cannot see
  uint64_t start_ticks = 0;  // 0: unknown

  static ProcessId of(pid_t pid);
  bool is_known() const { return pid > 0 && start_ticks != 0; }
  bool is_running() const { return is_known() && of(pid) == *this; }
  auto operator<=>(const ProcessId&) const = default;
};

// Who connected a Unix socket.
struct Credentials {
  ProcessId process{};
  uid_t uid = 0;
  std::vector<gid_t> groups{};  // the primary one first

  static std::optional<Credentials> of_peer(int socket);
};

std::string boot_id();

// Names the calling thread, and leaves signals to the main one.
void become_helper_thread(const char* name);

}  // namespace madmux
