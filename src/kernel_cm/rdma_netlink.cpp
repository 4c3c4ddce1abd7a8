#include "src/kernel_cm/rdma_netlink.hpp"

#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_netlink.h>

#include <functional>

#include "src/base/netlink.hpp"

namespace madmux::kernel {
namespace {

using OnReply = std::function<void(nlmsghdr*)>;

nlattr* attribute_of(nlmsghdr* reply, int type) { return nlmsg_find_attr(reply, 0, type); }

// Gives 0 or libnl's error.
int exchange(nl_sock* socket, int command, int flags, const std::map<int, uint32_t>& attributes,
             OnReply on_reply) {
  nl_msg* question = nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command), flags);
  const std::unique_ptr<nl_msg, decltype(&nlmsg_free)> owner(question, nlmsg_free);
  if (!question) return -NLE_NOMEM;
  for (const auto& [type, value] : attributes) nla_put_u32(question, type, value);
  const auto take = [](nl_msg* reply, void* then) -> int {
    (*static_cast<OnReply*>(then))(nlmsg_hdr(reply));
    return NL_OK;
  };
  nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, take, &on_reply);
  const int sent = nl_send_auto(socket, question);
  return sent < 0 ? sent : nl_recvmsgs_default(socket);
}

template <typename Resource>
Result<std::vector<Resource>> dump(nl_sock* socket, uint32_t device_index, int command, int table_type) {
  std::vector<Resource> found;
  const auto add_entries = [&](nlmsghdr* reply) {
    const nlattr* table = attribute_of(reply, table_type);
    if (!table) return;
    int left = nla_len(table);
    for (auto* entry = static_cast<nlattr*>(nla_data(table)); nla_ok(entry, left);
         entry = nla_next(entry, &left)) {
      if (auto resource = Resource::parse(entry)) found.push_back(std::move(*resource));
    }
  };
  const int error =
      exchange(socket, command, NLM_F_DUMP, {{RDMA_NLDEV_ATTR_DEV_INDEX, device_index}}, add_entries);
  if (error < 0) return fail("{}", nl_geterror(error));
  return found;
}

}  // namespace

Result<RdmaNetlink> RdmaNetlink::open() {
  RdmaNetlink netlink;
  netlink.socket_.reset(nl_socket_alloc(), nl_socket_free);
  if (const int error = netlink.socket_ ? nl_connect(netlink.socket_.get(), NETLINK_RDMA) : -NLE_NOMEM)
    return fail("cannot ask the kernel about RDMA devices: {}; that needs ib_core and AF_NETLINK",
                nl_geterror(error));
  nl_socket_disable_auto_ack(netlink.socket_.get());
  return netlink;
}

Result<std::map<std::string, uint32_t>> RdmaNetlink::device_indexes() {
  const auto devices = dump_rdma_devices(nl_socket_get_fd(socket_.get()));
  if (!devices) return fail("cannot list the RDMA devices: {}; check them with 'rdma dev'", errno_text());
  std::map<std::string, uint32_t> indexes;
  for (const RdmaDevice& device : *devices) indexes[device.name] = device.index;
  return indexes;
}

Result<std::vector<CmIdResource>> RdmaNetlink::cm_ids(uint32_t device_index) {
  return dump<CmIdResource>(socket_.get(), device_index, RDMA_NLDEV_CMD_RES_CM_ID_GET,
                            RDMA_NLDEV_ATTR_RES_CM_ID);
}

Result<std::vector<QpResource>> RdmaNetlink::qps(uint32_t device_index) {
  return dump<QpResource>(socket_.get(), device_index, RDMA_NLDEV_CMD_RES_QP_GET, RDMA_NLDEV_ATTR_RES_QP);
}

RdmaNetlink::QpOwner RdmaNetlink::owner_of(uint32_t device_index, uint32_t port, uint32_t qp_number) {
  using enum QpOwner::Kind;
  QpOwner owner;
  const std::lock_guard lock(*mutex_);
  const int error = exchange(socket_.get(), RDMA_NLDEV_CMD_RES_QP_GET, 0,
                             {{RDMA_NLDEV_ATTR_DEV_INDEX, device_index},
                              {RDMA_NLDEV_ATTR_PORT_INDEX, port},
                              {RDMA_NLDEV_ATTR_RES_LQPN, qp_number}},
                             [&](nlmsghdr* reply) {
                               if (const nlattr* pid = attribute_of(reply, RDMA_NLDEV_ATTR_RES_PID))
                                 owner = {Process, static_cast<pid_t>(nla_get_u32(pid))};
                               if (attribute_of(reply, RDMA_NLDEV_ATTR_RES_KERN_NAME)) owner = {Kernel};
                             });
  switch (-error) {
    case NLE_OBJ_NOTFOUND: return {NoSuchQp};
    case NLE_AGAIN: return {NotOnThisPort};
    case NLE_INVAL: return {NoSuchPort};
    default: return owner;
  }
}

}  // namespace madmux::kernel
