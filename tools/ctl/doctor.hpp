#pragma once

#include <map>

#include "tools/ctl/commands.hpp"

namespace madmux::ctl {

enum class Level { Ok, Note, Warning, Problem };

struct Finding {
  Level level;
  const char* check;  // a name that scripts may rely on
  std::string text;
  std::string fix{};  // a shell command
};
using Findings = std::vector<Finding>;

// What the running daemons say of a real port.
struct ServedPort {
  bool open = false;
  std::string daemon{};
  std::map<Gid, std::string> guest_gids{};  // with the guest's description
};
using ServedPorts = std::map<std::string, ServedPort>;

// Looks at modules, devices and ports. It only reads: registering an agent to see whether that works could
// take the CM class from a daemon or an ib_cm that is just starting.
void examine_host(const Options& options, const ServedPorts& served, Findings& findings);

std::string shell_word(std::string_view text);

}  // namespace madmux::ctl
