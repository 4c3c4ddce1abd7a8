#pragma once

#include <sys/types.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace madmux {

// One process for the length of a boot, although pids are reused.
struct ProcessId {
  pid_t pid = 0;             // 0: in a pid namespace that we cannot see
  uint64_t start_ticks = 0;  // 0: unknown

  bool is_known() const { return pid > 0 && start_ticks != 0; }
  auto operator<=>(const ProcessId&) const = default;
};

// The ports below `end` need root, or CAP_NET_BIND_SERVICE.
struct LowPorts {
  uint16_t end = 1024;
  bool has_capability = false;
};

// Who connected a Unix socket.
struct Credentials {
  ProcessId process{};
  uid_t uid = 0;
  std::vector<gid_t> groups{};  // the primary one first
  // The rest is for programs only.
  LowPorts low_ports{};
  bool is_invited = false;  // only a hand-off has let it in, so it may create no ID
  bool in_other_netns =
      false;  // in another network namespace than the daemon; known only with the kernel's CM
};

// The groups as a saved record has them, whose size is limited.
inline std::vector<gid_t>& saved_groups(Credentials& who) { return who.groups; }
inline std::span<const gid_t> saved_groups(const Credentials& who) {
  return {who.groups.data(), std::min<size_t>(who.groups.size(), 512)};
}

}  // namespace madmux
