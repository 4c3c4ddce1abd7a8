#include "src/server/neighbour_watch.hpp"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>
#include <netlink/attr.h>
#include <netlink/msg.h>

#include <system_error>

namespace madmux {
namespace {

UniqueFd subscribe_to_neighbours() {
  UniqueFd socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  const sockaddr_nl groups{AF_NETLINK, 0, 0, RTMGRP_NEIGH};
  if (!socket || ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot watch the neighbour table");
  return socket;
}

}  // namespace

NeighbourWatch::NeighbourWatch(EventLoop& loop, OnFound on_found, OnMoved on_moved)
    : on_found_(std::move(on_found)),
      on_moved_(std::move(on_moved)),
      socket_(subscribe_to_neighbours()),
      watch_(loop, socket_.get(), [this](int events) { read(events); }) {
  ask_for_all();
}

void NeighbourWatch::ask_for_all() {
  const struct {
    nlmsghdr header;
    ndmsg any;
  } request{{sizeof request, RTM_GETNEIGH, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, {}};
  ::send(socket_.get(), &request, sizeof request, 0);
}

// As in Linux, an entry that fails keeps its MAC, unless it was made anew.
void NeighbourWatch::note(uint32_t netdev, const Gid& neighbour, uint64_t mac, bool has_failed) {
  constexpr size_t kKnownMax = 1 << 17;
  if (known_.size() == kKnownMax)
    std::erase_if(known_, [](const auto& one) { return one.second.is_deleted; });
  if (mac != 0 && known_.size() < kKnownMax) known_.try_emplace({netdev, neighbour}, Known{mac});
  const auto found = known_.find({netdev, neighbour});
  if (found == known_.end() || (mac == 0 && !has_failed)) return;
  Known& known = found->second;
  const bool was_deleted = std::exchange(known.is_deleted, false);
  const uint64_t before = mac == 0 ? known.mac : std::exchange(known.mac, mac);
  if (mac == 0 ? was_deleted : before != mac) on_moved_(netdev, neighbour, before, mac);
}

void NeighbourWatch::read(int events) {
  constexpr int kUsable = NUD_PERMANENT | NUD_NOARP | NUD_REACHABLE | NUD_PROBE | NUD_STALE | NUD_DELAY;
  if (events & FdWatch::kBroken) {  // an overrun, which has stopped the watch
    watch_.watch(0);
    watch_.watch(FdWatch::kReadable);
  }
  alignas(nlmsghdr) std::array<uint8_t, 8192> buffer;
  auto left = static_cast<int>(::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT));
  if (left < 0 && errno == ENOBUFS) has_missed_ = true;
  for (auto* message = reinterpret_cast<nlmsghdr*>(buffer.data()); nlmsg_ok(message, left);
       message = nlmsg_next(message, &left)) {
    if ((message->nlmsg_type != RTM_NEWNEIGH && message->nlmsg_type != RTM_DELNEIGH) ||
        !nlmsg_valid_hdr(message, sizeof(ndmsg)))
      continue;
    const auto* entry = static_cast<const ndmsg*>(nlmsg_data(message));
    const nlattr* address = nlmsg_find_attr(message, sizeof *entry, NDA_DST);
    Gid gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
    if (!address || (entry->ndm_family != AF_INET && entry->ndm_family != AF_INET6) ||
        nla_len(address) > std::ssize(gid.bytes))
      continue;
    nla_memcpy(gid.bytes.end() - nla_len(address), address, nla_len(address));
    if (message->nlmsg_type == RTM_DELNEIGH) {
      if (const auto found = known_.find({entry->ndm_ifindex, gid}); found != known_.end())
        found->second.is_deleted = true;
      continue;
    }
    uint64_t mac = 0;
    nla_memcpy(&mac, nlmsg_find_attr(message, sizeof *entry, NDA_LLADDR), sizeof mac);
    note(entry->ndm_ifindex, gid, mac, entry->ndm_state & NUD_FAILED);
    if (entry->ndm_state & kUsable) on_found_(entry->ndm_ifindex, gid);
  }
  // The kernel serves one dump at a time, and has finished any once nothing is left to read.
  if (has_missed_ && ::recv(socket_.get(), nullptr, 0, MSG_DONTWAIT | MSG_PEEK) < 0) {
    has_missed_ = false;
    ask_for_all();
  }
}

}  // namespace madmux
