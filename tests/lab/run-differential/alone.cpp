// Calls that need no peer: binding, options, resolution, and calls out of order.

#include "transcript.hpp"

namespace differential {
namespace {

constexpr int kPort = 7300;

int bind_to(rdma_cm_id* id, const std::string& ip, int port = kPort) {
  return rdma_bind_addr(id, Address(ip, port).get());
}

int resolve(rdma_cm_id* id, const std::string& ip, int timeout_ms = kTimeoutMs) {
  return rdma_resolve_addr(id, nullptr, Address(ip, kPort).get(), timeout_ms);
}

void binding() {
  say("binding");
  EventChannel channel;
  for (const std::string& ip :
       {hosts.own, hosts.own6, std::string("0.0.0.0"), std::string("::"), std::string("127.0.0.1"),
        std::string(kAbsent), std::string(kWithoutDevice), std::string("fe80::1")}) {
    rdma_cm_id* id = channel.create();
    TRY(bind_to(id, ip, 0));
    show_id(id);
  }
  rdma_cm_id* id = channel.create();
  TRY(bind_to(id, hosts.own));
  TRY(bind_to(id, hosts.own, kPort + 1));
  show_qp_attrs(id);
  TRY(bind_to(channel.create(RDMA_PS_UDP), hosts.own));
  TRY(bind_to(channel.create(RDMA_PS_IB), hosts.own));
  rdma_cm_id* unbound = channel.create();
  TRY(rdma_listen(unbound, 1));
  show_id(unbound);
  TRY(rdma_create_id(channel.get(), &id, nullptr, static_cast<rdma_port_space>(0x7)));
}

void port_in_use() {
  const std::pair<const char*, std::string> addresses[] = {
      {"own", hosts.own}, {"own6", hosts.own6}, {"0.0.0.0", "0.0.0.0"}, {"::", "::"}};
  for (const auto& [name, held] : addresses) {
    say("port in use on %s", name);
    EventChannel channel;
    rdma_cm_id* holder = channel.listen({held, kPort});
    for (const auto& [other, wanted] : addresses) {
      rdma_cm_id* id = channel.create();
      report(other, bind_to(id, wanted));
      channel.destroy(id);
    }
    channel.destroy(holder);
    TRY(bind_to(channel.create(), held));
  }
}

void sharing_a_port() {
  say("sharing a port");
  EventChannel channel;
  rdma_cm_id *first = channel.create(), *second = channel.create();
  for (rdma_cm_id* id : {first, second}) {
    TRY(set_option(id, RDMA_OPTION_ID_REUSEADDR, 1));
    TRY(bind_to(id, hosts.own));
  }
  TRY(bind_to(channel.create(), hosts.own));
  TRY(set_option(first, RDMA_OPTION_ID_REUSEADDR, 0));
  TRY(set_option(first, RDMA_OPTION_ID_REUSEADDR, 1));
  TRY(rdma_listen(first, 1));
  channel.destroy(second);
  TRY(rdma_listen(first, 1));
  TRY(set_option(first, RDMA_OPTION_ID_REUSEADDR, 1));
  TRY(set_option(first, RDMA_OPTION_ID_AFONLY, 1));
  rdma_cm_id* late = channel.create();
  TRY(set_option(late, RDMA_OPTION_ID_REUSEADDR, 1));
  TRY(bind_to(late, hosts.own));

  rdma_cm_id* only6 = channel.create();
  TRY(set_option(only6, RDMA_OPTION_ID_AFONLY, 1));
  TRY(bind_to(only6, "::", kPort + 1));
  TRY(bind_to(channel.create(), "0.0.0.0", kPort + 1));
}

void bad_options() {
  say("bad options");
  EventChannel channel;
  rdma_cm_id* id = channel.create();
  TRY(set_option(id, RDMA_OPTION_ID_TOS, 1));
  TRY(set_option(id, RDMA_OPTION_ID_REUSEADDR, uint8_t{1}));
  TRY(set_option(id, RDMA_OPTION_ID_AFONLY, uint8_t{1}));
  TRY(set_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, 1));
  TRY(set_option(id, 99, 1));
  TRY(set_option(channel.create(RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{14}));
  ibv_path_data path{};
  TRY(rdma_set_option(id, 99, 0, &path, sizeof path));
  TRY(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, sizeof path));
  TRY(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &path, 1));
}

