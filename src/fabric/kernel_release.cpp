#include "src/fabric/kernel_release.hpp"

#include <sys/utsname.h>

#include <cstring>

#include "src/base/netlink.hpp"

namespace madmux {
namespace {

// The global and the persistent kind, among a device's capabilities. Debian 12's headers are older.
constexpr uint64_t kFlushCapabilities = uint64_t{3} << 38;

}  // namespace

std::string running_kernel_release() {
  utsname names{};
  ::uname(&names);
  return names.release;
}

uint8_t roce_packet_lifetime(const std::string& release) {
  return ::strverscmp(release.c_str(), "6.2") < 0 ? 18 : 16;
}

Result<bool> device_can_flush(const std::string& device) {
  const auto devices = dump_rdma_devices();
  if (!devices)
    return fail("cannot ask for the capabilities of {}: {}; that needs AF_NETLINK and a free descriptor",
                device, errno_text());
  const auto found = std::ranges::find(*devices, device, &RdmaDevice::name);
  return found != devices->end() && (found->capabilities & kFlushCapabilities) != 0;
}

}  // namespace madmux
