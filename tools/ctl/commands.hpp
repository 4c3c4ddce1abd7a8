#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "proto/gid.hpp"
#include "src/base/result.hpp"

namespace madmux::ctl {

constexpr int kExitNoDaemon = 3;

// What is empty or unset selects everything.
struct Options {
  std::string command;
  std::vector<std::string> operands;
  std::string runtime_dir;
  std::string daemon;
  std::chrono::seconds timeout{30};
  bool json = false;

  std::string port;  // DEVICE or DEVICE-PORT
  std::optional<Gid> gid;
  std::optional<pid_t> pid;
  std::string state;
  std::optional<uint64_t> count;
};

// An error with no message has been reported already.
Result<> list(const Options& options);  // status, ports, clients, connections, listeners and sessions
Result<> stats(const Options& options);
Result<> metrics(const Options& options);
Result<> act(const Options& options);  // disconnect and kick
Result<> trace(const Options& options);
Result<> capture(const Options& options);
Result<> doctor(const Options& options);

}  // namespace madmux::ctl
