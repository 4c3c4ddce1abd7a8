#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>

// Each target defines this, for libFuzzer or for replay.cpp to call.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace madmux::fuzz {

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::printf("broken: %s\n", promise);
  std::fflush(stdout);
  std::abort();
}

// The fuzzer's bytes as a stream of choices. Past their end come zeros.
class Input {
 public:
  Input(const uint8_t* data, size_t size) : rest_(data, size) {}

  bool has_more() const { return !rest_.empty(); }
  std::span<const uint8_t> take(size_t count) {
    const auto taken = rest_.first(std::min(count, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  uint8_t byte() { return has_more() ? take(1)[0] : 0; }
  unsigned below(unsigned bound) { return byte() % bound; }

  // Changes a few runs of bytes. Starting from a well-formed message gets past the first checks.
  void damage(std::span<uint8_t> message) {
    for (unsigned runs = below(8); runs > 0; --runs) {
      const unsigned place = byte(), shape = byte();
      const auto target = message.subspan((place | (shape & 1) << 8) % message.size());
      const auto run = take(std::min<size_t>(1 + (shape >> 1) % 32, target.size()));
      std::copy(run.begin(), run.end(), target.begin());
    }
  }

 private:
  std::span<const uint8_t> rest_;
};

}  // namespace madmux::fuzz
