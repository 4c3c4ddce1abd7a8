#pragma once

#include "tools/bench/players.hpp"

namespace madmux::bench {

struct Plan {
  Programs programs;
  unsigned rounds = 15;  // contenders take turns, this many each
  unsigned divisor = 1;  // of every size and duration

  unsigned scaled(unsigned size) const { return std::max(1U, size / divisor); }
};

// Each prints its table.
void measure_ping_pong(const Plan& plan);
void measure_crowds(const Plan& plan);
void measure_bad_neighbours(const Plan& plan);
void measure_throughput(const Plan& plan);
void measure_burst(const Plan& plan);
void measure_restart(const Plan& plan);
void measure_growth(const Plan& plan);
void measure_peak(const Plan& plan);
void measure_library(const Plan& plan);
void measure_features(const Plan& plan);

template <typename T>
T quantile(std::vector<T> values, double fraction) {
  const auto nth = values.begin() + static_cast<ptrdiff_t>(fraction * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), nth, values.end());
  return *nth;
}

inline double microseconds(std::chrono::nanoseconds time) { return static_cast<double>(time.count()) / 1e3; }

}  // namespace madmux::bench
