#pragma once

// The names under which systemd keeps clients' sockets. It passes them all in one environment variable, which
// exec() refuses above 128 KiB, so they are short.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace madmux {

// Of all names together, with a separator each. The rest is for the sockets of socket units.
constexpr size_t kStoredNameBytesMax = size_t{124} * 1024;

// Of the descriptors that keep the daemon's IDs in the kernel's CM.
constexpr std::string_view kKernelCmFdPrefix = "kernel-cm-", kReceiptsFdName = "kernel-cm-receipts";
inline std::string kernel_channel_fd_name(uint64_t number) {
  return std::string(kKernelCmFdPrefix) + std::to_string(number);
}

constexpr std::string_view kGroupsFdPrefix = "groups-";  // of those that keep its multicast groups

// "+" and the ID in base 62.
std::string client_fd_name(uint64_t client);
// The client of a name as madmux 0.1.0 made them: "client-" and the ID in decimal.
std::optional<uint64_t> client_of_long_fd_name(std::string_view name);
bool is_client_fd_name(std::string_view name);  // in either form

}  // namespace madmux
