#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "proto/gid.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::bench {

struct Programs {
  std::string madmuxd, peer, stand_in, quiet_syslog;
  std::string device{};  // whose first port takes the place of the wire
};

enum class Contender { Floor, Madmuxd, PeerAsShipped, PeerMasked };
const char* name_of(Contender contender);

// A multiplexer under test, in a process and a directory of its own, with its wire connected.
// Whatever goes wrong in the benchmark throws std::runtime_error.
class Subject {
 public:
  Subject(Contender contender, Programs programs);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  ~Subject();

  UniqueFd connect() const;
  void kill_and_restart();
  std::optional<uint8_t> gid_index(const Gid& gid) const;  // in the table of a real port
  const std::string& runtime_dir() const { return directory_; }
  int wire() const { return wire_.get(); }
  std::chrono::nanoseconds cpu_time() const;
  size_t resident_bytes() const;
  size_t peak_bytes() const;  // since the last start
  size_t state_bytes() const;

 private:
  Subject();  // makes only the directory
  void start();
  bool has_started() const;
  std::string guest_socket() const;
  void stop();
  size_t proc_bytes(const char* file, std::string_view label) const;
  std::vector<std::string> command() const;

  Contender contender_{};
  Programs programs_;
  std::string directory_;
  UniqueFd wire_listener_, wire_;
  pid_t pid_ = -1;  // while there is no process
};

// The floor: makes the fewest system calls that a multiplexer can, and keeps no table but the guests' last
// byte.
[[noreturn]] void run_relay(const std::string& guest_path, const std::string& wire_path);

}  // namespace madmux::bench
