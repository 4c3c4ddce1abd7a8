#pragma once

// What the host's routing tables say beyond its addresses.

#include <functional>
#include <optional>

#include "proto/gid.hpp"

struct nl_sock;

namespace madmux {

struct HostRoute {
  GidPrefix destination{};
  uint32_t netdev = 0;
  std::optional<Gid> source{};  // that an operator or a program has named for it
};

// Keeps none of them, since a router's tables are large. Returns 0 or libnl's error.
int for_each_route(nl_sock* socket, const std::function<void(const HostRoute&)>& visit);

}  // namespace madmux
