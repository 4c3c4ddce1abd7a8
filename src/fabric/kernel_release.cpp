#include "src/fabric/kernel_release.hpp"

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <rdma/rdma_netlink.h>
#include <sys/utsname.h>

#include <cstring>
#include <memory>

namespace madmux {
namespace {

// The global and the persistent kind, among a device's capabilities. Debian 12's headers are older.
constexpr uint64_t kFlushCapabilities = uint64_t{3} << 38;

struct Search {
  const std::string& device;
  uint64_t capabilities = 0;
};

int note_capabilities(nl_msg* message, void* argument) {
  auto& search = *static_cast<Search*>(argument);
  const nlattr* name = nlmsg_find_attr(nlmsg_hdr(message), 0, RDMA_NLDEV_ATTR_DEV_NAME);
  const nlattr* flags = nlmsg_find_attr(nlmsg_hdr(message), 0, RDMA_NLDEV_ATTR_CAP_FLAGS);
  if (name && flags && nla_get_string(name) == search.device) search.capabilities = nla_get_u64(flags);
  return NL_OK;
}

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
  const std::unique_ptr<nl_sock, decltype(&nl_socket_free)> socket(nl_socket_alloc(), nl_socket_free);
  Search search{device};
  int error = socket ? nl_connect(socket.get(), NETLINK_RDMA) : -NLE_NOMEM;
  if (error == 0) {
    nl_socket_disable_auto_ack(socket.get());
    nl_socket_modify_cb(socket.get(), NL_CB_VALID, NL_CB_CUSTOM, note_capabilities, &search);
    error = nl_send_simple(socket.get(), RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET), NLM_F_DUMP,
                           nullptr, 0);
  }
  if (error >= 0) error = nl_recvmsgs_default(socket.get());
  if (error < 0)
    return fail("cannot ask for the capabilities of {}: {}; that needs AF_NETLINK and a free descriptor",
                device, nl_geterror(error));
  return (search.capabilities & kFlushCapabilities) != 0;
}

}  // namespace madmux
