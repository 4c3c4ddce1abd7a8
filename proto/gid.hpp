#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace madmux {

// A GID in wire order. On RoCE it is an IPv6 address, or an IPv4 address as ::ffff:a.b.c.d.
struct Gid {
  std::array<uint8_t, 16> bytes{};

  static std::optional<Gid> parse(std::string_view text);  // IPv6 or dotted IPv4
  static Gid from_bytes(const uint8_t* sixteen) {
    Gid gid;
    std::memcpy(gid.bytes.data(), sixteen, sizeof gid.bytes);
    return gid;
  }
  static Gid from_ipv4(const uint8_t* four);

  bool is_zero() const { return *this == Gid{}; }
  bool is_ipv4() const;
  bool is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  bool is_multicast() const;
  std::string to_string() const;     // ::ffff:192.0.2.1
  std::string to_ip_string() const;  // 192.0.2.1

  auto operator<=>(const Gid&) const = default;
};

struct GidPrefix {
  Gid base;
  unsigned length_bits = 128;  // of the whole GID, so an IPv4 /24 is 120

  static std::optional<GidPrefix> parse(std::string_view text);  // ADDRESS or ADDRESS/LENGTH
  bool contains(const Gid& gid) const;
  std::string to_string() const;

  bool operator==(const GidPrefix&) const = default;
};

bool any_contains(const std::vector<GidPrefix>& prefixes, const Gid& gid);

}  // namespace madmux
