#include "src/base/text.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>

#include "src/base/unique_fd.hpp"

namespace madmux {
namespace {

// The status of a process in the most groups that Linux allows has 720 kB.
constexpr size_t kSmallFileBytesMax = 1 << 20;

// The length of the harmless character at the start of `text`, or 0.
size_t harmless_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc2 || lead > 0xf4 || text.size() < length) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  constexpr std::array<char32_t, 5> kSmallest{0, 0, 0xa0, 0x800, 0x10000};
  const auto within = [code](char32_t low, char32_t high) { return code >= low && code <= high; };
  const bool harmful = within(0xd800, 0xdfff) || within(0x2028, 0x202e) || within(0x2066, 0x2069);
  return within(kSmallest[length], 0x10ffff) && !harmful ? length : 0;
}

bool is_plain(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
}

}  // namespace

std::string printable(std::string_view text) {
  if (is_plain(text)) return std::string(text);
  std::string result;
  while (!text.empty()) {
    const size_t length = harmless_length(text);
    if (length == 0) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    result += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return result;
}

std::optional<std::string> read_small_file(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  for (std::array<char, 4096> block; text.size() < kSmallFileBytesMax;) {
    const ssize_t length = ::read(file.get(), block.data(), block.size());
    if (length < 0) return std::nullopt;
    if (length == 0) break;
    text.append(block.data(), length);
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool replace_file(const std::string& path, std::string_view text) {
  const std::string fresh = path + ".new";
  std::ofstream file(fresh, std::ios::trunc);
  file << text;
  file.close();
  return file && std::rename(fresh.c_str(), path.c_str()) == 0;
}

}  // namespace madmux
