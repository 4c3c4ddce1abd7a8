#include "client/preload/device_index.hpp"

#include <rdma/rdma_netlink.h>

#include <chrono>
#include <map>
#include <string>

#include "client/rtnetlink.hpp"

namespace madmux::preload {
namespace {

using Indexes = std::map<std::string, uint32_t, std::less<>>;

Indexes list_devices() {
  using client::find_attribute;
  Indexes indexes;
  const UniqueFd netlink(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA));
  const nlmsghdr request{sizeof request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
                         NLM_F_REQUEST | NLM_F_DUMP, 1, 0};
  if (send(netlink.get(), &request, sizeof request, 0) < 0) return indexes;
  std::array<uint8_t, 8192> buffer{};
  for (ssize_t size = 0; (size = recv(netlink.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
    for (ByteView rest(buffer.data(), size); !rest.empty();) {
      const auto header = value_of<nlmsghdr>(rest);
      if (header.nlmsg_type != request.nlmsg_type || NLMSG_ALIGN(header.nlmsg_len) > rest.size())
        return indexes;
      const ByteView attributes = rest.first(header.nlmsg_len).subspan(sizeof header);
      const ByteView name = find_attribute(attributes, RDMA_NLDEV_ATTR_DEV_NAME);
      indexes[{name.begin(), std::ranges::find(name, 0)}] =
          value_of<uint32_t>(find_attribute(attributes, RDMA_NLDEV_ATTR_DEV_INDEX));
      rest = rest.subspan(NLMSG_ALIGN(header.nlmsg_len));
    }
  }
  return indexes;
}

}  // namespace

// The list is kept for a moment only, since a device that is made anew gets another index.
uint32_t device_index(const char* name) {
  using std::chrono::steady_clock;
  static Indexes& indexes = *new Indexes;  // never freed: the program's threads may ask while it exits
  static steady_clock::time_point expiry;
  if (steady_clock::now() >= expiry) {
    indexes = list_devices();
    expiry = steady_clock::now() + std::chrono::milliseconds(100);
  }
  const auto found = indexes.find(name);
  return found == indexes.end() ? UINT32_MAX : found->second;
}

}  // namespace madmux::preload
