#include "tools/sim/statement.hpp"

#include <fmt/format.h>

#include <charconv>

#include "src/base/numbers.hpp"
#include "tools/sim/capture.hpp"

namespace madmux::sim {
namespace {

constexpr std::array<std::string_view, 5> kFrameErrors{"ok", "invalid", "exists", "access", "notfound"};
constexpr size_t kCountMax = 1 << 20;

// A number from 0 to `most`, in the unit or one of its parts.
double parse_quantity(const Word& word, double most, std::string_view wanted,
                      std::initializer_list<std::pair<std::string_view, double>> units) {
  double number = -1;
  const char* end = word.text.data() + word.text.size();
  const std::string_view unit(std::from_chars(word.text.data(), end, number).ptr, end);
  for (const auto& [name, parts] : units) {
    if (unit == name && number >= 0 && number / parts <= most) return number / parts;
  }
  reject(word, wanted);
}

}  // namespace

Word Word::part(size_t start, size_t size) const {
  return {text.substr(start, size), place, name_place, unknown};
}

std::pair<Word, Word> Word::ends() const {
  const size_t dots = text.find("..");
  return {part(0, dots), part(dots == std::string::npos ? 0 : dots + 2)};
}

std::optional<Word> Statement::take(const std::string& option) {
  auto node = options.extract(option);
  return node ? std::optional(std::move(node.mapped())) : std::nullopt;
}

Statement Statement::split_off(std::initializer_list<const char*> names) {
  Statement part{place};
  for (const char* name : names) part.options.insert(options.extract(name));
  return part;
}

void Statement::expect_no_options() const {
  if (options.empty()) return;
  const auto& [name, value] = *options.begin();
  if (name.empty()) throw Mistake(value.name_place, "write NAME=VALUE without spaces");
  reject({name, value.name_place}, "an option of this statement; see madmux-sim(1)");
}

void Statement::expect_words(size_t least, size_t most, std::string_view usage) const {
  if (words.size() < least || words.size() > most)
    throw Mistake(words.size() > most ? words[most].place : place, fmt::format("write: {}", usage));
}

void reject(const Word& word, std::string_view wanted) {
  throw Mistake(word.place, fmt::format("'{:.100}' is not {}", word.text, wanted));
}

uint64_t parse_number(const Word& word, uint64_t most) {
  const std::string_view text = word.text;
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  if (const auto value = madmux::parse_number(text.substr(hex ? 2 : 0), hex ? 16 : 10, most)) return *value;
  reject(word, fmt::format("a number from 0 to {}", most));
}

size_t parse_count(const Word& word) {
  const size_t count = parse_number(word, kCountMax);
  if (count == 0) throw Mistake(word.place, "count must be at least 1");
  return count;
}

double parse_chance(const Word& word) {
  return parse_quantity(word, 1, "a chance from 0 to 1, or from 0% to 100%", {{"", 1}, {"%", 100}});
}

Wait parse_seconds(const Word& word) {
  const double seconds = parse_quantity(word, 1e6, "a number of seconds, such as 0.5 or 500ms",
                                        {{"", 1}, {"s", 1}, {"ms", 1000}});
  return std::chrono::duration_cast<Wait>(std::chrono::duration<double>(seconds));
}

TimeRange parse_time_range(const Word& word) {
  const auto [first, last] = word.ends();
  const TimeRange range{parse_seconds(first), parse_seconds(last)};
  if (range.least > range.most && !word.unknown) reject(word, "a rising range of times");
  return range;
}

Gid parse_gid(const Word& word) {
  if (const auto gid = Gid::parse(word.text)) return *gid;
  reject(word, "an IPv4 or IPv6 address");
}

Gid GidRange::at(size_t index) const {
  Gid gid = first;
  for (size_t i = gid.bytes.size(); i-- > 0; index >>= 8)
    gid.bytes[i] = static_cast<uint8_t>(index += gid.bytes[i]);
  return gid;
}

GidRange parse_gid_range(const Word& word) {
  const auto [first_word, last_word] = word.ends();
  const Gid first = parse_gid(first_word), last = parse_gid(last_word);
  if (word.unknown) return {first, 1};
  uint32_t distance = 0;  // in the last four bytes, which is all that a range can have
  for (size_t i = 12; i < first.bytes.size(); ++i)
    distance = (distance << 8) + last.bytes[i] - first.bytes[i];
  const GidRange range{first, size_t{distance} + 1};
  if (last < first || range.count > kCountMax || range.at(distance) != last)
    reject(word, fmt::format("a rising range of at most {} addresses", kCountMax));
  return range;
}

std::vector<uint8_t> parse_bytes(const Word& word) {
  if (auto bytes = parse_hex(word.text)) return *bytes;
  reject(word, "bytes in hex");
}

uint64_t parse_service(const Word& word) {
  static const std::map<std::string, PortSpace> spaces{
      {"tcp", PortSpace::Tcp}, {"udp", PortSpace::Udp}, {"ib", PortSpace::Ib}, {"ipoib", PortSpace::Ipoib}};
  const size_t colon = word.text.find(':');
  if (colon == std::string::npos) return parse_number(word);
  const auto space = spaces.find(word.text.substr(0, colon));
  if (space == spaces.end()) reject(word, "a service: tcp:PORT, udp:PORT, ib:PORT, ipoib:PORT or a number");
  return ip_service_id(space->second, static_cast<uint16_t>(parse_number(word.part(colon + 1), UINT16_MAX)));
}

Kind parse_kind(const Word& word) {
  if (const auto kind = kind_named(word.text)) return *kind;
  reject(word, "one of REQ, MRA, REJ, REP, RTU, DREQ, DREP, SIDR_REQ, SIDR_REP, LAP, APR");
}

std::vector<Word> parse_list(const Word& word) {
  std::vector<Word> items;
  for (size_t start = 0; start <= word.text.size();) {
    const size_t end = std::min(word.text.find(',', start), word.text.size());
    items.push_back(word.part(start, end - start));
    start = end + 1;
  }
  return items;
}

FrameError parse_frame_error(const Word& word) {
  const auto* found = std::find(kFrameErrors.begin(), kFrameErrors.end(), word.text);
  if (found == kFrameErrors.end()) reject(word, "one of ok, invalid, exists, access, notfound");
  return static_cast<FrameError>(found - kFrameErrors.begin());
}

std::string_view name_of(FrameError error) {
  const auto index = static_cast<size_t>(error);
  return index < kFrameErrors.size() ? kFrameErrors[index] : "unknown";
}

}  // namespace madmux::sim
