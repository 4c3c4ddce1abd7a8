#include "tools/ctl/socket_peers.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include <cstring>
#include <set>
#include <span>
#include <thread>

#include "src/base/unique_fd.hpp"
#include "tools/ctl/processes.hpp"

namespace madmux::ctl {
namespace {

using Peers = std::unordered_map<ino_t, ino_t>;
using Bytes = std::span<const uint8_t>;

template <typename T>
T read_as(Bytes bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), std::min(sizeof value, bytes.size()));
  return value;
}

Bytes after(Bytes bytes, size_t length) {
  return bytes.subspan(std::min<size_t>(NLMSG_ALIGN(length), bytes.size()));
}

void add_socket(Bytes message, Peers& peers) {
  const auto socket = read_as<unix_diag_msg>(message);
  for (Bytes rest = after(message, sizeof socket); !rest.empty();) {
    const auto attribute = read_as<nlattr>(rest);
    if (attribute.nla_len < sizeof attribute) return;
    if (attribute.nla_type == UNIX_DIAG_PEER)
      peers[socket.udiag_ino] = read_as<uint32_t>(after(rest, sizeof attribute));
    rest = after(rest, attribute.nla_len);
  }
}

void add_this_namespace(Peers& peers) {
  const UniqueFd kernel(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    unix_diag_req body;
  } request{};
  request.header = {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0};
  request.body.sdiag_family = AF_UNIX;
  request.body.udiag_states = 1U << TCP_ESTABLISHED;
  request.body.udiag_show = UDIAG_SHOW_PEER;
  if (!kernel || ::send(kernel.get(), &request, sizeof request, 0) < 0) return;

  std::array<uint8_t, 32768> buffer;
  for (ssize_t length = 0; (length = ::recv(kernel.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    for (Bytes rest(buffer.data(), length); !rest.empty();) {
      const auto header = read_as<nlmsghdr>(rest);
      const bool whole = header.nlmsg_len >= sizeof header && header.nlmsg_len <= rest.size();
      if (!whole || header.nlmsg_type != SOCK_DIAG_BY_FAMILY) return;  // the end, or an error
      add_socket(after(rest.first(header.nlmsg_len), sizeof header), peers);
      rest = after(rest, header.nlmsg_len);
    }
  }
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
