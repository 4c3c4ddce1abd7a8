#pragma once

#include <map>

#include "tools/ctl/commands.hpp"
#include "tools/ctl/record.hpp"

namespace madmux::ctl {

enum class Level { Ok, Note, Warning, Problem };

struct Finding {
  Level level;
  const char* check;  // a name that scripts may rely on
  std::string text;
  std::string fix{};  // a shell command
};
using Findings = std::vector<Finding>;

// What the running daemons say of a port.
struct ServedPort {
  bool open = false;
  std::string daemon{};
  std::map<Gid, std::string> guest_gids{};  // with the guest's description
  Record row{};                             // of `ports`
};
using ServedPorts = std::map<std::string, ServedPort>;

// Looks at modules, devices and ports. It only reads: registering an agent to see whether that works could
// take the CM class from a daemon or an ib_cm that is just starting.
void examine_host(const Options& options, const ServedPorts& served, Findings& findings);

// RoCE versions, room in the GID table, and containers.
void examine_network(const ServedPort& served, Findings& findings);
// For when ib_cm holds a port: finds out how it came first. It may take seconds.
void examine_boot(Findings& findings);

std::string shell_word(std::string_view text);

}  // namespace madmux::ctl
