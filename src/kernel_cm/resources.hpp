#pragma once

// The kernel's CM IDs and QPs, as `rdma resource show` lists them.

#include <optional>
#include <string>

#include "src/core/programs/endpoint.hpp"

struct nlattr;

namespace madmux::kernel {

// A module, or a thread. Neither if the thread has ended, or is in a pid namespace that we cannot see.
struct ResourceCreator {
  std::string module{};
  pid_t thread = 0;

  auto operator<=>(const ResourceCreator&) const = default;
};

// The kernel lists an ID only once it has a device. A wildcard listener has an entry on each device.
struct CmIdResource {
  // The numbers of enum rdma_cm_state, which no installed header has.
  enum class State : uint8_t { Connect = 5, Disconnect = 6, AddressBound = 7, Listen = 8, DeviceRemoval = 9 };

  uint32_t number = 0, port = 0;  // the port is 0 for a wildcard listener
  State state{};
  uint16_t port_space = 0;
  cm::Address local{}, remote{};
  uint32_t qp_number = 0;  // as the program gave it; the kernel does not check that
  ResourceCreator creator{};

  static std::optional<CmIdResource> parse(const nlattr* entry);
};

struct QpResource {
  uint32_t number = 0, remote_number = 0;
  uint8_t state = 0;  // an ibv_qp_state
  ResourceCreator creator{};

  static std::optional<QpResource> parse(const nlattr* entry);
};

}  // namespace madmux::kernel
