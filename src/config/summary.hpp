#pragma once

#include "src/config/settings.hpp"

namespace madmux {

// The price of serving a device.
constexpr const char* kKernelCmLoss =
    "NFS over RDMA, NVMe-oF, iSER, SRP and librdmacm programs without madmux-run will not work";

// The settings as the daemon has understood them, defaults included, in indented lines for people.
std::string summarize(const Settings& settings);

}  // namespace madmux
