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
  std::optional<GidPrefix> gid;
  std::optional<pid_t> pid;
  std::string name;  // a shell pattern
  std::string state;
  std::string service;
  std::optional<uint64_t> count;

  std::string columns, sort;
  bool no_headings = false, reverse = false;
  std::chrono::milliseconds interval{2000};
  std::string config_file;  // for doctor
};

template <typename... Args>
tl::unexpected<Error> misuse(fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(Error{fmt::format(format, std::forward<Args>(args)...), kExitUsage});
}

std::string usual_runtime_dir();  // without --runtime-dir

// An error with no message has been reported already.
Result<> list(const Options& options);  // each command that prints one table
Result<> stats(const Options& options);
Result<> metrics(const Options& options);
Result<> top(const Options& options);
Result<> disconnect(const Options& options);
Result<> kick(const Options& options);
Result<> show_config(const Options& options);
Result<> reload(const Options& options);
Result<> trace(const Options& options);
Result<> capture(const Options& options);
Result<> doctor(const Options& options);

}  // namespace madmux::ctl
