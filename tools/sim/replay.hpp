#pragma once

#include "tools/sim/recording.hpp"
#include "tools/sim/stage.hpp"

namespace madmux::sim {

struct ReplayPlan {
  std::string path{};
  std::vector<CapturedMessage> messages{};  // of the chosen exchanges, with their addresses mapped
  bool timed = false;

  static ReplayPlan parse(Statement statement, Recordings& recordings, AddressMap map);
  // Throws std::invalid_argument unless the script plays an end of each message.
  void check_ends(const std::function<bool(const Gid&)>& is_played) const;
};

// An end whose GID no actor has is left to a real host.
void replay(Stage& stage, const ReplayPlan& plan);

}  // namespace madmux::sim
