#pragma once

#include <array>

#include "proto/cm.hpp"
#include "src/core/common/failure.hpp"
#include "src/core/common/reason.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

struct Histogram {
  static constexpr std::array<double, 12> kBoundsSeconds{0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05,
                                                         0.1,    0.5,    1,     5,     10,   60};
  std::array<uint64_t, kBoundsSeconds.size() + 1> buckets{};  // not cumulative; the last is unbounded
  Duration sum{};

  void add(Duration value) {
    const double seconds = std::chrono::duration<double>(value).count();
    ++buckets[std::ranges::lower_bound(kBoundsSeconds, seconds) - kBoundsSeconds.begin()];
    sum += value;
  }
};

// Every MAD that enters or is generated is counted as delivered, transmitted, answered or dropped. One
// that was queued and then lost, to a dead client or a failed write, is counted as dropped as well.
struct Counters {
  using ByKind = std::array<uint64_t, kKindCount>;
  ByKind from_clients{}, from_fabric{}, generated{};
  ByKind delivered{}, transmitted{}, answered{};
  std::array<uint64_t, kReasonCount> dropped{};  // MADs
  std::array<uint64_t, kReasonCount>
      refused{};  // sockets, registrations, frames, and MADs answered with a refusal
  std::array<uint64_t, kFailureCauseCount> failed{};  // connection attempts
  Histogram handshake;                                // from a route's first REQ to its RTU

  uint64_t drops(Reason reason) const { return dropped[static_cast<size_t>(reason)]; }
  uint64_t refusals(Reason reason) const { return refused[static_cast<size_t>(reason)]; }
};

}  // namespace madmux
