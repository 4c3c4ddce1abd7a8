#pragma once

// Netlink without libnl, and all in this header, because libmadmux and the preload use it too.

#include <linux/rtnetlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>

#include <cerrno>
#include <optional>
#include <string>
#include <vector>

#include "proto/bytes.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// Its value, which is empty if there is none.
inline ByteView find_attribute(ByteView attributes, uint16_t wanted) {
  for (ByteView rest = attributes;;) {
    const auto found = value_of<rtattr>(rest);
    if (found.rta_len < sizeof found || RTA_ALIGN(found.rta_len) > rest.size()) return {};
    if (found.rta_type == wanted) return rest.first(found.rta_len).subspan(sizeof found);
    rest = rest.subspan(RTA_ALIGN(found.rta_len));
  }
}

struct RdmaDevice {
  std::string name;
  uint32_t index = 0;  // a device that is made anew gets another
  uint64_t capabilities = 0;
};

// As `rdma dev` lists them, through a NETLINK_RDMA socket. On failure errno says why.
inline std::optional<std::vector<RdmaDevice>> dump_rdma_devices(int netlink) {
  constexpr size_t kDatagramBytesMax = 32768;  // of any dump
  const nlmsghdr request{sizeof request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
                         NLM_F_REQUEST | NLM_F_DUMP, 1, 0};
  if (::send(netlink, &request, sizeof request, 0) < 0) return std::nullopt;
  std::vector<RdmaDevice> devices;
  std::vector<uint8_t> buffer(kDatagramBytesMax);
  // The kernel queues each part before the call that took the last one returns, so there is no wait.
  for (ssize_t size = 0; (size = ::recv(netlink, buffer.data(), buffer.size(), MSG_DONTWAIT)) >= 0;) {
    ByteView rest(buffer.data(), size);
    do {
      const auto header = value_of<nlmsghdr>(rest);
      if (header.nlmsg_len < sizeof header || header.nlmsg_len > rest.size()) {
        errno = EBADMSG;
        return std::nullopt;
      }
      const ByteView body = rest.first(header.nlmsg_len).subspan(sizeof header);
      if (header.nlmsg_type == NLMSG_DONE || header.nlmsg_type == NLMSG_ERROR) {
        if (value_of<int>(body) >= 0) return devices;
        errno = -value_of<int>(body);
        return std::nullopt;
      }
      const ByteView name = find_attribute(body, RDMA_NLDEV_ATTR_DEV_NAME);
      devices.push_back({{name.begin(), std::ranges::find(name, 0)},
                         value_of<uint32_t>(find_attribute(body, RDMA_NLDEV_ATTR_DEV_INDEX)),
                         value_of<uint64_t>(find_attribute(body, RDMA_NLDEV_ATTR_CAP_FLAGS))});
      rest = rest.subspan(std::min<size_t>(NLMSG_ALIGN(header.nlmsg_len), rest.size()));
    } while (!rest.empty());
  }
  return std::nullopt;
}

inline std::optional<std::vector<RdmaDevice>> dump_rdma_devices() {
  const UniqueFd netlink(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA));
  return netlink ? dump_rdma_devices(netlink.get()) : std::nullopt;
}

}  // namespace madmux
