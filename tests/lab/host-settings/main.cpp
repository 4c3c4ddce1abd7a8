// What the host's settings and neighbours do to one connection. What it prints must not depend on whether
// Linux's CM or madmux serves it.
//
//   lab-host-settings serve
//   lab-host-settings resolve|class|late-timeout|peer-moves|long-data OWN PEER

#include <unistd.h>

#include <cstdlib>
#include <map>
#include <string>

#include "tests/lab/run-differential/transcript.hpp"

namespace differential {
namespace {

constexpr int kPort = 7400;
std::string own, peer;

// The next event must be of this type. Gives its first byte of private data.
int expect(const EventChannel& channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  if (!readable(channel.fd(), 4 * kTimeoutMs) || rdma_get_cm_event(channel.get(), &event) != 0) exit(1);
  say("%s, status %d", rdma_event_str(event->event), event->status);
  if (event->event != type) exit(1);
  const auto* data = static_cast<const uint8_t*>(event->param.conn.private_data);
  const int first = data ? *data : 0;
  rdma_ack_cm_event(event);
  return first;
}

ibv_qp_attr attributes(rdma_cm_id* id, ibv_qp_state state) {
  ibv_qp_attr attr{};
  attr.qp_state = state;
  int mask = 0;
  rdma_init_qp_attr(id, &attr, &mask);
  return attr;
}

rdma_cm_id* resolve(EventChannel& channel) {
  rdma_cm_id* id = channel.create();
  TRY(rdma_resolve_addr(id, Address(own, 0).get(), Address(peer, kPort).get(), kTimeoutMs));
  expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  TRY(rdma_resolve_route(id, kTimeoutMs));
  expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

// Gives the ACK timeout of the peer's QP.
int connect(const EventChannel& channel, rdma_cm_id* id) {
  rdma_conn_param params = parameters(static_cast<uint32_t>(getpid()));
  TRY(rdma_connect(id, &params));
  const int peers = expect(channel, RDMA_CM_EVENT_CONNECT_RESPONSE);
  TRY(rdma_establish(id));
  return peers;
}

void disconnect(const EventChannel& channel, rdma_cm_id* id) {
  TRY(rdma_disconnect(id));
  expect(channel, RDMA_CM_EVENT_DISCONNECTED);
}

// Soft-RoCE moves no packet in a VRF, so there this is all that can be tried.
void show_route() {
  EventChannel channel;
  show_id(resolve(channel));
}

void show_class() {
  EventChannel channel;
  rdma_cm_id* id = resolve(channel);
  connect(channel, id);
  say("class %d", attributes(id, IBV_QPS_RTR).ah_attr.grh.traffic_class);
  disconnect(channel, id);
}

void set_timeout_late() {
  EventChannel channel;
  rdma_cm_id* id = resolve(channel);
  TRY(set_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{10}));
  const int peers = connect(channel, id);
  say("own timeout %d, the peer's %d", attributes(id, IBV_QPS_RTS).timeout, peers);
  disconnect(channel, id);
}

void move_peer() {
  EventChannel channel;
  rdma_cm_id* id = resolve(channel);
  connect(channel, id);
  const auto set_mac = [](const char* mac) {
    // NOLINTNEXTLINE(cert-env33-c): the lab's own words
    TRY(system(("ip neighbour replace " + peer + " dev eth0 nud stale lladdr " + mac).c_str()));
  };
  set_mac("52:54:00:00:00:99");
  expect(channel, RDMA_CM_EVENT_UNREACHABLE);
  set_mac("52:54:00:00:00:02");
  say("the way back makes an event: %d", readable(channel.fd(), 2000));
  disconnect(channel, id);
}

// Both ends, on iWARP. The first request is accepted, and the second refused.
void send_long_data() {
  constexpr uint8_t kMost = 251;  // Soft-iWARP counts 4 bytes of its own in the same byte
  EventChannel server, client;
  server.listen(Address(own, kPort + 1));
  for (const bool accepts : {true, false}) {
    const auto add_qp = [](rdma_cm_id* id) {
      ibv_qp_init_attr wish{};
      wish.cap = {1, 1, 1, 1, 0};
      wish.qp_type = IBV_QPT_RC;
      TRY(rdma_create_qp(id, nullptr, &wish));
    };
    rdma_cm_id* id = client.route_to(Address(own, kPort + 1));
    rdma_conn_param params = parameters(0, kMost);
    add_qp(id);
    TRY(rdma_connect(id, &params));
    rdma_cm_id* request = server.next();
    add_qp(request);
    TRY(accepts ? rdma_accept(request, &params) : rdma_reject(request, params.private_data, kMost));
    if (accepts) server.next();
    client.next();
  }
}

[[noreturn]] void serve() {
  EventChannel channel;
  channel.listen(Address("::", kPort));
  for (uint32_t qp_num = 100;; ++qp_num) {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel.get(), &event) != 0) exit(1);
    const auto [id, type] = std::pair(event->id, event->event);
    rdma_ack_cm_event(event);
    if (type == RDMA_CM_EVENT_DISCONNECTED) rdma_destroy_id(id);
    if (type != RDMA_CM_EVENT_CONNECT_REQUEST) continue;
    const uint8_t timeout = attributes(id, IBV_QPS_RTS).timeout;
    rdma_conn_param params = parameters(qp_num, 1);
    params.private_data = &timeout;
    rdma_accept(id, &params);
  }
}

}  // namespace
}  // namespace differential

int main(int argc, char** argv) {
  using namespace differential;
  if (argc == 2) serve();
  const std::map<std::string, void (*)()> parts{{"resolve", show_route},
                                                {"class", show_class},
                                                {"late-timeout", set_timeout_late},
                                                {"long-data", send_long_data},
                                                {"peer-moves", move_peer}};
  if (argc != 4 || !parts.contains(argv[1])) return 2;
  own = argv[2];
  peer = argv[3];
  parts.at(argv[1])();
  say("done");
}
