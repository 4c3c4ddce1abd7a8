#pragma once

#include <sys/types.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "src/core/common/accounts.hpp"
#include "src/core/common/ports.hpp"

namespace madmux {

struct SocketAccess {
  mode_t mode = 0600;
  std::optional<gid_t> group{};

  bool operator==(const SocketAccess&) const = default;
};

// A port can send from 256 GIDs, and one guest must not fill that table.
constexpr size_t kManagedGidsPerClient = 16;

// The first rule that names a client's user, or one of its groups, applies. One that names none fits all.
struct PolicyRule {
  std::vector<uid_t> users{};
  std::vector<gid_t> groups{};
  std::optional<std::vector<GidPrefix>> gid_prefixes{};  // that it may register; unset allows any
  size_t max_clients = SIZE_MAX;                         // for each user, over all its sockets
  size_t max_connections = SIZE_MAX;                     // likewise

  bool fits_all() const { return users.empty() && groups.empty(); }
};

// The first rule that names a port applies. One that names none fits all.
struct RoceRule {
  std::vector<PortName> ports{};
  uint8_t default_tos = 0;
  uint8_t default_version = 2;
};

// Everything that flags and the config file decide.
struct Settings {
  std::vector<PortName> ports{};  // see port_choice.hpp
  bool all_devices = false;
  bool kernel_cm = false;       // serves programs on the other devices
  bool wait_for_ports = false;  // rather than exit when none opens at the start
  std::string socket_prefix = "/var/run/rdmacm-mux";
  std::string runtime_dir{};
  std::string instance{};  // names this daemon's files in runtime_dir
  bool simulate = false;
  std::string wire_prefix{};
  std::string simulated_sysfs{};  // a tree like /sys, with the GID tables of simulated ports
  SocketAccess guest_socket{}, program_socket{}, control_socket{};
  std::vector<GidPrefix> managed_prefixes{};
  std::vector<NamedNetdev> managed_netdevs{};
  std::vector<RoceRule> roce{};
  std::chrono::seconds return_timeout{30};  // for clients to come back after a restart
  Limits limits{};
  std::vector<PolicyRule> policy{};  // empty admits whoever can open a socket
  std::string file{};                // of --config
  std::string file_text{};           // of the config file, as it was read

  std::string guest_socket_path(const PortName& port) const { return socket_prefix + "-" + port.to_string(); }
  // `suffix` is "lock", "state", "addresses", "holds", "keep" (the keeper's socket), "ctl" (the operator's
  // socket) or "cm" (the programs').
  std::string runtime_file(const char* suffix) const { return runtime_dir + "/" + instance + "." + suffix; }
};

}  // namespace madmux
