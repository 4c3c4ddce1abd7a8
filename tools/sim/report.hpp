#pragma once

// What has come of each script, for people, as TAP, or as JSON.

#include "tools/sim/player.hpp"

namespace madmux::sim {

enum class Format { Text, Tap, Json };

struct Outcome {
  std::string name{}, about{};
  std::optional<Problem> problem{};
  std::optional<uint64_t> seed{};  // if it used faults
  bool skipped = false;
  double seconds = 0;
  std::deque<std::string> log{};  // its last lines
};

// Prints it to standard error, and returns the exit status.
int report_problem(const Problem& problem, std::optional<uint64_t> seed);

class Report {
 public:
  Report(Format format, size_t count, bool shows_every_log);
  void add(const Outcome& outcome);
  int finish() const;  // returns the exit status

 private:
  Format format_;
  bool shows_every_log_;
  size_t passed_ = 0, failed_ = 0, skipped_ = 0;
  bool has_mistake_ = false;
};

}  // namespace madmux::sim
