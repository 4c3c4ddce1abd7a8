#pragma once

// Loss, delay, duplication and reordering of what one actor sends, or of what it receives.

#include <bitset>
#include <random>

#include "tools/sim/scheduler.hpp"
#include "tools/sim/statement.hpp"

namespace madmux::sim {

using Kinds = std::bitset<kKindCount>;
Kinds parse_kinds(const Word& list);

struct FaultPlan {
  double loss = 0, duplicate = 0, reorder = 0;
  TimeRange delay{};
  Kinds kinds = Kinds().set();
  bool on_send = true, on_receive = true;

  static FaultPlan parse(Statement& statement);
};

class Faults {
 public:
  struct Surroundings {
    std::function<void(Wait, Scheduler::Job)> later;
    std::function<void(std::string_view fate, const Mad& mad)> note;
  };

  // The fate of the Nth message follows from `seed` and `name` alone.
  Faults(uint64_t seed, const std::string& name, Surroundings surroundings);

  void follow(const FaultPlan& plan) { plan_ = plan; }
  // Calls `deliver` never, once or twice; now or later.
  void pass(const Mad& mad, const Scheduler::Job& deliver);
  bool holds_any() const { return held_ || delayed_ > 0; }

 private:
  double draw();
  void release_held();
  void deliver_after(Wait delay, const Scheduler::Job& deliver);

  FaultPlan plan_;
  std::mt19937_64 random_;
  Surroundings surroundings_;
  Scheduler::Job held_;  // until the next message has passed
  size_t holds_ = 0, delayed_ = 0;
};

}  // namespace madmux::sim
