#pragma once

// The values that both flags and the config file take. An error says what is expected, not where.

#include <span>

#include "src/base/numbers.hpp"
#include "src/base/result.hpp"
#include "src/config/settings.hpp"

namespace madmux {

constexpr unsigned kReturnTimeoutSecondsMax = 86'400;

Result<PortName> parse_port(const std::string& text, unsigned default_number);  // DEVICE or DEVICE:PORT
Result<mode_t> parse_mode(const std::string& text);
Result<GidPrefix> parse_prefix(const std::string& text);
// By name or by number.
Result<uid_t> find_user(const std::string& text);
Result<gid_t> find_group(const std::string& text);

// The candidate that `word` is a likely slip for, if any.
std::optional<std::string_view> likely_meant(std::string_view word,
                                             std::span<const std::string_view> candidates);

}  // namespace madmux
