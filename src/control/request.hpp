#pragma once

// What an operator may ask of the daemon; see madmuxctl(1).

#include "src/base/result.hpp"
#include "src/control/filter.hpp"

namespace madmux {

constexpr int kControlVersion = 1;
constexpr size_t kRequestBytesMax = 1024;

enum class ControlCommand : uint8_t {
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
  Refusals,
  Config,
  Reload,
};

struct ControlRequest {
  ControlCommand command = ControlCommand::Status;
  Filter filter{};
  std::string id{};  // for Disconnect and Kick, without the daemon's name
};

Result<ControlRequest> parse_control_request(std::string_view line);

}  // namespace madmux
