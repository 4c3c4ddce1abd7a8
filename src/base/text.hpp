#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace madmux {

// Writes control characters, direction overrides and bytes that are not UTF-8 as \xNN, so that the result
// is valid UTF-8 on one line that no terminal acts on.
std::string printable(std::string_view text);

// Up to 1 MiB of a /proc or /sys file, without its last newline.
std::optional<std::string> read_small_file(const std::string& path);

// By a rename, so that a crash leaves the old text or the new, whole. On failure errno says why.
bool replace_file(const std::string& path, std::string_view text);

}  // namespace madmux
