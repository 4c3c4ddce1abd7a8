#pragma once

#include <algorithm>

#include "src/core/common/types.hpp"

namespace madmux {

// Starts full. It is kept as the time at which it will be full again, so it needs no timer.
template <int64_t Capacity, int64_t PerSecond>
class TokenBucket {
 public:
  Instant next_token() const { return full_at_ - (Capacity - 1) * kTokenTime; }
  bool take(Instant now) {
    if (now < next_token()) return false;
    full_at_ = std::max(full_at_, now) + kTokenTime;
    return true;
  }
  void give(Instant now) {
    if (full_at_ > now) full_at_ -= kTokenTime;
  }

 private:
  static constexpr Duration kTokenTime{1'000'000'000 / PerSecond};
  Instant full_at_{};
};

}  // namespace madmux
