#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "src/base/unique_fd.hpp"

namespace madmux::bench {

struct Programs {
  std::string madmuxd, peer, stand_in;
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
  int wire() const { return wire_.get(); }
  std::chrono::nanoseconds cpu_time() const;
  size_t resident_bytes() const;
  size_t peak_bytes() const;  // since the last start
  size_t state_bytes() const;

 private:
  void start();
  void stop();
  size_t proc_bytes(const char* file, std::string_view label) const;
  std::vector<std::string> command() const;

  Contender contender_;
  Programs programs_;
  std::string directory_;
  UniqueFd wire_listener_, wire_;
  pid_t pid_ = 0;
};

// The floor: reads and writes what any multiplexer must, and keeps no table but the guests' last byte.
[[noreturn]] void run_relay(const std::string& guest_path, const std::string& wire_path);

}  // namespace madmux::bench
