#pragma once

// Turns the command line's scripts into tests, checks them all, and runs them.

#include "tools/sim/report.hpp"

namespace madmux::sim {

struct Endpoint {
  Gid address;
  uint16_t port;
};

struct Source {
  std::string text;  // a path, or the statements of -e
  bool is_path;
};

struct RunRequest {
  Settings settings{};
  std::vector<Source> sources{};
  std::map<std::string, std::string> defines{};
  std::optional<Endpoint> subject{};  // of a conformance run
  std::vector<std::string> only{}, skip{};
  std::optional<size_t> jobs{};
  Format format = Format::Text;
  bool each = false, list = false, verbose = false;
};

// Returns the exit status. It may throw a Problem or any std::exception.
int run(const RunRequest& request);

}  // namespace madmux::sim