void resolving() {
  say("resolving");
  EventChannel channel;
  rdma_cm_id* id = channel.create();
  TRY(resolve(id, kUnrouted));
  TRY(bind_to(id, hosts.own));
  channel.show_quiet();

  id = channel.create();
  TRY(resolve(id, kAbsent, 300));
  channel.next();
  TRY(resolve(id, hosts.peer));
  show_id(channel.next());

  id = channel.create();
  TRY(rdma_resolve_addr(id, Address(hosts.own, kPort).get(), Address(hosts.peer, kPort).get(), kTimeoutMs));
  show_id(channel.next());
  TRY(rdma_resolve_addr(channel.create(), Address(kAbsent, 0).get(), Address(hosts.peer, kPort).get(), 1));
  TRY(rdma_resolve_addr(channel.create(), Address(hosts.own6, 0).get(), Address(hosts.peer, kPort).get(), 1));
  TRY(resolve(channel.create(), kWithoutDevice));
  channel.next();

  id = channel.create();
  TRY(resolve(id, kAbsent));
  TRY(resolve(id, hosts.peer));
  TRY(channel.destroy(id));
  channel.show_quiet();
}

void given_path() {
  say("a path from the caller");
  EventChannel channel;
  ibv_path_data data = altered_path(*channel.route_to({hosts.peer, kPort})->route.path_rec);
  rdma_cm_id* id = channel.create();
  TRY(resolve(id, hosts.peer));
  channel.next();
  TRY(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data));
  show_id(channel.next());
  TRY(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data));
}

void try_connection_calls(rdma_cm_id* id) {
  rdma_conn_param params = parameters(100);
  TRY(rdma_accept(id, &params));
  TRY(rdma_reject(id, nullptr, 0));
  TRY(rdma_establish(id));
  TRY(rdma_notify(id, IBV_EVENT_COMM_EST));
  TRY(rdma_disconnect(id));
}

void out_of_order() {
  say("calls out of order");
  EventChannel channel;
  rdma_conn_param params = parameters(100);
  rdma_cm_id* id = channel.create();
  TRY(rdma_reject(id, nullptr, 0));
  TRY(rdma_notify(id, IBV_EVENT_COMM_EST));
  show_qp_attrs(id);
  TRY(bind_to(id, hosts.own));
  TRY(rdma_resolve_route(id, kTimeoutMs));
  TRY(rdma_connect(id, &params));
  try_connection_calls(id);

  TRY(resolve(id, hosts.peer));
  channel.next();
  TRY(resolve(id, hosts.peer));
  TRY(rdma_listen(id, 1));
  TRY(rdma_connect(id, &params));
  TRY(rdma_resolve_route(id, 0));
  TRY(rdma_resolve_route(id, kTimeoutMs));
  channel.next();
  TRY(rdma_resolve_route(id, kTimeoutMs));
  try_connection_calls(id);

  rdma_cm_id* listener = channel.listen({hosts.own, kPort + 1});
  TRY(rdma_listen(listener, 1));
  TRY(resolve(listener, hosts.peer));
  TRY(rdma_connect(listener, &params));
  try_connection_calls(listener);
  channel.show_quiet();
}

}  // namespace

void run_alone() {
  binding();
  port_in_use();
  sharing_a_port();
  bad_options();
  resolving();
  given_path();
  out_of_order();
}

void run_silent_peer() {
  EventChannel channel;
  EventChannel datagrams;
  rdma_conn_param params = parameters(100);
  TRY(rdma_connect(channel.route_to({kSilent, kPort}), &params));
  TRY(rdma_connect(datagrams.route_to({kSilent, kPort}, RDMA_PS_UDP), &params));
  channel.next();
  datagrams.next();
}

}  // namespace differential
