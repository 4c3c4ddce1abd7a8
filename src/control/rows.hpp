#pragma once

// Copies of the worker's state, which the main thread turns into text at its own pace.

#include <variant>
#include <vector>

#include "src/config/settings.hpp"
#include "src/core/common/credentials.hpp"
#include "src/core/router/outputs.hpp"
#include "src/server/kernel_trace.hpp"
#include "src/server/recent_refusals.hpp"
#include "src/state/state_saver.hpp"

namespace madmux {

struct StatusRow {
  bool simulated = false;
  size_t ports = 0, ports_active = 0, clients = 0, guests = 0, connections = 0, queued_mads = 0;
  Limits limits{};
  SavingStatus state{};
  bool kernel_cm = false;
  std::string kernel_problem{};
};

struct PortRow {
  PortInfo info{};
  std::string_view state{};
  std::string socket{}, problem{};  // the first is empty unless the daemon is meant to hold the port
  size_t guests = 0, queued_mads = 0;
};

// Who made something, and through which socket it is held.
struct Holder {
  ClientId client = kNoClient;
  std::string_view kind{};  // empty once the client has gone
  ProcessId creator{};
  uid_t uid = 0;
  ino_t socket_inode = 0;  // of the daemon's end; 0 while there is none
};

struct ClientRow {
  Holder holder{};
  std::string port{};  // empty for a program
  std::string_view state{};
  Instant since{};
  std::vector<Gid> gids{};
  size_t connections = 0;
  std::optional<size_t> ids{};  // a program's, listeners and all
  struct Traffic {
    uint64_t sent, received, queued;
  };
  std::optional<Traffic> traffic{};  // a guest's
};

struct ConnectionRow {
  uint64_t id = 0;  // of the route, or in the kernel's CM of the program's ID
  Route route{};
  Gid gid{};
  std::string port{};
  Holder holder{};
  uint64_t session = 0;
  bool by_kernel = false;
};

struct ListenerRow {
  uint64_t id = 0, service_id = 0;
  std::optional<Gid> local{}, remote{};  // unset for any
  size_t backlog = 0, pending = 0;
  std::string_view family{};  // empty for both
  std::string_view backend{};
  Holder holder{};
};

struct SessionRow {
  uint64_t id = 0, service_id = 0;
  Gid local{}, remote{};
  std::string port{};
  std::string_view state{};
  size_t channels = 0, established = 0;
  bool by_kernel = false;
  Holder holder{};
};

struct TraceRow {
  std::chrono::system_clock::time_point time{};
  std::string port{};
  Observation observation{};  // its pointer is null
  Envelope envelope{};
  std::optional<KernelStep> step{};  // in place of those two
  uint64_t missed_before = 0;
};

struct RefusalRow {
  RecentRefusal refusal{};
  std::string port{};
  bool by_kernel = false;
};

struct SettingsRow {
  std::string file{}, json{};  // the latter has what is in force
  std::string mistake{};       // in the file
  std::vector<std::string> changes{}, need_restart{}, overridden{}, unmatched{};
};

constexpr std::string_view backend_name(bool by_kernel) { return by_kernel ? "kernel" : "madmux"; }

// One bounded piece of an answer.
struct Page {
  std::variant<std::monostate, StatusRow, Counters, std::vector<PortRow>, std::vector<ClientRow>,
               std::vector<ConnectionRow>, std::vector<ListenerRow>, std::vector<SessionRow>,
               std::vector<RefusalRow>, std::vector<LimitReached>, SettingsRow>
      rows{};
  std::optional<uint64_t> next{};  // the cursor of the following page
  std::string error{};
};

// A RouteId is reused, so the name that operators get also depends on when the route was made.
std::string connection_name(uint64_t id, const Route& route);

}  // namespace madmux
