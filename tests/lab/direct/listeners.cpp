// Handing over a listener.

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <map>
#include <thread>

#include "ends.hpp"

namespace hand_off {
namespace {

using Clients = std::map<std::string, rdma_cm_id*>;

// A request that reaches another listener shows that those before it have arrived.
void add_clients(Clients& clients, std::initializer_list<const char*> names) {
  for (const char* name : names) clients[name] = ask(name);
  static const rdma_cm_id* const other = listen_at(next_port(own_address, 5));
  ask("", next_port(own_address, 5));
  MUST(rdma_reject(expect(other->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id, nullptr, 0) == 0);
}

void serve_all(rdma_cm_id* listener, Clients& clients) {
  while (!clients.empty()) {
    const Arrival request = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    MUST(request.listener == listener && clients.contains(request.private_data));
    accept_and_establish(request.id, clients.extract(request.private_data).mapped());
  }
}

// Sends `fd`, or if that is -1, receives one.
int pass_descriptor(int socket, int fd) {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  msghdr message{nullptr, 0, &content, 1, control.data(), control.size(), 0};
  cmsghdr* rights = CMSG_FIRSTHDR(&message);
  *rights = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  MUST((fd >= 0 ? sendmsg(socket, &message, 0) : recvmsg(socket, &message, 0)) == 1);
  memcpy(&fd, CMSG_DATA(rights), sizeof fd);
  return fd;
}

}  // namespace

void listener_keeps_its_backlog() {
  Clients clients;
  rdma_cm_id* listener = listen_at();
  ibv_context* device = listener->verbs;
  rdma_event_channel* old_channel = listener->channel;
  add_clients(clients, {"unread 1", "unread 2"});
  const int fd = give_away(listener), copy = dup(fd);
  rdma_destroy_event_channel(old_channel);
  add_clients(clients, {"on the way 1", "on the way 2"});
  listener = take(open_channel(), fd);
  MUST(import_error(copy) == ESTALE);
  close(copy);
  MUST(device && listener->verbs == device && listener->port_num == 1);
  MUST(rdma_get_src_port(listener) == own_address.sin_port);
  add_clients(clients, {"later"});
  serve_all(listener, clients);
  MUST(rdma_destroy_id(listener) == 0);
}

void listener_is_passed_on() {
  Clients clients;
  sockaddr_in anywhere = own_address;
  anywhere.sin_addr = {};
  rdma_cm_id* listener = listen_at(anywhere);
  add_clients(clients, {"read by the first"});
  serve_all(listener, clients);
  for (const auto& [before, during] : {std::pair{"a", "b"}, {"c", "d"}}) {
    add_clients(clients, {before});
    const int fd = give_away(listener);
    add_clients(clients, {during});
    listener = take(open_channel(), fd);
  }
  MUST(!listener->verbs);
  MUST(rdma_migrate_id(listener, open_channel()) == 0);
  serve_all(listener, clients);
  MUST(rdma_destroy_id(listener) == 0);
}

void listener_ends_with_its_backlog() {
  Clients clients;
  rdma_cm_id* listener = listen_at();
  add_clients(clients, {"unread"});
  const int fd = give_away(listener);
  add_clients(clients, {"on the way"});
  MUST(rdma_destroy_id(take(open_channel(), fd)) == 0);
  for (const auto& [name, client] : clients) expect(client->channel, RDMA_CM_EVENT_REJECTED);
  listen_at();
}

// Children of one parent make the same allocations, so the kernel knows both listeners by the same pointer.
void listeners_of_twins() {
  std::array<int, 2> sockets{};
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0);
  for (const int twin : {0, 1}) {
    await_child(start_child(
        [&] { pass_descriptor(sockets[0], give_away(listen_at(next_port(own_address, twin)))); }));
  }
  rdma_event_channel* channel = open_channel();
  std::array<rdma_cm_id*, 2> listeners{};
  for (rdma_cm_id*& listener : listeners) listener = take(channel, pass_descriptor(sockets[1], -1));
  for (const int twin : {0, 1, 0}) {
    Clients clients{{"hello", ask("hello", next_port(own_address, twin))}};
    serve_all(listeners.at(twin), clients);
  }
}

void listener_under_load() {
  constexpr int kClients = 20;
  rdma_cm_id* listener = listen_at();
  const std::array channels{open_channel(), open_channel()};
  const std::jthread clients([] {
    for (int count = 0; count < kClients; ++count)
      MUST(expect(ask("hello")->channel, RDMA_CM_EVENT_REJECTED).private_data == "seen");
  });
  for (int seen = 0, moves = 1; seen < kClients; ++moves) {
    listener = take(channels.at(moves % 2), give_away(listener));
    if (moves % 3 != 0 || !has_event(listener->channel, 0)) continue;
    rdma_cm_id* request = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    MUST(rdma_reject(request, "seen", 4) == 0 && rdma_destroy_id(request) == 0);
    ++seen;
  }
}

}  // namespace hand_off
