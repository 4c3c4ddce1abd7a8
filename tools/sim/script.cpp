#include "tools/sim/script.hpp"

#include <fmt/format.h>

#include <charconv>
#include <sstream>

#include "proto/cm.hpp"

namespace madmux::sim {
namespace {

constexpr std::array<std::string_view, 5> kFrameErrors{"ok", "invalid", "exists", "access", "notfound"};
constexpr size_t kRangeSizeMax = 1 << 20;
constexpr double kSecondsMax = 1e6;

[[noreturn]] void reject(std::string_view text, std::string_view wanted) {
  throw std::invalid_argument(fmt::format("'{}' is not {}", text, wanted));
}

Statement parse_statement(const std::string& place, const std::string& text) {
  Statement statement{place, {}};
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    statement.text += (statement.text.empty() ? "" : " ") + word;
    const size_t equals = word.find('=');
    if (equals == std::string::npos) {
      statement.words.push_back(word);
    } else {
      statement.options[word.substr(0, equals)] = word.substr(equals + 1);
    }
  }
  return statement;
}

Gid next_gid(Gid gid) {
  for (size_t i = gid.bytes.size(); i-- > 0 && ++gid.bytes[i] == 0;) continue;
  return gid;
}

}  // namespace

std::optional<std::string> Statement::take(const std::string& option) {
  auto node = options.extract(option);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

void Statement::expect_no_options() const {
  if (!options.empty()) reject(options.begin()->first, "an option of this statement; see madmux-sim(1)");
}

void Statement::expect_words(size_t least, size_t most, std::string_view usage) const {
  if (words.size() < least || words.size() > most)
    throw std::invalid_argument(fmt::format("write: {}", usage));
}

std::vector<Statement> parse_script(const std::string& name, const std::string& text) {
  std::vector<Statement> statements;
  std::istringstream lines(text);
  std::string line;
  for (size_t number = 1; std::getline(lines, line); ++number) {
    std::istringstream parts(line.substr(0, line.find('#')));
    for (std::string part; std::getline(parts, part, ';');) {
      Statement statement = parse_statement(fmt::format("{}:{}", name, number), part);
      if (!statement.text.empty()) statements.push_back(std::move(statement));
    }
  }
  return statements;
}

uint64_t parse_number(std::string_view text, uint64_t most) {
  const bool hex = text.starts_with("0x");
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin() + (hex ? 2 : 0), text.end(), value, hex ? 16 : 10);
  if (error != std::errc{} || end != text.end() || value > most)
    reject(text, fmt::format("a number from 0 to {}", most));
  return value;
}

Wait parse_seconds(const std::string& text) {
  double seconds = -1;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || !(seconds >= 0 && seconds <= kSecondsMax))
    reject(text, "a number of seconds");
  return std::chrono::duration_cast<Wait>(std::chrono::duration<double>(seconds));
}

Gid parse_gid(const std::string& text) {
  if (const auto gid = Gid::parse(text)) return *gid;
  reject(text, "an IPv4 or IPv6 address");
}

std::vector<Gid> parse_gid_range(const std::string& text) {
  const size_t dots = text.find("..");
  std::vector<Gid> gids{parse_gid(text.substr(0, dots))};
  const Gid last = dots == std::string::npos ? gids.front() : parse_gid(text.substr(dots + 2));
  while (gids.back() != last) {
    if (last < gids.back() || gids.size() == kRangeSizeMax)
      reject(text, fmt::format("a rising range of at most {} addresses", kRangeSizeMax));
    gids.push_back(next_gid(gids.back()));
  }
  return gids;
}

uint64_t parse_service(const std::string& text) {
  static const std::map<std::string, PortSpace> spaces{
      {"tcp", PortSpace::Tcp}, {"udp", PortSpace::Udp}, {"ib", PortSpace::Ib}, {"ipoib", PortSpace::Ipoib}};
  const size_t colon = text.find(':');
  if (colon == std::string::npos) return parse_number(text);
  const auto space = spaces.find(text.substr(0, colon));
  if (space == spaces.end()) reject(text, "a service: tcp:PORT, udp:PORT, ib:PORT, ipoib:PORT or a number");
  return ip_service_id(space->second,
                       static_cast<uint16_t>(parse_number(text.substr(colon + 1), UINT16_MAX)));
}

FrameError parse_frame_error(const std::string& text) {
  const auto* found = std::find(kFrameErrors.begin(), kFrameErrors.end(), text);
  if (found == kFrameErrors.end()) reject(text, "one of ok, invalid, exists, access, notfound");
  return static_cast<FrameError>(found - kFrameErrors.begin());
}

std::string_view name_of(FrameError error) {
  const auto index = static_cast<size_t>(error);
  return index < kFrameErrors.size() ? kFrameErrors[index] : "unknown";
}

}  // namespace madmux::sim
