#include "ends.hpp"

#include <err.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

namespace hand_off {
namespace {

constexpr int kPatienceMs = 60'000;

}  // namespace

sockaddr_in own_address{};

void must(bool holds, const char* what, const char* file, int line) {
  if (!holds) err(1, "%s:%d: not %s", file, line, what);
}

rdma_event_channel* open_channel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  MUST(channel);
  return channel;
}

bool has_event(rdma_event_channel* channel, int timeout_ms) {
  pollfd watched{channel->fd, POLLIN, 0};
  return poll(&watched, 1, timeout_ms) == 1;
}

Arrival expect(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  if (!has_event(channel, kPatienceMs)) errx(1, "no %s", rdma_event_str(type));
  MUST(rdma_get_cm_event(channel, &event) == 0);
  if (event->event != type)
    errx(1, "%s with status %d instead of %s", rdma_event_str(event->event), event->status,
         rdma_event_str(type));
  const auto* data = static_cast<const char*>(event->param.conn.private_data);
  Arrival arrival{event->id, event->listen_id,
                  data ? std::string(data, strnlen(data, event->param.conn.private_data_len)) : ""};
  rdma_ack_cm_event(event);
  return arrival;
}

sockaddr_in next_port(sockaddr_in address, int distance) {
  address.sin_port = htons(ntohs(address.sin_port) + distance);
  return address;
}

rdma_cm_id* listen_at(sockaddr_in address, rdma_port_space space) {
  rdma_cm_id* id = nullptr;
  MUST(rdma_create_id(open_channel(), &id, nullptr, space) == 0);
  MUST(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)) == 0);
  MUST(rdma_listen(id, 64) == 0);
  return id;
}

void give_qp(rdma_cm_id* id) {
  ibv_qp_init_attr wanted{};
  wanted.cap = {1, 1, 1, 1, 0};
  wanted.qp_type = id->qp_type;
  wanted.sq_sig_all = 1;
  MUST(rdma_create_qp(id, nullptr, &wanted) == 0);
}

rdma_cm_id* ask(const std::string& private_data, sockaddr_in address, rdma_port_space space) {
  return ask(private_data, reinterpret_cast<sockaddr*>(&address), space);
}

rdma_cm_id* ask(const std::string& private_data, sockaddr* address, rdma_port_space space) {
  rdma_cm_id* id = nullptr;
  MUST(rdma_create_id(open_channel(), &id, nullptr, space) == 0);
  MUST(rdma_resolve_addr(id, nullptr, address, kPatienceMs) == 0);
  expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  MUST(rdma_resolve_route(id, kPatienceMs) == 0);
  expect(id->channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  give_qp(id);
  rdma_conn_param parameters{};
  parameters.private_data = private_data.data();
  parameters.private_data_len = private_data.size();
  parameters.retry_count = parameters.rnr_retry_count = 7;
  MUST(rdma_connect(id, &parameters) == 0);
  return id;
}

// On a channel of its own, since the listener's may have more requests.
void accept_and_establish(rdma_cm_id* request, rdma_cm_id* client) {
  MUST(rdma_migrate_id(request, open_channel()) == 0);
  give_qp(request);
  MUST(rdma_accept(request, nullptr) == 0);
  expect(client->channel, RDMA_CM_EVENT_ESTABLISHED);
  MUST(expect(request->channel, RDMA_CM_EVENT_ESTABLISHED).id == request);
}

int give_away(rdma_cm_id* id) {
  const int fd = madmux_rdma_export(id);
  MUST(fd >= 0);
  MUST(rdma_destroy_id(id) == 0);
  return fd;
}

rdma_cm_id* take(rdma_event_channel* channel, int fd) {
  rdma_cm_id* listener = nullptr;
  MUST(madmux_rdma_import(channel, fd, &listener, nullptr) == 0);
  close(fd);
  return listener;
}

int import_error(int fd) {
  rdma_cm_id* listener = nullptr;
  return madmux_rdma_import(open_channel(), fd, &listener, nullptr) == 0 ? 0 : errno;
}

pid_t start_child(const std::function<void()>& action) {
  const pid_t child = fork();
  MUST(child >= 0);
  if (child != 0) return child;
  action();
  _exit(0);
}

void await_child(pid_t child) {
  int status = -1;
  MUST(waitpid(child, &status, 0) == child && status == 0);
}

}  // namespace hand_off
