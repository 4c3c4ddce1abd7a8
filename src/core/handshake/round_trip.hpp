#pragma once

#include <algorithm>

#include "src/core/common/types.hpp"

namespace madmux::cm {

// How long a peer takes to answer, estimated as TCP does (RFC 6298). It includes the peer's program.
class RoundTrip {
 public:
  static constexpr Duration kShortestTimeout = std::chrono::milliseconds(20);
  static constexpr Duration kFirstTimeout = std::chrono::milliseconds(250);
  static constexpr Duration kLongestTimeout = std::chrono::seconds(8);

  void measure(Duration sample) {
    deviation_ += is_measured_ ? (abs(sample - mean_) - deviation_) / 4 : sample / 2;
    mean_ = is_measured_ ? mean_ + (sample - mean_) / 8 : sample;
    is_measured_ = true;
    doublings_ = 0;
  }
  // The answer to a message that was repeated measures nothing, since it may answer either copy. Waiting
  // longer for the next one lets a peer that has become slower be measured again.
  void back_off() { doublings_ += timeout() < kLongestTimeout; }

  Duration mean() const { return mean_; }
  Duration timeout() const {
    const Duration measured = std::max(kShortestTimeout, mean_ + std::max(mean_, 4 * deviation_));
    return std::min(kLongestTimeout, (is_measured_ ? measured : kFirstTimeout) * (1 << doublings_));
  }

 private:
  Duration mean_ = kFirstTimeout / 2, deviation_{};
  uint8_t doublings_ = 0;
  bool is_measured_ = false;
};

}  // namespace madmux::cm
