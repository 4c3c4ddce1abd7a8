#pragma once

// What an operator may ask of the daemon; see madmuxctl(1).

#include <optional>

#include "proto/gid.hpp"
#include "src/base/result.hpp"
#include "src/core/common/ports.hpp"

namespace madmux {

constexpr int kControlVersion = 1;

enum class Command : uint8_t {
  Status,
  Stats,
  Ports,
  Clients,
  Connections,
  Listeners,
  Sessions,
  Trace,
  Disconnect,
  Kick,
};

// What is empty or unset lets everything through.
struct Filter {
  std::string port{};  // DEVICE or DEVICE-PORT
  std::optional<Gid> gid{};
  std::string state{};

  bool admits_port(const PortInfo& info) const {
    return port.empty() || port == info.device || port == info.name();
  }
  bool admits_either(const Gid& one, const Gid& other) const { return !gid || gid == one || gid == other; }
  bool admits_state(std::string_view name) const { return state.empty() || state == name; }
};

struct ControlRequest {
  Command command = Command::Status;
  Filter filter{};
  std::string id{};  // for Disconnect and Kick, without the daemon's name
};

Result<ControlRequest> parse_control_request(std::string_view line);

}  // namespace madmux
