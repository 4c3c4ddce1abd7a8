// What only InfiniBand has, on the lab's adapter: AF_IB addresses, and the subnet administrator.

#include <dlfcn.h>
#include <infiniband/ib.h>

#include <fstream>

#include "transcript.hpp"

namespace differential {
namespace {

constexpr int kSubnetPort = 7350;
const std::string kAdapter = "/sys/module/lab_adapter/parameters/";

void set_adapter(const char* parameter, int value) {
  std::ofstream(kAdapter + parameter) << value << std::endl;
}

int memberships() {
  int count = 0;
  std::ifstream(kAdapter + "memberships") >> count;
  return count;
}

// The kernel tells the subnet administrator of a leave after the call has returned.
bool memberships_become(int count) {
  for (int waited = 0; memberships() != count && waited < kTimeoutMs; waited += 10) readable(-1, 10);
  return memberships() == count;
}

void binding_gids(const std::string& own_gid, const std::string& peers_gid) {
  say("binding GIDs");
  EventChannel channel;
  for (const std::string& gid : {own_gid, peers_gid, std::string("::"), std::string("2001:db8::1")}) {
    for (const int port : {0, kSubnetPort}) {
      rdma_cm_id* id = channel.create(RDMA_PS_IB);
      TRY(rdma_bind_addr(id, Address(gid, port).get()));
      if (id->verbs || gid == "::") TRY(rdma_listen(id, 1));
      if (id->verbs || gid == "::") show_id(id);
      channel.destroy(id);
    }
  }
  Address own = Address(own_gid, kSubnetPort).in(RDMA_PS_TCP);
  TRY(rdma_bind_addr(channel.create(RDMA_PS_UDP), own.get()));
  rdma_cm_id* id = channel.create(RDMA_PS_IB);
  TRY(rdma_bind_addr(id, own.get()));
  show_id(id);
  show_qp_attrs(id);
  TRY(rdma_bind_addr(channel.create(), own.get()));
  TRY(rdma_bind_addr(channel.create(), Address("::", kSubnetPort).get()));
  hosts.is_native = false;
  TRY(rdma_bind_addr(channel.create(), Address("0.0.0.0", kSubnetPort).get()));
  TRY(rdma_resolve_addr(id, nullptr, Address(hosts.peer, kSubnetPort).get(), kTimeoutMs));
  hosts.is_native = true;
}

void resolving_gids(const std::string& own_gid, const std::string& peers_gid) {
  say("resolving GIDs");
  EventChannel channel;
  for (const std::string& gid : {own_gid, peers_gid, std::string("fe80::ab:0:0:9")})
    show_id(channel.route_to({gid, kSubnetPort}));
  TRY(rdma_resolve_addr(channel.create(), nullptr, Address("fec0::1", kSubnetPort).get(), kTimeoutMs));
  Address peer(peers_gid, kSubnetPort);
  rdma_cm_id* id = channel.create(RDMA_PS_IB);
  TRY(rdma_resolve_addr(id, Address(own_gid, kSubnetPort).get(), peer.get(), kTimeoutMs));
  show_id(channel.next());
  reinterpret_cast<sockaddr_ib*>(peer.get())->sib_pkey = htobe16(0x8009);
  TRY(rdma_resolve_addr(channel.create(), nullptr, peer.get(), kTimeoutMs));
}

void silent_administrator() {
  say("a subnet administrator that does not answer");
  EventChannel channel;
  rdma_cm_id* id = channel.create();
  TRY(rdma_resolve_addr(id, nullptr, Address(hosts.peer, kSubnetPort).get(), kTimeoutMs));
  channel.next();
  set_adapter("sa_is_silent", 1);
  TRY(rdma_resolve_route(id, 300));
  channel.next();
  set_adapter("sa_is_silent", 0);
  TRY(rdma_resolve_route(id, kTimeoutMs));
  show_id(channel.next());
}

void joining() {
  say("groups");
  EventChannel channel, other;
  const int before = memberships();
  Address group("239.1.2.3", 0), group6("ff05::1:3", 0);
  rdma_cm_id *id = channel.create(RDMA_PS_UDP), *id6 = channel.create(RDMA_PS_UDP);
  TRY(rdma_bind_addr(id, Address(hosts.own, 0).get()));
  TRY(rdma_bind_addr(id6, Address("2001:db8::1", 0).get()));
  TRY(rdma_join_multicast(id6, group6.get(), nullptr));
  channel.next();
  TRY(channel.destroy(id6));
  TRY(memberships_become(before));

  rdma_cm_id* over_ipoib = channel.create(RDMA_PS_IPOIB);
  TRY(rdma_bind_addr(over_ipoib, Address(hosts.own, 0).get()));
  TRY(rdma_join_multicast(over_ipoib, group.get(), nullptr));
  show_qp_attrs(channel.next());

  TRY(rdma_join_multicast(id, group.get(), nullptr));
  TRY(readable(channel.fd(), kTimeoutMs));
  TRY(rdma_leave_multicast(id, group.get()));
  channel.show_quiet();
  TRY(memberships_become(before));

  TRY(channel.destroy(over_ipoib));
  TRY(rdma_join_multicast(id, group.get(), nullptr));
  channel.next();
  channel.migrate(id, other);
  set_adapter("sa_is_silent", 1);  // so that no gap could be made good
  await_restart();
  set_adapter("sa_is_silent", 0);
  other.show_quiet();
  TRY(memberships() - before);
  say("another subnet manager");
  set_adapter("change_manager", 1);
  other.next();
  TRY(rdma_leave_multicast(id, group.get()));
}

}  // namespace

void run_service_records() {
  constexpr int kAskAdministrator = 0x10;  // RAI_SA
  const auto resolve = reinterpret_cast<int (*)(rdma_cm_id*, const char*, const char*, const rdma_addrinfo*)>(
      dlsym(RTLD_DEFAULT, "rdma_resolve_addrinfo"));
  const auto query =
      reinterpret_cast<int (*)(rdma_cm_id*, rdma_addrinfo**)>(dlsym(RTLD_DEFAULT, "rdma_query_addrinfo"));
  hosts.is_native = true;
  EventChannel channel;
  rdma_addrinfo hints{}, *records = nullptr;
  hints.ai_flags = kAskAdministrator;
  Address own(hosts.own6, 0);
  reinterpret_cast<sockaddr_ib*>(own.get())->sib_pkey = UINT16_MAX;
  rdma_cm_id* id = channel.create();
  TRY(rdma_bind_addr(id, own.get()));
  TRY(resolve(id, nullptr, "unknown", &hints));
  channel.next();
  TRY(resolve(id, nullptr, "lab", &hints));
  channel.next();
  TRY(query(id, &records));
  rdma_freeaddrinfo(records);
  TRY(rdma_resolve_route(id, kTimeoutMs));
  show_id(channel.next());
  show_qp_attrs(id);
  rdma_conn_param params = parameters(100);
  TRY(rdma_connect(id, &params));
  channel.next();
}

void run_subnet() {
  hosts.is_native = true;
  binding_gids(hosts.own6, hosts.peer6);
  resolving_gids(hosts.own6, hosts.peer6);
  hosts.is_native = false;
  silent_administrator();
  joining();
}

}  // namespace differential
