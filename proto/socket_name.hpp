#pragma once

// The abstract names of an RDMA socket's two ends. The owner's end is named after its addresses and limits,
// and the proxy's, at last, after the reason why it ended. So the kernel answers both questions for any
// holder, even when the proxy is busy or gone. The names are in hex, because they show in /proc/net/unix.

#include <arpa/inet.h>
#include <madmux/socket.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "proto/bytes.hpp"

namespace madmux::proxy {

// In network order. Random bytes follow, to make the name unique.
struct [[gnu::packed]] InfoName {
  static constexpr std::string_view kPrefix{"\0madmux:", 8};
  static constexpr uint8_t kIwarp = 1, kListener = 2;

  std::array<uint8_t, 16> local, peer;  // IPv4 is mapped
  uint16_t local_port, peer_port;
  uint32_t message_bytes;
  uint16_t receives, region_mib;
  uint8_t initiator_depth, responder_resources, flags;
};

struct [[gnu::packed]] EndName {
  static constexpr std::string_view kPrefix{"\0madmux-end:", 12};

  uint8_t error;  // an errno value, or 0 after a disconnect
};

// The name of the proxy's thread for a socket, as QP:INODE in hex. It leads madmuxctl from a connection to
// the owner's end. A listener or a request has QP 0.
struct ThreadName {
  uint32_t qp_number = 0, inode = 0;

  std::array<char, 16> text() const {
    std::array<char, 16> name{};
    std::snprintf(name.data(), name.size(), "%x:%x", qp_number & 0xffffff, inode);
    return name;
  }
  static std::optional<ThreadName> parse(const std::string& text) {
    ThreadName name;
    if (std::sscanf(text.c_str(), "%6x:%8x", &name.qp_number, &name.inode) != 2) return {};
    return name;
  }
};

template <typename Name>
std::optional<Name> parse_name(std::string_view path) {
  std::array<uint8_t, sizeof(Name)> bytes{};
  if (!path.starts_with(Name::kPrefix) || path.size() < Name::kPrefix.size() + 2 * bytes.size()) return {};
  const char* digits = path.data() + Name::kPrefix.size();
  for (uint8_t& byte : bytes) {
    if (std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) return {};
    digits += 2;
  }
  return value_of<Name>(bytes);
}

inline std::array<uint8_t, 16> mapped_address(const madmux_socket_address& address) {
  if (address.any.sa_family != AF_INET)
    return value_of<std::array<uint8_t, 16>>(bytes_of(address.v6.sin6_addr));
  std::array<uint8_t, 16> mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  std::memcpy(&mapped[12], &address.v4.sin_addr, 4);
  return mapped;
}

inline madmux_socket_address unmapped_address(const std::array<uint8_t, 16>& mapped, uint16_t port) {
  auto address = value_of<madmux_socket_address>({});
  const auto full = value_of<in6_addr>(mapped);
  if (IN6_IS_ADDR_V4MAPPED(&full)) {
    address.v4 = {AF_INET, port, value_of<in_addr>(ByteView(mapped).subspan(12)), {}};
  } else {
    address.v6 = {AF_INET6, port, 0, full, 0};
  }
  return address;
}

inline InfoName name_of(const madmux_socket_info& info) {
  return {
      mapped_address(info.local),
      mapped_address(info.peer),
      info.local.v4.sin_port,
      info.peer.v4.sin_port,
      htonl(info.message_bytes),
      htons(info.receives),
      htons(info.region_mib),
      info.initiator_depth,
      info.responder_resources,
      static_cast<uint8_t>((info.iwarp ? InfoName::kIwarp : 0) | (info.listener ? InfoName::kListener : 0))};
}

inline madmux_socket_info info_of(const InfoName& name) {
  auto info = value_of<madmux_socket_info>({});
  info.listener = (name.flags & InfoName::kListener) != 0;
  info.iwarp = (name.flags & InfoName::kIwarp) != 0;
  info.local = unmapped_address(name.local, name.local_port);
  if (!info.listener) info.peer = unmapped_address(name.peer, name.peer_port);
  info.message_bytes = ntohl(name.message_bytes);
  info.receives = ntohs(name.receives);
  info.region_mib = ntohs(name.region_mib);
  info.initiator_depth = name.initiator_depth;
  info.responder_resources = name.responder_resources;
  return info;
}

}  // namespace madmux::proxy
