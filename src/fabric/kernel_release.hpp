#pragma once

// What the RDMA CM does differently from one release of Linux to another. Programs get what the running
// kernel's would give them.

#include <cstdint>
#include <string>

#include "src/base/result.hpp"

namespace madmux {

std::string running_kernel_release();  // as `uname -r` prints it

uint8_t roce_packet_lifetime(const std::string& release);
// Whether the device can flush remote memory, which no device can in Linux 6.1.
Result<bool> device_can_flush(const std::string& device);

}  // namespace madmux
