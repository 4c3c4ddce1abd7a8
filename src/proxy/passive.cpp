// Listeners, and the connections that come to them.

#include <syslog.h>

#include <algorithm>
#include <array>
#include <climits>

#include "src/proxy/handshakes.hpp"
#include "src/proxy/relay.hpp"
#include "src/proxy/threads.hpp"

namespace madmux::proxy {
namespace {

constexpr int kDefaultBacklog = 1024;

// Nothing if the holders have closed the request.
std::optional<Call> await_answer(CmId& id, const OwnerSocket& owner) {
  for (;;) {
    std::array<pollfd, 2> watched{{{id.fd(), POLLIN, 0}, {owner.fd(), POLLIN, 0}}};
    wait_for(watched);
    if (const auto event = watched[0].revents ? id.next_event() : std::nullopt) {
      if (event->type != RDMA_CM_EVENT_ADDR_CHANGE)
        raise_error(event->type == RDMA_CM_EVENT_DEVICE_REMOVAL ? ENODEV : ECONNABORTED);
    }
    if (watched[1].revents) return receive_call(owner.fd());
  }
}

void serve_request(CmId& id, OwnerSocket& owner, const madmux_socket_info& info) {
  owner.name_this_thread();
  std::optional<Call> call;
  std::optional<Relay> relay;
  bool is_answered = false;
  const int error = error_of([&] {
    if (!(call = await_answer(id, owner))) return;
    if (call->op != Op::Accept && call->op != Op::Reject) {
      call.reset();  // Its descriptor is not for a reply.
      raise_error(ENOTCONN);
    }
    rdma_conn_param parameters = connection_parameters(info, call->body);
    if (call->op == Op::Accept) relay.emplace(id, info);
    check_errno((relay ? ::rdma_accept(id.get(), &parameters)
                       : ::rdma_reject(id.get(), parameters.private_data, parameters.private_data_len)) == 0);
    is_answered = true;
  });
  if (!is_answered) ::rdma_reject(id.get(), nullptr, 0);
  if (!is_answered || !relay) owner.end(error != 0 ? error : ECONNABORTED);
  if (call) send_reply(call->replies.get(), error);
  call.reset();
  if (!is_answered || !relay || !relay->run(owner)) return;
  relay.reset();
  id.await_disconnect();
}

// On failure the request's ID is destroyed, which rejects it.
void pass_request(CmEvent& event, const madmux_socket_options& options, int listener) {
  CmId id(std::move(event.request));
  madmux_socket_info info = id.describe(options);
  id.choose_depths(info, event.initiator_depth, event.responder_resources);
  OwnerSocket owner(info);
  const UniqueFd request = owner.take_owners_end();
  start_thread(
      [id = std::move(id), owner = std::move(owner), info]() mutable { serve_request(id, owner, info); });
  check_errno(send_reply(listener, 0, event.data, request.get()) || errno == EPIPE);
}

// While the socket is full, requests stay in the CM, whose backlog has their senders try again.
void pass_requests(CmId& id, const madmux_socket_options& options, int listener) {
  for (int last_error = 0;;) {
    pollfd room{listener, POLLOUT, 0};
    wait_for({&room, 1});
    std::array<pollfd, 2> watched{{{id.fd(), POLLIN, 0}, {listener, 0, 0}}};
    wait_for(watched);
    if (watched[1].revents) return;
    auto event = id.next_event();
    if (event && event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) raise_error(ENODEV);
    if (!event || !event->request) continue;
    const int error = error_of([&] { pass_request(*event, options, listener); });
    // No holder hears of these requests, so the log has to say it.
    if (error != 0 && error != last_error) {
      ::syslog(LOG_WARNING,
               "rejecting requests to port %u: %s; raise the proxy's limits on descriptors and tasks",
               ntohs(::rdma_get_src_port(id.get())), std::generic_category().message(error).c_str());
    }
    if (error != 0) last_error = error;
  }
}

}  // namespace

void serve_listener(Call& call, const Endpoints& endpoints) {
  std::optional<CmId> id(std::in_place);
  madmux_socket_address address = endpoints.local;
  const madmux_socket_options& options = endpoints.options;
  check_errno(::rdma_bind_addr(id->get(), &address.any) == 0);
  const int backlog =
      options.backlog ? static_cast<int>(std::min<uint32_t>(options.backlog, INT_MAX)) : kDefaultBacklog;
  check_errno(::rdma_listen(id->get(), backlog) == 0);
  madmux_socket_info info = id->describe(options);
  info.listener = 1;
  OwnerSocket owner(info);
  owner.name_this_thread();
  check_errno(send_reply(call.replies.get(), 0, {}, owner.take_owners_end().get()));
  call.replies.reset();

  const int error = error_of([&] { pass_requests(*id, options, owner.fd()); });
  id.reset();
  owner.end(error);
}

}  // namespace madmux::proxy
