#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace madmux {

using ByteView = std::span<const uint8_t>;

template <typename Value>
ByteView bytes_of(const Value& value) {
  static_assert(!std::is_pointer_v<Value>);
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

// What is missing reads as zero, and what follows is passed over.
template <typename Value>
Value value_of(ByteView bytes) {
  Value value;
  std::memset(static_cast<void*>(&value), 0, sizeof value);
  std::copy_n(bytes.data(), std::min(bytes.size(), sizeof value), reinterpret_cast<uint8_t*>(&value));
  return value;
}

}  // namespace madmux
