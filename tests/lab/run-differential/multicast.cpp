// Joining and leaving multicast groups.

#include <fstream>
#include <iterator>

#include "transcript.hpp"

namespace differential {
namespace {

constexpr char kGroup[] = "239.1.2.3", kGroupInProc[] = "030201EF";

bool host_is_member() {
  std::ifstream groups("/proc/net/igmp");
  return std::string(std::istreambuf_iterator<char>(groups), {}).find(kGroupInProc) != std::string::npos;
}

int join(rdma_cm_id* id, Address group, uint32_t flags) {
  rdma_cm_join_mc_attr_ex wanted{RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS, flags,
                                 group.get()};
  return rdma_join_multicast_ex(id, &wanted, nullptr);
}

}  // namespace

void run_multicast() {
  say("multicast");
  EventChannel channel;
  Address group(kGroup, 0), own(hosts.own, 0);
  rdma_cm_id *id = channel.create(RDMA_PS_UDP), *connected = channel.create();
  TRY(rdma_join_multicast(id, group.get(), nullptr));
  TRY(rdma_bind_addr(connected, own.get()));
  TRY(rdma_join_multicast(connected, group.get(), nullptr));
  TRY(rdma_bind_addr(id, own.get()));
  TRY(rdma_leave_multicast(id, group.get()));
  for (const uint32_t flags : {RDMA_MC_JOIN_FLAG_FULLMEMBER, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER}) {
    TRY(join(id, group, flags));
    channel.next();
    TRY(host_is_member());
    TRY(rdma_leave_multicast(id, group.get()));
    TRY(host_is_member());
  }

  say("a group as the destination, and an ID that ends as a member");
  id = channel.create(RDMA_PS_UDP);
  TRY(rdma_resolve_addr(id, own.get(), group.get(), kTimeoutMs));
  show_id(channel.next());
  TRY(rdma_join_multicast(id, group.get(), nullptr));
  channel.next();
  TRY(host_is_member());
  TRY(channel.destroy(id));
  TRY(host_is_member());
}

}  // namespace differential
