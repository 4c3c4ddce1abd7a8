#include "client/preload/device_index.hpp"

#include <chrono>

#include "src/base/netlink.hpp"

namespace madmux::preload {

// The list is kept for a moment only, since a device that is made anew gets another index.
uint32_t device_index(const char* name) {
  using std::chrono::steady_clock;
  using Devices = std::vector<RdmaDevice>;
  static Devices& devices = *new Devices;  // never freed: the program's threads may ask while it exits
  static steady_clock::time_point expiry;
  if (steady_clock::now() >= expiry) {
    devices = dump_rdma_devices().value_or(Devices{});
    expiry = steady_clock::now() + std::chrono::milliseconds(100);
  }
  const auto found = std::ranges::find(devices, std::string_view(name), &RdmaDevice::name);
  return found == devices.end() ? UINT32_MAX : found->index;
}

}  // namespace madmux::preload
