#include "src/config/values.hpp"

#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <numeric>

namespace madmux {
namespace {

constexpr size_t kWordBytesMax = 64;

// So that "allDevices" and "all-devices" are both no distance from "all_devices".
std::string letters_of(std::string_view word) {
  std::string letters;
  for (const unsigned char letter : word.substr(0, kWordBytesMax)) {
    if (std::isalnum(letter)) letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

// Without capitals, and without the punctuation that other files put around a name, as in "%kvm" or "kvm.".
std::string plain_name(std::string_view name) {
  constexpr std::string_view kPunctuation = "%@:.,;";
  name.remove_prefix(std::min(name.find_first_not_of(kPunctuation), name.size()));
  std::string plain(name.substr(0, name.find_last_not_of(kPunctuation) + 1));
  std::ranges::transform(plain, plain.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return plain;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != to[i - 1])});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

Result<PortName> parse_port(const std::string& text, unsigned default_number) {
  const size_t colon = text.find(':');
  const std::string device = text.substr(0, colon);
  const auto number =
      colon == std::string::npos ? default_number : parse_number(text.substr(colon + 1), 10, 255);
  if (!number || device.empty() || device.find('/') != std::string::npos)
    return fail("expected DEVICE or DEVICE:PORT, such as rxe0 or mlx5_0:2");
  return PortName{device, static_cast<unsigned>(*number)};
}

Result<mode_t> parse_mode(const std::string& text) {
  const auto mode = parse_number(text, 8, 0777);
  if (!mode) return fail("expected octal permissions, such as 0660");
  return static_cast<mode_t>(*mode);
}

Result<GidPrefix> parse_prefix(const std::string& text) {
  const auto prefix = GidPrefix::parse(text);
  if (!prefix) return fail("expected a prefix, such as 192.0.2.0/24 or fe80::/64");
  return *prefix;
}

Result<uid_t> find_user(const std::string& text) {
  if (const passwd* entry = ::getpwnam(text.c_str())) return entry->pw_uid;
  if (const auto number = parse_number(text, 10, UINT32_MAX - 1)) return static_cast<uid_t>(*number);
  if (const std::string name = plain_name(text); ::getpwnam(name.c_str()))
    return fail("no such user; did you mean \"{}\"?", name);
  return fail("no such user; see 'getent passwd'");
}

Result<gid_t> find_group(const std::string& text) {
  if (const group* entry = ::getgrnam(text.c_str())) return entry->gr_gid;
  if (const auto number = parse_number(text, 10, UINT32_MAX - 1)) return static_cast<gid_t>(*number);
  if (const std::string name = plain_name(text); ::getgrnam(name.c_str()))
    return fail("no such group; did you mean \"{}\"?", name);
  return fail("no such group; see 'getent group'");
}

std::optional<std::string_view> likely_meant(std::string_view word,
                                             std::span<const std::string_view> candidates) {
  const std::string typed = letters_of(word);
  std::optional<std::string_view> best;
  size_t best_distance = SIZE_MAX;
  for (const std::string_view candidate : candidates) {
    const std::string known = letters_of(candidate);
    const size_t distance = edit_distance(typed, known);
    const bool overlaps = typed.size() >= 4 &&
                          (known.find(typed) != std::string::npos || typed.find(known) != std::string::npos);
    if ((overlaps || distance <= (typed.size() > 4 ? 2U : 1U)) && distance < best_distance) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

}  // namespace madmux
