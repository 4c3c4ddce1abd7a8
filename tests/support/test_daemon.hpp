#pragma once

#include <memory>

#include "tests/support/child.hpp"
#include "tests/unit/scratch_dir.hpp"

namespace madmux::test {

using sim::GuestLink;
using sim::WireLink;

Gid gid(std::string_view address);
std::string madmuxd_path();

struct DaemonOptions {
  bool wire = false;                   // --wire rather than --simulate
  std::vector<std::string> flags{};    // further ones
  std::string config{};                // if not empty, the text of a file for --config
  std::vector<std::string> wrapper{};  // a command to run it under, such as env or prlimit
  bool start = true;
  bool kernel_cm = false;  // --kernel-cm with no device, which needs the lab
};

// The real madmuxd, serving port sim0:1 from a scratch directory. At the end it must still be running, unless
// the test ended it, and must exit 0 on SIGTERM: that is how a crash or a sanitizer's report fails the test.
class TestDaemon {
 public:
  explicit TestDaemon(DaemonOptions options = {});
  TestDaemon(const TestDaemon&) = delete;
  TestDaemon& operator=(const TestDaemon&) = delete;
  ~TestDaemon();

  void start();                     // and waits until it is ready
  void stop(int signal = SIGTERM);  // fails the test unless it exits as that signal should make it
  void restart(int signal = SIGTERM);

  DaemonOptions& options() { return options_; }  // for the next start
  std::vector<std::string> command() const;
  Child& process() { return *process_; }
  std::string log() const { return process_->err(); }  // since the last start
  void await_log(const std::string& text, size_t times = 1) { process_->await_output(text, times); }

  // The sum of the numbers with this key in the answer to a control command, such as "status" or "stats".
  // True counts as 1.
  uint64_t figure(const std::string& command, const std::string& key) const;

  const ScratchDir& dir() const { return dir_; }
  std::string runtime_dir() const { return dir_.path() + "/run"; }
  std::string runtime_file(const std::string& suffix) const {
    return runtime_dir() + (options_.kernel_cm ? "/kernel-cm." : "/sim0-1.") + suffix;
  }
  std::string guest_socket() const { return dir_.path() + "/mux-sim0-1"; }
  std::string config_file() const { return dir_.path() + "/madmux.json"; }

  GuestLink guest() const { return GuestLink(guest_socket()); }
  // With `address` registered. The daemon holds a new guest's MADs for a second or until it sends one, so
  // unless `held`, this one has sent a MAD to itself.
  GuestLink guest(const Gid& address, bool held = false) const;
  WireLink& wire() { return *wire_; }

 private:
  ScratchDir dir_;
  DaemonOptions options_;
  std::unique_ptr<WireLink> wire_;
  std::unique_ptr<Child> process_;
  bool stopped_ = true;
};

}  // namespace madmux::test
