#include "tools/ctl/output.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "src/base/text.hpp"

namespace madmux::ctl {

void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void print_line(std::string_view text) { print(printable(text) + '\n'); }

void warn(std::string_view message) {
  std::fflush(stdout);
  std::fputs(("madmuxctl: " + printable(message) + '\n').c_str(), stderr);
}

void JsonArray::add(std::string_view object) {
  print(empty_ ? "[\n" : ",\n");
  print(object);
  empty_ = false;
}

void JsonArray::close() const { print(empty_ ? "[]\n" : "\n]\n"); }

std::string duration_text(double seconds) {
  const auto tenths = static_cast<uint64_t>(std::max(seconds, 0.0) * 10);
  const uint64_t whole = tenths / 10;
  if (whole < 60) return fmt::format(FMT_COMPILE("{}.{}s"), whole, tenths % 10);
  if (whole < 3600) return fmt::format(FMT_COMPILE("{}m{:02}s"), whole / 60, whole % 60);
  if (whole < 86400) return fmt::format(FMT_COMPILE("{}h{:02}m"), whole / 3600, whole / 60 % 60);
  return fmt::format(FMT_COMPILE("{}d{:02}h"), whole / 86400, whole / 3600 % 24);
}

std::string address_text(std::string gid) {
  constexpr std::string_view kMapped = "::ffff:";
  if (gid.starts_with(kMapped) && gid.find('.') != std::string::npos) gid.erase(0, kMapped.size());
  return gid;
}

std::string counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || (c != 0 && std::strchr("/._-:@", c));
  };
  if (!text.empty() && std::all_of(text.begin(), text.end(), is_plain)) return std::string(text);
  std::string quoted = "'";
  for (const char character : text) quoted += character == '\'' ? "'\\''" : std::string(1, character);
  return quoted + "'";
}

}  // namespace madmux::ctl
