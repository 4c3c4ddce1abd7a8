#pragma once

#include <utility>

#include "src/base/log.hpp"
#include "src/core/common/keyed_hash.hpp"
#include "src/core/common/reason.hpp"
#include "src/core/common/token_bucket.hpp"

namespace madmux {

// QEMU ignores error codes, so refusals must show in the log; and clients cause them, so not without limit.
// One subject's refusals for one reason make a line every ten seconds.
class RefusalLog {
 public:
  // `describe` gives the start of the line, and is called only if there will be one.
  template <typename Describe>
  void note(Reason reason, uint64_t subject, Describe describe) {
    const Instant now = std::chrono::steady_clock::now();
    const uint64_t key = KeyedHash()(subject, static_cast<uint64_t>(reason));
    Slot& slot = slots_[key % slots_.size()];
    if (slot.key != key) slot = {.key = key};
    if (now < slot.quiet_until || !lines_[static_cast<size_t>(reason)].take(now)) {
      ++slot.unlogged;
      return;
    }
    slot.quiet_until = now + std::chrono::seconds(10);
    const uint64_t unlogged = std::exchange(slot.unlogged, 0);
    log_warning("{}: {}: {}{}", describe(), name_of(reason), explain(reason),
                unlogged == 0 ? "" : fmt::format(" ({} more like this were not logged)", unlogged));
  }

 private:
  struct Slot {
    uint64_t key = 0;
    Instant quiet_until{};
    uint64_t unlogged = 0;
  };
  std::array<Slot, 512> slots_{};
  std::array<TokenBucket<10, 1>, kReasonCount> lines_{};
};

}  // namespace madmux
