// Handshakes. Each case has a part for the client and a part for the server, which already listens.

#include <arpa/inet.h>

#include "transcript.hpp"

namespace differential {
namespace {

struct End {
  EventChannel channel;
  rdma_cm_id* id = nullptr;  // The client's, with its route resolved; or the listener.
  uint32_t qp_num = 0;

  int connect(uint8_t data = 0) {
    rdma_conn_param params = parameters(qp_num, data);
    return rdma_connect(id, &params);
  }
  int accept(rdma_cm_id* request, uint8_t data = 0) const {
    rdma_conn_param params = parameters(qp_num, data);
    params.responder_resources = 1;
    params.rnr_retry_count = 4;
    return rdma_accept(request, &params);
  }
};

int reject(rdma_cm_id* id, uint8_t data) { return rdma_reject(id, parameters(0).private_data, data); }

void connect_and_wait(End& client) {
  TRY(client.connect());
  client.channel.next();
}

void connect_fully(End& client) {
  connect_and_wait(client);
  TRY(rdma_establish(client.id));
}

rdma_cm_id* accept_fully(End& server) {
  TRY(server.accept(server.channel.next()));
  return server.channel.next();
}

void whole_life_client(End& client) {
  show_id(client.id);
  show_qp_attrs(client.id);
  TRY(client.connect(57));
  TRY(client.connect(255));
  TRY(client.connect(56));
  TRY(client.connect());
  client.channel.next();
  show_qp_attrs(client.id);
  TRY(rdma_notify(client.id, IBV_EVENT_COMM_EST));
  TRY(rdma_establish(client.id));
  TRY(rdma_notify(client.id, IBV_EVENT_COMM_EST));
  meet();
  TRY(rdma_disconnect(client.id));
  meet();
  client.channel.show_quiet();  // The server has the DREQ, and has not yet answered.
  meet();
  client.channel.next();
  TRY(rdma_disconnect(client.id));
  show_qp_attrs(client.id);
  client.channel.next();
}

void whole_life_server(End& server) {
  rdma_cm_id* id = server.channel.next();
  show_id(id);
  show_qp_attrs(id);
  TRY(rdma_notify(id, IBV_EVENT_COMM_EST));
  TRY(rdma_disconnect(id));
  TRY(server.accept(id, 196));
  server.channel.next();
  show_qp_attrs(id);
  TRY(rdma_notify(id, IBV_EVENT_COMM_EST));
  TRY(rdma_notify(id, IBV_EVENT_QP_FATAL));
  TRY(reject(id, 0));
  meet();
  server.channel.next();
  meet();
  meet();
  TRY(rdma_disconnect(id));
  server.channel.next();
}

void with_options_client(End& client) {
  rdma_cm_id* id = client.channel.create();
  TRY(set_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{14}));
  TRY(rdma_resolve_addr(id, nullptr, rdma_get_peer_addr(client.id), kTimeoutMs));
  client.channel.next();
  TRY(set_option(id, RDMA_OPTION_ID_TOS, uint8_t{0x60}));
  TRY(rdma_resolve_route(id, kTimeoutMs));
  show_id(client.id = client.channel.next());
  connect_and_wait(client);
  show_qp_attrs(id);
  TRY(rdma_establish(id));
}

void with_options_server(End& server) {
  rdma_cm_id* id = server.channel.next();
  show_id(id);
  show_qp_attrs(id);
  TRY(set_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{9}));
  show_qp_attrs(id);
  TRY(server.accept(id));
  server.channel.next();
}

void with_own_path_client(End& client) {
  rdma_cm_id* id = client.channel.create();
  TRY(rdma_resolve_addr(id, nullptr, rdma_get_peer_addr(client.id), kTimeoutMs));
  client.channel.next();
  ibv_path_data data = altered_path(*client.id->route.path_rec);
  data.path.flowlabel_hoplimit = htobe32(client.id->route.path_rec->hop_limit);
  TRY(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data));
  client.id = client.channel.next();
  connect_fully(client);
}

void rejecting_server(End& server) {
  rdma_cm_id* id = server.channel.next();
  TRY(reject(id, server.id->ps == RDMA_PS_UDP ? 137 : 149));
  TRY(reject(id, server.id->ps == RDMA_PS_UDP ? 136 : 148));
  TRY(reject(id, 0));
  TRY(server.accept(id));
  server.channel.show_quiet();
}

void rejected_client(End& client) {
  connect_and_wait(client);
  TRY(client.connect());
  TRY(rdma_disconnect(client.id));
  client.channel.show_quiet();
}

void to_wrong_port(End& client) {
  client.id = client.channel.route_to({hosts.peer, 7399}, client.id->ps);
  rejected_client(client);
}

void migrating_server(End& server) {
  EventChannel second, third;
  TRY(readable(server.channel.fd(), kTimeoutMs));
  rdma_cm_id* id = server.channel.next();
  server.channel.migrate(server.id, second);
  server.channel.migrate(id, third);
  TRY(server.accept(id));
  third.next();
  meet();
  TRY(reject(second.next(), 1));
  server.channel.show_quiet();
  meet();
}

void migrating_client(End& client) {
  connect_fully(client);
  meet();
  End again{{}, nullptr, client.qp_num + 1000};
  again.id = again.channel.route_to({hosts.peer, ntohs(rdma_get_dst_port(client.id))});
  connect_and_wait(again);
  meet();
}

struct Case {
  const char* name;
  void (*client)(End&);
  void (*server)(End&);
  rdma_port_space space = RDMA_PS_TCP;
  bool ipv6 = false;
};

