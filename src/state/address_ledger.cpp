#include "src/state/address_ledger.hpp"

#include <fmt/format.h>

#include <sstream>

namespace madmux {
namespace {

constexpr std::string_view kFirstHeading = "madmux-addresses 1";
constexpr std::string_view kHeadingBeforeBoot = "madmux-addresses 2 ";

// Empty if the daemon could not read it.
bool is_boot_id(const std::string& text) {
  constexpr size_t kUuidLength = 36;
  return text.empty() ||
         (text.size() == kUuidLength && text.find_first_not_of("0123456789abcdef-") == std::string::npos);
}

std::optional<LedgerLine> parse_line(const std::string& text, bool has_index) {
  std::istringstream words(text);
  std::string address, rest;
  LedgerLine line;
  words >> address >> line.netdev;
  if (has_index) words >> line.netdev_index;
  const auto gid = Gid::parse(address);
  if (!gid || !words || words >> rest) return std::nullopt;
  line.gid = *gid;
  return line;
}

}  // namespace

std::string format_ledger(const std::vector<LedgerLine>& lines, const std::string& boot) {
  std::string text = fmt::format("{}{}\n", kHeadingBeforeBoot, boot);
  for (const LedgerLine& line : lines)
    text += fmt::format("{} {} {}\n", line.gid.to_string(), line.netdev, line.netdev_index);
  return text;
}

std::optional<std::vector<LedgerLine>> parse_ledger(const std::string& text, const std::string& boot) {
  std::istringstream input(text);
  std::string heading;
  std::getline(input, heading);
  const bool is_second = heading.starts_with(kHeadingBeforeBoot);
  const std::string written_in = is_second ? heading.substr(kHeadingBeforeBoot.size()) : "";
  if (is_second ? !is_boot_id(written_in) : heading != kFirstHeading) return std::nullopt;

  std::vector<LedgerLine> lines;
  for (std::string next; std::getline(input, next);) {
    const auto line = parse_line(next, is_second);
    if (!line) return std::nullopt;
    lines.push_back(*line);
  }
  if (!written_in.empty() && !boot.empty() && written_in != boot) lines.clear();
  return lines;
}

}  // namespace madmux
