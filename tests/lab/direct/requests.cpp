// Handing over a request.

#include <fcntl.h>
#include <infiniband/ib.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "ends.hpp"
#include "forgery.hpp"

namespace hand_off {
namespace {

rdma_cm_id* next_request(rdma_cm_id* listener) {
  return expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
}

}  // namespace

// On InfiniBand: a listener moves, and then its request.
void gids_as_addresses() {
  const ibv_gid own_gid = listen_at(next_port(own_address))->route.addr.addr.ibaddr.sgid;
  sockaddr_ib address{AF_IB,      UINT16_MAX, 0, {}, htobe64(RDMA_IB_IP_PS_TCP | ntohs(own_address.sin_port)),
                      UINT64_MAX, 0};
  std::ranges::copy(own_gid.raw, address.sib_addr.sib_raw);
  auto* named = reinterpret_cast<sockaddr*>(&address);
  rdma_cm_id* listener = nullptr;
  MUST(rdma_create_id(open_channel(), &listener, nullptr, RDMA_PS_TCP) == 0);
  MUST(rdma_bind_addr(listener, named) == 0 && rdma_listen(listener, 1) == 0);
  listener = take(open_channel(), give_away(listener));
  rdma_cm_id* client = ask("", named, RDMA_PS_TCP);
  rdma_cm_id* request = next_request(take(open_channel(), give_away(next_request(listener))));
  const auto* local = reinterpret_cast<const sockaddr_ib*>(rdma_get_local_addr(request));
  MUST(local->sib_family == AF_IB && local->sib_sid == address.sib_sid);
  accept_and_establish(request, client);
}

void request_keeps_its_data() {
  rdma_cm_id *listener = listen_at(), *client = ask("hello"), *given = next_request(listener),
             *stand_in = nullptr;
  const int fd = madmux_rdma_export(given);
  MUST(fd >= 0 && fcntl(fd, F_GETFD) == FD_CLOEXEC);
  MUST(madmux_rdma_export(given) == -1 && errno == EINVAL);

  rdma_event_channel* channel = open_channel();
  int context = 0;
  MUST(madmux_rdma_import(channel, fd, &stand_in, &context) == 0);
  MUST(has_event(channel, 0));
  const Arrival request = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  MUST(request.private_data == "hello" && request.listener == stand_in && request.id->context == &context);
  MUST(rdma_get_src_port(request.id) == own_address.sin_port);
  MUST(rdma_destroy_id(given) == 0 && rdma_destroy_id(stand_in) == 0);
  MUST(import_error(fd) == ESTALE);
  close(fd);

  accept_and_establish(request.id, client);
  MUST(madmux_rdma_export(request.id) == -1 && errno == EINVAL);
  MUST(import_error(open("/dev/null", O_RDONLY)) == EINVAL);
  MUST(import_error(900) == EBADF);
  MUST(rdma_disconnect(request.id) == 0);
  expect(client->channel, RDMA_CM_EVENT_DISCONNECTED);
}

void datagram_request() {
  rdma_cm_id *listener = listen_at(own_address, RDMA_PS_UDP),
             *client = ask("hello", own_address, RDMA_PS_UDP);
  rdma_cm_id* request = next_request(take(open_channel(), give_away(next_request(listener))));
  MUST(request->ps == RDMA_PS_UDP && request->qp_type == IBV_QPT_UD);
  give_qp(request);
  MUST(rdma_accept(request, nullptr) == 0);
  expect(client->channel, RDMA_CM_EVENT_ESTABLISHED);
}

void closing_rejects() {
  rdma_cm_id *listener = listen_at(), *client = ask("first");
  close(give_away(next_request(listener)));
  expect(client->channel, RDMA_CM_EVENT_REJECTED);

  client = ask("second");
  rdma_event_channel* channel = open_channel();
  MUST(rdma_destroy_id(take(channel, give_away(next_request(listener)))) == 0);
  expect(client->channel, RDMA_CM_EVENT_REJECTED);
}

void withdrawn_request() {
  rdma_cm_id *listener = listen_at(), *client = ask("gone");
  const int fd = give_away(next_request(listener));
  rdma_destroy_qp(client);
  MUST(rdma_destroy_id(client) == 0);
  ask("after the REJ");
  next_request(listener);
  MUST(import_error(fd) == ESTALE);
}

// The kernel gives the exported ID's number to one of the new ones.
void number_is_used_again() {
  rdma_cm_id *listener = listen_at(), *client = ask("first"), *given = next_request(listener);
  close(madmux_rdma_export(given));
  expect(client->channel, RDMA_CM_EVENT_REJECTED);
  std::array<rdma_cm_id*, 16> fresh{};
  for (rdma_cm_id*& id : fresh) MUST(rdma_create_id(listener->channel, &id, nullptr, RDMA_PS_TCP) == 0);
  MUST(rdma_destroy_id(given) == 0);
  for (rdma_cm_id* id : fresh) {
    MUST(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&own_address), 60'000) == 0);
    MUST(expect(id->channel, RDMA_CM_EVENT_ADDR_RESOLVED).id == id);
    MUST(rdma_destroy_id(id) == 0);
  }
}

// A giver may be another user, who must not get at the IDs that the importer has.
void altered_hand_off() {
  const int given = give_away(listen_at());
  const uint32_t own = listener_in(given);
  rdma_cm_id* listener = take(open_channel(), given);
  for (const Lie lie : {Lie::EventType, Lie::Bell, Lie::Request, Lie::Listener, Lie::Seal}) {
    rdma_cm_id *client = ask("hello"), *stand_in = nullptr;
    const int honest = give_away(next_request(listener)), forged = forge(honest, lie, own);
    MUST(forged >= 0 && madmux_rdma_import(listener->channel, forged, &stand_in, nullptr) == -1);
    MUST(errno == (lie == Lie::Seal ? ESTALE : EINVAL));
    close(honest);
    close(forged);
    expect(client->channel, RDMA_CM_EVENT_REJECTED);
    MUST(!has_event(listener->channel, 0));
  }
  rdma_cm_id* client = ask("honest");
  accept_and_establish(next_request(listener), client);
}

void out_of_descriptors() {
  rdma_cm_id *listener = listen_at(), *client = ask("hello"), *given = next_request(listener),
             *stand_in = nullptr;
  rdma_event_channel* channel = open_channel();
  rlimit usual{};
  MUST(getrlimit(RLIMIT_NOFILE, &usual) == 0);
  // Gives `call` no free descriptor, then one, and so on, until it succeeds.
  const auto with_fewest = [&](const auto& call) {
    const int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    int result = -1, failures = -1;
    for (rlimit scarce{static_cast<rlim_t>(lowest_free), usual.rlim_max}; result < 0;
         ++scarce.rlim_cur, ++failures) {
      MUST(setrlimit(RLIMIT_NOFILE, &scarce) == 0);
      result = call();
      MUST(result >= 0 || errno == EMFILE);
    }
    MUST(setrlimit(RLIMIT_NOFILE, &usual) == 0 && failures > 0);
    return result;
  };
  const int fd = with_fewest([&] { return madmux_rdma_export(given); });
  with_fewest([&] { return madmux_rdma_import(channel, fd, &stand_in, nullptr); });
  accept_and_establish(next_request(stand_in), client);
}

}  // namespace hand_off