const Case kRefusals[] = {
    {"no listener", to_wrong_port, [](End&) {}},
    {"no datagram listener", to_wrong_port, [](End&) {}, RDMA_PS_UDP},
    {"a rejection with private data", rejected_client, rejecting_server},
    {"a datagram rejection", rejected_client, rejecting_server, RDMA_PS_UDP},
    {"too much private data in accept", connect_and_wait,
     [](End& server) { TRY(server.accept(server.channel.next(), 197)); }},
    {"establish in place of accept", connect_and_wait,
     [](End& server) { TRY(rdma_establish(server.channel.next())); }},
    {"the client rejects the response",
     [](End& client) {
       connect_and_wait(client);
       TRY(reject(client.id, 4));
       client.channel.show_quiet();
     },
     [](End& server) { accept_fully(server); }},
};

const Case kDestructions[] = {
    {"the server destroys a request", connect_and_wait,
     [](End& server) { TRY(server.channel.destroy(server.channel.next())); }},
    {"the server destroys a datagram request", connect_and_wait,
     [](End& server) { TRY(server.channel.destroy(server.channel.next())); }, RDMA_PS_UDP},
    {"the listener goes with a request unread", connect_and_wait,
     [](End& server) {
       TRY(readable(server.channel.fd(), kTimeoutMs));
       TRY(server.channel.destroy(server.id));
       server.channel.show_quiet();
     }},
    {"the client is destroyed while connecting",
     [](End& client) {
       TRY(client.connect());
       meet();
       TRY(client.channel.destroy(client.id));
       client.channel.show_quiet();
     },
     [](End& server) {
       rdma_cm_id* id = server.channel.next();
       meet();
       ibv_qp_attr attr{};
       attr.qp_state = IBV_QPS_INIT;
       // No event tells of it, but the request stops giving attributes.
       for (int mask = 0; rdma_init_qp_attr(id, &attr, &mask) == 0;) readable(server.channel.fd(), 10);
       TRY(server.accept(id));
       server.channel.show_quiet();
     }},
    {"the client is destroyed after the response",
     [](End& client) {
       connect_and_wait(client);
       TRY(client.channel.destroy(client.id));
     },
     [](End& server) { accept_fully(server); }},
    {"the server is destroyed after accepting",
     [](End& client) {
       connect_and_wait(client);
       meet();
       client.channel.next();
       TRY(rdma_establish(client.id));
     },
     [](End& server) {
       rdma_cm_id* id = server.channel.next();
       TRY(server.accept(id));
       meet();
       TRY(server.channel.destroy(id));
     }},
    {"the server is destroyed when connected",
     [](End& client) {
       connect_fully(client);
       client.channel.next();
     },
     [](End& server) { TRY(server.channel.destroy(accept_fully(server))); }},
};

void datagram_client(End& client) {
  show_id(client.id);
  show_qp_attrs(client.id);
  TRY(client.connect(181));
  TRY(client.connect(180));
  client.channel.next();
}

void datagram_server(End& server) {
  rdma_cm_id* id = server.channel.next();
  show_id(id);
  show_qp_attrs(id);
  TRY(server.accept(id, 136));
  TRY(server.accept(id));
  server.channel.show_quiet();
}

const Case kConnections[] = {
    {"a whole life", whole_life_client, whole_life_server},
    {"a whole life over IPv6", whole_life_client, whole_life_server, RDMA_PS_TCP, true},
    {"a datagram service", datagram_client, datagram_server, RDMA_PS_UDP},
    {"a datagram service over IPv6", datagram_client, datagram_server, RDMA_PS_UDP, true},
    {"the IB port space", connect_fully, [](End& server) { show_id(accept_fully(server)); }, RDMA_PS_IB},
    {"options", with_options_client, with_options_server},
    {"a path from the caller", with_own_path_client, [](End& server) { show_id(accept_fully(server)); }},
    {"a listener and a request migrate", migrating_client, migrating_server},
    {"notify in place of the RTU", connect_and_wait,
     [](End& server) {
       rdma_cm_id* id = server.channel.next();
       TRY(server.accept(id));
       TRY(rdma_notify(id, IBV_EVENT_COMM_EST));
       server.channel.next();
     }},
    {"both ends disconnect",
     [](End& client) {
       connect_fully(client);
       meet();
       TRY(rdma_disconnect(client.id));
       client.channel.next();
     },
     [](End& server) {
       rdma_cm_id* id = accept_fully(server);
       meet();
       TRY(rdma_disconnect(id));
       server.channel.next();
     }},
};

void play(const Case& test, bool server, int number) {
  say("%s", test.name);
  const int port = 7400 + number;
  End end{{}, nullptr, static_cast<uint32_t>((server ? 200 : 100) + number)};
  // Linux gives no datagram request to AF_IB's wildcard.
  const bool is_narrow = hosts.is_native && (test.space == RDMA_PS_UDP || test.ipv6);
  if (server) end.id = end.channel.listen({is_narrow ? hosts.own6 : "::", port}, test.space);
  meet();
  if (!server) end.id = end.channel.route_to({test.ipv6 ? hosts.peer6 : hosts.peer, port}, test.space);
  (server ? test.server : test.client)(end);
  meet();
}

}  // namespace

void run_paired(bool server) {
  int number = 0;
  for (const Case& test : kConnections) play(test, server, number++);
  for (const Case& test : kRefusals) play(test, server, number++);
  for (const Case& test : kDestructions) play(test, server, number++);
}

}  // namespace differential
