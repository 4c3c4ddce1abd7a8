#pragma once

#include "tools/sim/exchange.hpp"

namespace madmux::sim {

// Runs statements. It throws std::invalid_argument for a mistake in one, and std::runtime_error if one fails.
class Player {
 public:
  explicit Player(StageSettings settings) : stage_(std::move(settings)) {}
  void run(Statement statement);

 private:
  void add_actor(const Statement& statement);
  void await_file(Statement& statement);
  void report_latency(Statement& statement);
  void run_for_actor(Statement& statement);
  void run_for_guest(Actor& guest, Statement& statement);

  Stage stage_;
  std::map<std::string, Group> groups_;  // by ACTOR or ACTOR.NAME
};

}  // namespace madmux::sim
