#pragma once

#include <utility>

#include "src/base/log.hpp"
#include "src/core/common/failure.hpp"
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
    if (const auto ending = admit(static_cast<size_t>(reason), subject))
      log_warning("{}: {}: {}{}", describe(), name_of(reason), explain(reason), *ending);
  }
  // No warning, since the daemon has done nothing wrong.
  template <typename Describe>
  void note(const Failure& failure, uint64_t subject, Describe describe) {
    if (const auto ending = admit(kReasonCount + static_cast<size_t>(failure.cause), subject))
      log_info("{}: {}: {}{}", describe(), name_of(failure.cause), explain(failure), *ending);
  }

 private:
  // The end of the line, if there is to be one.
  std::optional<std::string> admit(size_t topic, uint64_t subject) {
    const Instant now = std::chrono::steady_clock::now();
    const uint64_t key = KeyedHash()(subject, uint64_t{topic});
    Slot& slot = slots_[key % slots_.size()];
    if (slot.key != key) slot = {.key = key};
    if (now < slot.quiet_until || !lines_[topic].take(now)) {
      ++slot.unlogged;
      return std::nullopt;
    }
    slot.quiet_until = now + std::chrono::seconds(10);
    const uint64_t unlogged = std::exchange(slot.unlogged, 0);
    return unlogged == 0 ? "" : fmt::format(" ({} more like this were not logged)", unlogged);
  }

  struct Slot {
    uint64_t key = 0;
    Instant quiet_until{};
    uint64_t unlogged = 0;
  };
  std::array<Slot, 512> slots_{};
  std::array<TokenBucket<10, 1>, kReasonCount + kFailureCauseCount> lines_{};
};

}  // namespace madmux
