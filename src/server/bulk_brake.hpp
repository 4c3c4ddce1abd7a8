#pragma once

#include "src/core/common/token_bucket.hpp"

namespace madmux {

// QEMU writes a request and waits for the reply. A client that keeps its socket full instead would take a
// processor and fill the port's queue, and every VM would wait behind it. So while a client that waits is at
// work, one that does not is read at a fixed rate. It loses nothing, and alone it runs at full speed.
class BulkBrake {
 public:
  struct Client {
    Instant last_bulk{};
    TokenBucket<128, 2000> reads{};
  };

  // Notes one read from a client, and returns when the next may follow.
  Instant note_read(Client& client, bool was_full, Instant now) {
    if (!was_full) {
      if (now - client.last_bulk > kMemory) last_modest_ = now;
      return now;
    }
    client.last_bulk = now;
    if (now - last_modest_ > kMemory) return now;
    client.reads.take(now);
    return std::max(now, client.reads.next_token());
  }

 private:
  static constexpr Duration kMemory = std::chrono::milliseconds(100);

  Instant last_modest_{};
};

}  // namespace madmux
