#include "proto/gid.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

namespace madmux {
namespace {

constexpr std::array<uint8_t, 12> kIpv4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr unsigned kIpv4PrefixBits = 96;

std::string format_address(int family, const uint8_t* address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family, address, text.data(), text.size());
  return text.data();
}

}  // namespace

std::optional<Gid> Gid::parse(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(text);
  Gid gid;
  if (inet_pton(AF_INET6, terminated.c_str(), gid.bytes.data()) == 1) return gid;
  if (inet_pton(AF_INET, terminated.c_str(), gid.bytes.data()) == 1) return from_ipv4(gid.bytes.data());
  return std::nullopt;
}

Gid Gid::from_ipv4(const uint8_t* four) {
  Gid gid;
  std::copy_n(four, 4, std::copy(kIpv4Prefix.begin(), kIpv4Prefix.end(), gid.bytes.begin()));
  return gid;
}

bool Gid::is_ipv4() const { return std::equal(kIpv4Prefix.begin(), kIpv4Prefix.end(), bytes.begin()); }

bool Gid::is_multicast() const { return is_ipv4() ? (bytes[12] & 0xf0) == 0xe0 : bytes[0] == 0xff; }

std::string Gid::to_string() const {
  return is_ipv4() ? "::ffff:" + to_ip_string() : format_address(AF_INET6, bytes.data());
}

// inet_ntop() goes through sprintf(), which a listing of a million connections feels.
std::string Gid::to_ip_string() const {
  if (!is_ipv4()) return format_address(AF_INET6, bytes.data());
  std::string text = std::to_string(bytes[12]);
  for (size_t i = 13; i < bytes.size(); ++i) text.append(1, '.').append(std::to_string(bytes[i]));
  return text;
}

std::optional<GidPrefix> GidPrefix::parse(std::string_view text) {
  const size_t slash = text.find('/');
  const std::string_view address = text.substr(0, slash);
  const auto base = Gid::parse(address);
  if (!base) return std::nullopt;
  if (slash == std::string_view::npos) return GidPrefix{*base, 128};

  unsigned length = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + slash + 1, end, length);
  const unsigned implied = address.find(':') == std::string_view::npos ? kIpv4PrefixBits : 0;
  if (parsed.ec != std::errc{} || parsed.ptr != end || length > 128 - implied) return std::nullopt;
  return GidPrefix{*base, length + implied};
}

bool GidPrefix::contains(const Gid& gid) const {
  const unsigned whole = length_bits / 8;
  const unsigned rest = length_bits % 8;
  if (!std::equal(base.bytes.begin(), base.bytes.begin() + whole, gid.bytes.begin())) return false;
  return rest == 0 || (base.bytes[whole] ^ gid.bytes[whole]) >> (8 - rest) == 0;
}

std::string GidPrefix::to_string() const {
  if (base.is_ipv4() && length_bits >= kIpv4PrefixBits) {
    return base.to_ip_string() + "/" + std::to_string(length_bits - kIpv4PrefixBits);
  }
  return base.to_string() + "/" + std::to_string(length_bits);
}

bool any_contains(const std::vector<GidPrefix>& prefixes, const Gid& gid) {
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](const GidPrefix& prefix) { return prefix.contains(gid); });
}

}  // namespace madmux
