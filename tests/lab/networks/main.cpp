// Resolves and connects across the netdevs that scenario.sh stacks, and prints paths, QP attributes and
// events. What it prints must not depend on whether Linux's CM or madmux serves it. OWN and PEER are 1 or 2.
//
//   lab-networks paths|ports|server|client|outlast OWN PEER

#include <arpa/inet.h>
#include <net/if.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <set>

#include "tests/lab/run-differential/transcript.hpp"

namespace differential {
namespace {

constexpr int kPort = 7300, kScopedPort = 7301, kOnlyResolved = 1, kUnset = -1;
std::string own, peer;

// In an address, O stands for this host's number, P for the peer's, and %NETDEV for a scope.
struct Case {
  const char* name;
  const char* destination;
  const char* source = nullptr;
  int tos = kUnset;
  int port = kPort;
  rdma_port_space space = RDMA_PS_TCP;
  uint32_t flow_label = 0;
};

const Case kCases[] = {
    {"the port's own netdev", "192.0.2.P"},
    {"with a TOS", "192.0.2.P", nullptr, 104},
    {"a VLAN", "198.51.100.P"},
    {"a VLAN, with TOS 0", "198.51.100.P", nullptr, 0},
    {"a VLAN, with TOS 104", "198.51.100.P", nullptr, 104},
    {"a VLAN, with TOS 16", "198.51.100.P", "198.51.100.O", 16},
    {"IPv6 on a VLAN", "2001:db8:100::P", nullptr, 184},
    {"with flow information", "2001:db8:100::P", "2001:db8:100::O", kUnset, kPort, RDMA_PS_TCP, 0xabcde},
    {"link-local on a VLAN", "fe80::5054:ff:fe00:P%vlan100", nullptr, 104},
    {"link-local, bound", "fe80::5054:ff:fe00:P%vlan100", "fe80::5054:ff:fe00:O%vlan100"},
    {"link-local on the VLAN's parent", "fe80::5054:ff:fe00:P%trunk"},
    {"to the VLAN's listener", "fe80::5054:ff:fe00:P%vlan100", nullptr, kUnset, kScopedPort},
    {"to the parent's listener", "fe80::5054:ff:fe00:P%trunk", nullptr, kUnset, kScopedPort},
    {"to another VLAN's listener", "fe80::5054:ff:fe00:P%trunk", nullptr, kUnset, kScopedPort + 1},
    {"a bridge over a VLAN", "203.0.113.P", nullptr, 104, kOnlyResolved},
    {"a bridge", "172.20.0.P", nullptr, 104},
    {"a rule for the source", "10.9.P.1", "198.51.100.O", 104},
    {"a rule for an IPv6 source", "2001:db8:9:P::1", "2001:db8:100::O"},
    {"a rule for the interface", "10.8.P.1", "198.51.100.O"},
    {"no rule without a source", "10.9.P.1"},
    {"datagrams on a VLAN", "198.51.100.P", nullptr, 104, kPort, RDMA_PS_UDP},
    {"link-local datagrams", "fe80::5054:ff:fe00:P%vlan100", nullptr, 104, kPort, RDMA_PS_UDP},
    {"the last", "192.0.2.P", nullptr, kUnset, kPort - 1},
};

Address address_of(std::string text, int port, uint32_t flow_label = 0) {
  const size_t mark = std::min(text.find('%'), text.size());
  const std::string netdev = text.substr(std::min(mark + 1, text.size()));
  text.resize(mark);
  std::ranges::replace(text, 'O', own[0]);
  std::ranges::replace(text, 'P', peer[0]);
  Address address(text, port);
  if (auto& in6 = reinterpret_cast<sockaddr_in6&>(address.storage); in6.sin6_family == AF_INET6) {
    in6.sin6_scope_id = if_nametoindex(netdev.c_str());
    in6.sin6_flowinfo = htonl(flow_label);
  }
  return address;
}

std::string netdev_name(unsigned index) {
  char name[IF_NAMESIZE] = "none";
  if_indextoname(index, name);
  return name;
}

// The source port is free, so a label that follows from the ports is shown as that.
std::string flow_text(rdma_cm_id* id, uint32_t label) {
  label &= 0xfffff;  // The kernel's paths sometimes have a bit set above it.
  const uint32_t one = ntohs(rdma_get_src_port(id)), other = ntohs(rdma_get_dst_port(id));
  if (label == ((one * 31 + other) & 0xfffff)) return "from this end's ports";
  return label == ((other * 31 + one) & 0xfffff) ? "from the peer's ports" : std::to_string(label);
}

void show_path(rdma_cm_id* id) {
  show_id(id);
  if (id->route.num_paths > 0)
    say("    flow label %s", flow_text(id, ntohl(id->route.path_rec->flow_label)).c_str());
}

void show_connection(rdma_cm_id* id) {
  show_qp_attrs(id);
  ibv_qp_attr attr{};
  attr.qp_state = IBV_QPS_RTR;
  ibv_gid_entry entry{};
  if (int mask = 0; rdma_init_qp_attr(id, &attr, &mask) != 0 || !(mask & IBV_QP_AV)) return;
  ibv_query_gid_ex(id->verbs, id->port_num, attr.ah_attr.grh.sgid_index, &entry, 0);
  say("    the QP sends on %s, flow label %s", netdev_name(entry.ndev_ifindex).c_str(),
      flow_text(id, attr.ah_attr.grh.flow_label).c_str());
}

// Prints the next event, and gives its type and ID.
std::pair<rdma_cm_event_type, rdma_cm_id*> next_event(const EventChannel& channel, bool shown = true) {
  rdma_cm_event* event = nullptr;
  if (!readable(channel.fd(), 2 * kTimeoutMs) || rdma_get_cm_event(channel.get(), &event) != 0) {
    say("giving up: no event");
    exit(1);
  }
  // Where a port has a listener for another address only, Linux gives reason 28, and madmux 8.
  const bool rejected = event->event == RDMA_CM_EVENT_REJECTED;
  if (shown)
    say("  %s, status %d", rdma_event_str(event->event), rejected && event->status == 28 ? 8 : event->status);
  if (const ibv_ah_attr& way = event->param.ud.ah_attr; event->id->ps == RDMA_PS_UDP && way.port_num) {
    ibv_gid_entry entry{};
    ibv_query_gid_ex(event->id->verbs, way.port_num, way.grh.sgid_index, &entry, 0);
    say("    datagrams go on %s, class %d sl %d hops %d flow label %s",
        netdev_name(entry.ndev_ifindex).c_str(), way.grh.traffic_class, way.sl, way.grh.hop_limit,
        flow_text(event->id, way.grh.flow_label).c_str());
  }
  if (event->listen_id && event->listen_id->context)
    say("    to %s", static_cast<const char*>(event->listen_id->context));
  const std::pair result(event->event, event->id);
  rdma_ack_cm_event(event);
  return result;
}

// Null if there is no route.
rdma_cm_id* resolve(EventChannel& channel, const Case& one) {
  say("%s", one.name);
  rdma_cm_id* id = channel.create(one.space);
  if (one.tos != kUnset) set_option(id, RDMA_OPTION_ID_TOS, static_cast<uint8_t>(one.tos));
  Address source = address_of(one.source ? one.source : "::", 0, one.flow_label);
  Address destination = address_of(one.destination, one.port);
  const int result =
      rdma_resolve_addr(id, one.source ? source.get() : nullptr, destination.get(), kTimeoutMs);
  report("rdma_resolve_addr", result);
  if (result != 0 || next_event(channel).first != RDMA_CM_EVENT_ADDR_RESOLVED) return nullptr;
  TRY(rdma_resolve_route(id, kTimeoutMs));
  show_path(next_event(channel).second);
  return id;
}

uint32_t next_qp_num = 100;

bool connect(const EventChannel& channel, rdma_cm_id* id) {
  rdma_conn_param params = parameters(++next_qp_num);
  TRY(rdma_connect(id, &params));
  if (next_event(channel).first != RDMA_CM_EVENT_CONNECT_RESPONSE) return false;
  show_connection(id);
  TRY(rdma_establish(id));
  return true;
}

void run_client(bool connects) {
  for (const Case& one : kCases) {
    EventChannel channel;
    rdma_cm_id* id = resolve(channel, one);
    if (!id || !connects || one.port == kOnlyResolved || !connect(channel, id)) continue;
    TRY(rdma_disconnect(id));
    next_event(channel);
  }
}

// Returns the accepted ID once it is established, or null for datagrams.
rdma_cm_id* accept(const EventChannel& channel) {
  rdma_cm_id* id = next_event(channel).second;
  show_path(id);
  show_connection(id);
  rdma_conn_param params = parameters(++next_qp_num);
  TRY(rdma_accept(id, &params));
  return id->ps == RDMA_PS_TCP ? next_event(channel).second : nullptr;
}

rdma_cm_id* listen(EventChannel& channel, const char* address, int port,
                   rdma_port_space space = RDMA_PS_TCP) {
  rdma_cm_id* id = channel.listen(address_of(address, port), space);
  id->context = const_cast<char*>(address);
  return id;
}

void run_server() {
  EventChannel channel;
  rdma_cm_id* wildcard = listen(channel, "::", kPort);
  // An accepted ID takes neither: its class and its timeout are the request's.
  set_option(wildcard, RDMA_OPTION_ID_TOS, uint8_t{32});
  set_option(wildcard, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{8});
  listen(channel, "::", kPort, RDMA_PS_UDP);
  listen(channel, "fe80::5054:ff:fe00:O%trunk", kScopedPort);
  listen(channel, "fe80::5054:ff:fe00:O%vlan100", kScopedPort);
  listen(channel, "fe80::5054:ff:fe00:O%vlan100", kScopedPort + 1);
  listen(channel, "0.0.0.0", kPort - 1);
  for (bool last = false; !last;) {
    say("a request");
    rdma_cm_id* id = accept(channel);
    if (!id) continue;
    next_event(channel);
    last = ntohs(rdma_get_src_port(id)) == kPort - 1;
    TRY(rdma_disconnect(id));
    rdma_destroy_id(id);
  }
}

void run_ports() {
  constexpr int kCount = 800;
  EventChannel channel;
  std::set<int> ports;
  for (int i = 0; i < kCount; ++i) {
    rdma_resolve_addr(channel.create(), nullptr, address_of("192.0.2.P", kPort).get(), kTimeoutMs);
    ports.insert(ntohs(rdma_get_src_port(next_event(channel, false).second)));
  }
  say("%d IDs have %zu source ports", kCount, ports.size());
  for (const char* address : {"0.0.0.0", "192.0.2.O", "198.51.100.O"})
    report(address, rdma_bind_addr(channel.create(), address_of(address, *ports.begin()).get()));
}

// Holds a listener and a connection on the bond and on the VLAN. SIGUSR1 says that the VLAN's address has
// left and returned, and that the bond has failed over. The peer then closes the connections, and calls the
// listeners.
void run_outlast() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  std::map<std::string, EventChannel> channels;
  listen(channels["listener on the bond"], "192.0.2.O", kPort);
  listen(channels["listener on the VLAN"], "198.51.100.O", kPort);
  for (const Case& one : {Case{"connection on the bond", "192.0.2.P", nullptr, kUnset, 7310},
                          Case{"connection on the VLAN", "198.51.100.P", nullptr, kUnset, 7311}})
    connect(channels[one.name], resolve(channels[one.name], one));
  say("holding");
  sigwaitinfo(&signals, nullptr);
  for (const auto& [name, channel] : channels) {
    say("%s", name.c_str());
    if (name.ends_with("bond")) next_event(channel);
    channel.show_quiet();
  }
  say("ready for the peer");
  for (const auto& [name, channel] : channels) {
    say("%s", name.c_str());
    if (name.starts_with("connection")) next_event(channel);
    if (name.starts_with("listener")) accept(channel);
  }
}

}  // namespace
}  // namespace differential

int main(int argc, char** argv) {
  using namespace differential;
  const std::map<std::string, void (*)()> parts{{"paths", [] { run_client(false); }},
                                                {"client", [] { run_client(true); }},
                                                {"server", run_server},
                                                {"ports", run_ports},
                                                {"outlast", run_outlast}};
  if (argc != 4 || !parts.contains(argv[1])) {
    fputs("usage: lab-networks paths|ports|server|client|outlast OWN PEER\n", stderr);
    return 2;
  }
  own = argv[2];
  peer = argv[3];
  parts.at(argv[1])();
  say("done");
}
