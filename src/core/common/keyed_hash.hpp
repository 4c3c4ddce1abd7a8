#pragma once

#include <cstring>

#include "proto/gid.hpp"

namespace madmux {

// Clients choose the keys of most tables, so the hash depends on a secret.
class KeyedHash {
 public:
  explicit KeyedHash(uint64_t secret = 0)
      : first_(fold(secret ^ kOdd, kOtherOdd)), second_(fold(secret ^ kOtherOdd, kOdd)) {}

  uint64_t operator()(uint64_t a, uint64_t b = 0) const {
    return fold(fold(a ^ first_, b ^ second_) ^ first_, kOdd);
  }
  uint64_t operator()(const Gid& gid, uint64_t more = 0) const {
    std::array<uint64_t, 2> halves{};
    std::memcpy(halves.data(), gid.bytes.data(), sizeof halves);
    return (*this)((*this)(halves[0], halves[1]), more);
  }

 private:
  static constexpr uint64_t kOdd = 0x9e3779b97f4a7c15, kOtherOdd = 0xd6e8feb86659fd93;

  static uint64_t fold(uint64_t a, uint64_t b) {
#ifdef __SIZEOF_INT128__
    const __uint128_t product = static_cast<__uint128_t>(a) * b;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
#else
    const uint64_t a_low = a & UINT32_MAX, a_high = a >> 32, b_low = b & UINT32_MAX, b_high = b >> 32;
    const uint64_t first = a_high * b_low + (a_low * b_low >> 32),
                   second = a_low * b_high + (first & UINT32_MAX);
    return a * b ^ (a_high * b_high + (first >> 32) + (second >> 32));
#endif
  }

  uint64_t first_, second_;
};

}  // namespace madmux
