#pragma once

#include <algorithm>
#include <optional>

#include "proto/cm.hpp"
#include "proto/describe.hpp"
#include "src/base/numbers.hpp"
#include "src/core/common/ports.hpp"

namespace madmux {

// One service ID, or one IP port in any port space.
struct ServiceChoice {
  uint64_t value = 0;
  bool any_space = false;

  // "7471", "tcp:7471" or "0x1061d2f".
  static std::optional<ServiceChoice> parse(std::string_view text) {
    if (const auto id = text.starts_with("0x") ? parse_number(text.substr(2), 16) : std::nullopt)
      return ServiceChoice{*id};
    const size_t colon = text.find(':');
    const auto port = parse_number(text.substr(colon + 1), 10, UINT16_MAX);
    if (!port) return std::nullopt;
    if (colon == std::string_view::npos) return ServiceChoice{*port, true};
    for (const PortSpace space : {PortSpace::Tcp, PortSpace::Udp, PortSpace::Ib, PortSpace::Ipoib}) {
      const uint64_t id = ip_service_id(space, static_cast<uint16_t>(*port));
      if (describe_service(id).starts_with(text.substr(0, colon + 1))) return ServiceChoice{id};
    }
    return std::nullopt;
  }
  bool covers(uint64_t id) const {
    return any_space ? port_space_of(id) && (id & 0xffff) == value : id == value;
  }
};

// What is empty or unset lets everything through.
struct Filter {
  std::string port{};  // DEVICE or DEVICE-PORT
  std::optional<GidPrefix> gid{};
  std::string state{};
  std::optional<ServiceChoice> service{};
  std::optional<std::vector<ClientId>> clients{};

  bool admits_port(const PortInfo& info) const {
    return port.empty() || port == info.device || port == info.name();
  }
  bool admits_gid(const Gid& one) const { return !gid || gid->contains(one); }
  bool admits_either(const Gid& one, const Gid& other) const { return admits_gid(one) || admits_gid(other); }
  bool admits_state(std::string_view name) const { return state.empty() || state == name; }
  bool admits_service(uint64_t id) const { return !service || service->covers(id); }
  bool admits_client(ClientId client) const { return !clients || std::ranges::count(*clients, client) > 0; }
};

}  // namespace madmux
