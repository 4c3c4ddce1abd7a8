#pragma once

#include "proto/cm.hpp"
#include "src/core/common/token_bucket.hpp"

namespace madmux {

// QEMU sleeps for 5,000 s when a MAD finds the guest without a receive buffer, and a guest has 512.
// So MADs cost credit, which time earns slowly and each MAD from the guest earns at once.
class GuestCredit {
 public:
  // The guest's driver registers GIDs before it posts buffers.
  void hold(Instant now) { held_until_ = now + std::chrono::seconds(1); }

  void guest_sent(std::optional<Kind> kind, Instant now) {
    held_until_ = {};
    credit_.give(now);
    if (kind && expects_answer(*kind) && answers_awaited_ < kAnswersAwaitedMax) ++answers_awaited_;
  }

  Instant earliest(Kind kind) const {
    Instant token = credit_.next_token();
    if (is_awaited_last_word(kind)) token = std::min(token, last_words_.next_token());
    return std::max(held_until_, token);
  }

  void spend(Kind kind, Instant now) {
    if (!is_awaited_last_word(kind) || !last_words_.take(now)) credit_.take(now);
    if ((kind == Kind::Rep || !expects_answer(kind)) && answers_awaited_ > 0) --answers_awaited_;
  }

 private:
  static constexpr uint32_t kAnswersAwaitedMax = 65'536;

  static bool expects_answer(Kind kind) {
    return is_request(kind) || kind == Kind::Rep || kind == Kind::Dreq || kind == Kind::Lap;
  }
  // An RTU, DREP or REJ can earn no credit, since nothing answers it. One that the guest asked for draws
  // on a faster allowance first, and on credit when that is used up.
  bool is_awaited_last_word(Kind kind) const { return !expects_answer(kind) && answers_awaited_ > 0; }

  Instant held_until_{};
  TokenBucket<256, 200> credit_;
  TokenBucket<128, 50'000> last_words_;
  uint32_t answers_awaited_ = 0;
};

}  // namespace madmux
