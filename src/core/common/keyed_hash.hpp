#pragma once

#include <sodium/crypto_shorthash_siphash24.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "proto/gid.hpp"

namespace madmux {

// SipHash-2-4. Clients choose the keys of most tables, so the hash depends on a secret.
class KeyedHash {
 public:
  explicit KeyedHash(uint64_t secret = 0) : key_{secret, 0} {}

  uint64_t operator()(uint64_t a, uint64_t b = 0) const { return hash(std::array{a, b}); }
  uint64_t operator()(const Gid& gid, uint64_t more = 0) const {
    std::array<uint64_t, 3> words{0, 0, more};
    std::memcpy(words.data(), gid.bytes.data(), gid.bytes.size());
    return hash(words);
  }

 private:
  // This function has no state, so it needs no sodium_init(), which would read the system's randomness.
  template <size_t Count>
  uint64_t hash(const std::array<uint64_t, Count>& words) const {
    uint64_t result = 0;
    static_assert(sizeof result == crypto_shorthash_siphash24_BYTES);
    static_assert(sizeof key_ == crypto_shorthash_siphash24_KEYBYTES);
    crypto_shorthash_siphash24(reinterpret_cast<unsigned char*>(&result),
                               reinterpret_cast<const unsigned char*>(words.data()), sizeof words,
                               reinterpret_cast<const unsigned char*>(key_.data()));
    return result;
  }

  std::array<uint64_t, 2> key_;
};

}  // namespace madmux
