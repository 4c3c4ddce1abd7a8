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
  Limits,
};

struct ControlRequest {
  ControlCommand command = ControlCommand::Status;
  Filter filter{};
  std::string id{};  // for Disconnect and Kick, without the daemon's name
  // Parsing a million connections as JSON text takes over 8 s. So for "form":"packed", each page of them is
  // a line with "keys" and "packed_bytes", and then that many bytes of MessagePack: for each row, an array of
  // the keys' values. Only the madmuxctl of the daemon's own version asks for that.
  bool packed = false;
};

Result<ControlRequest> parse_control_request(std::string_view line);

}  // namespace madmux
