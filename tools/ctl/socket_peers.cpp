#include "tools/ctl/socket_peers.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <sched.h>

#include <memory>
#include <set>
#include <thread>

#include "src/base/unique_fd.hpp"
#include "tools/ctl/processes.hpp"

namespace madmux::ctl {
namespace {

using Peers = std::unordered_map<ino_t, ino_t>;

int add_socket(nl_msg* message, void* peers) {
  nlmsghdr* header = nlmsg_hdr(message);
  const auto* socket = static_cast<const unix_diag_msg*>(nlmsg_data(header));
  if (const nlattr* peer = nlmsg_find_attr(header, sizeof *socket, UNIX_DIAG_PEER))
    (*static_cast<Peers*>(peers))[socket->udiag_ino] = nla_get_u32(peer);
  return NL_OK;
}

void add_this_namespace(Peers& peers) {
  const std::unique_ptr<nl_sock, decltype(&nl_socket_free)> kernel(nl_socket_alloc(), nl_socket_free);
  if (!kernel || nl_connect(kernel.get(), NETLINK_SOCK_DIAG) < 0) return;
  nl_socket_modify_cb(kernel.get(), NL_CB_VALID, NL_CB_CUSTOM, add_socket, &peers);
  unix_diag_req request{};
  request.sdiag_family = AF_UNIX;
  request.udiag_states = 1U << TCP_ESTABLISHED;
  request.udiag_show = UDIAG_SHOW_PEER;
  if (nl_send_simple(kernel.get(), SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, &request, sizeof request) >= 0)
    nl_recvmsgs_default(kernel.get());
}

}  // namespace

Peers unix_socket_peers() {
  Peers peers;
  add_this_namespace(peers);
  std::set<ino_t> visited{0, namespace_of("self", "net")};
  // Only the calling thread changes its namespace.
  std::thread([&] {
    for (const pid_t pid : other_processes()) {
      if (!visited.insert(namespace_of(std::to_string(pid), "net")).second) continue;
      const UniqueFd space(::open(fmt::format("/proc/{}/ns/net", pid).c_str(), O_RDONLY | O_CLOEXEC));
      if (space && ::setns(space.get(), CLONE_NEWNET) == 0) add_this_namespace(peers);
    }
  }).join();
  return peers;
}

}  // namespace madmux::ctl
