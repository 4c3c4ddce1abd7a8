// Connections that the owner asks for.

#include <algorithm>
#include <array>

#include "src/proxy/handshakes.hpp"
#include "src/proxy/relay.hpp"

namespace madmux::proxy {
namespace {

constexpr int kResolveTimeoutMs = 10000;
constexpr uint8_t kReadDepth = 16;

// The caller gives up by closing its end of `call`.
CmEvent await_event(CmId& id, const Call& call) {
  for (;;) {
    std::array<pollfd, 2> watched{{{id.fd(), POLLIN, 0}, {call.replies.get(), 0, 0}}};
    wait_for(watched);
    if (watched[1].revents) raise_error(ECANCELED);
    if (auto event = id.next_event(); event && event->type != RDMA_CM_EVENT_ADDR_CHANGE)
      return std::move(*event);
  }
}

void resolve(CmId& id, const Call& call, Endpoints endpoints) {
  const auto expect = [&](rdma_cm_event_type type) {
    if (const CmEvent event = await_event(id, call); event.type != type) raise_error(event.error());
  };
  sockaddr* source = endpoints.local.any.sa_family == AF_UNSPEC ? nullptr : &endpoints.local.any;
  check_errno(::rdma_resolve_addr(id.get(), source, &endpoints.peer.any, kResolveTimeoutMs) == 0);
  expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  check_errno(::rdma_resolve_route(id.get(), kResolveTimeoutMs) == 0);
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
}

}  // namespace

void serve_connect(Call& call, const Endpoints& endpoints, ByteView data) {
  CmId id;
  resolve(id, call, endpoints);
  madmux_socket_info info = id.describe(endpoints.options);
  id.choose_depths(info, kReadDepth, kReadDepth);
  std::optional<Relay> relay(std::in_place, id, info);
  rdma_conn_param parameters = connection_parameters(info, data);
  check_errno(::rdma_connect(id.get(), &parameters) == 0);
  const CmEvent answer = await_event(id, call);
  if (answer.type != RDMA_CM_EVENT_ESTABLISHED) {
    send_reply(call.replies.get(), answer.error(), answer.data);
    return;
  }

  // On iWARP the driver agrees on the depths, and keeps to them.
  if (!info.iwarp) {
    info.initiator_depth = std::min(info.initiator_depth, answer.initiator_depth);
    info.responder_resources = std::min(info.responder_resources, answer.responder_resources);
  }
  relay->establish(info);
  OwnerSocket owner(info);
  check_errno(send_reply(call.replies.get(), 0, answer.data, owner.take_owners_end().get()));
  call.replies.reset();
  if (!relay->run(owner)) return;
  relay.reset();
  id.await_disconnect();
}

}  // namespace madmux::proxy
