#pragma once

#include <csignal>
#include <functional>
#include <string>
#include <vector>

#include "tools/sim/links.hpp"

namespace madmux::test {

// Polls. False if `condition` does not come true in time.
bool eventually(const std::function<bool()>& condition, sim::Wait timeout = sim::kTimeout);

std::string read_file(const std::string& path);  // empty if there is none

// A process that ends with this object at the latest, and with the thread that made it.
// A wait that runs out throws std::runtime_error, with the process's output.
class Child {
 public:
  // `argv[0]` is looked up in PATH. To set variables or limits, go through env(1) or prlimit(1).
  explicit Child(const std::vector<std::string>& argv);
  // Runs `body` in a fork, which exits with its result, or with 1 if it throws. It inherits no descriptor.
  explicit Child(const std::function<int()>& body);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  bool is_running();
  void signal(int number);
  int wait(sim::Wait timeout = sim::kTimeout);  // the exit status, or 128 plus the signal
  int end(int signal_number);

  std::string out() const;
  std::string err() const;
  // Until standard output and error together hold `text` that many times.
  void await_output(const std::string& text, size_t times = 1);

 private:
  UniqueFd out_, err_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

struct Outcome {
  int status;
  std::string out, err;
};
Outcome run(const std::vector<std::string>& argv);

}  // namespace madmux::test
