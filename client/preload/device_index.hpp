#pragma once

#include <cstdint>

namespace madmux::preload {

// The kernel's index of an RDMA device, by which newer librdmacm tells apart devices with one GUID. If
// netlink does not give it, the value that makes librdmacm go by the GUID alone. Calls must not overlap.
uint32_t device_index(const char* name);

}  // namespace madmux::preload
