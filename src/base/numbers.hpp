#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

namespace madmux {

// The whole of `text`, which has no sign, space or prefix.
inline std::optional<uint64_t> parse_number(std::string_view text, int base = 10, uint64_t max = UINT64_MAX) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc{} && end == text.end() && value <= max ? std::optional(value) : std::nullopt;
}

// 0 if there is none.
template <typename Number>
Number leading_number(std::string_view text) {
  Number number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

}  // namespace madmux
