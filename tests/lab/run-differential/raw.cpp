// Commands written straight to the device: bad ones, and those that librdmacm uses only where AF_IB works.

#include <fcntl.h>
#include <infiniband/ib.h>
#include <netinet/in.h>
#include <unistd.h>
// After glibc's socket addresses.
#include <rdma/rdma_user_cm.h>

#include <cstdint>
#include <cstring>

#include "cases.hpp"

namespace differential {
namespace {

template <typename Body>
long command(int fd, uint32_t code, const Body& body, uint16_t room = 0) {
  const struct {
    rdma_ucm_cmd_hdr header;
    Body body;
  } message{{code, sizeof body, room}, body};
  return write(fd, &message, sizeof message) < 0 ? -1 : 0;
}

uint64_t at(void* response) { return reinterpret_cast<uintptr_t>(response); }

void show_next_event(int fd) {
  rdma_ucm_event_resp event{};
  TRY(command(fd, RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{at(&event)}, 8));
  TRY(command(fd, RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{at(&event)}, sizeof event));
  say("    event %u status %u uid %llu", event.event, event.status, event.uid);
}

void show_queries(int fd, uint32_t id) {
  rdma_ucm_query_addr_resp addresses{};
  for (const uint32_t option : {RDMA_USER_CM_QUERY_ADDR, RDMA_USER_CM_QUERY_GID}) {
    TRY(command(fd, RDMA_USER_CM_CMD_QUERY, rdma_ucm_query{at(&addresses), id, option}, sizeof addresses));
    say("    sizes %d/%d families %d/%d port %d pkey %#x device %d index %d", addresses.src_size,
        addresses.dst_size, addresses.src_addr.ss_family, addresses.dst_addr.ss_family, addresses.port_num,
        addresses.pkey, addresses.node_guid != 0, addresses.ibdev_index);
  }
  rdma_ucm_query_route_resp route{};
  TRY(command(fd, RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query{at(&route), id, 0}, sizeof route));
  TRY(route.ibdev_index);
  sockaddr_ib source{}, destination{};
  memcpy(&source, &addresses.src_addr, sizeof source);
  memcpy(&destination, &addresses.dst_addr, sizeof destination);
  say("    services %#lx/%#lx", be64toh(source.sib_sid), be64toh(destination.sib_sid));
  struct {
    uint32_t count, reserved;
    ib_path_rec_data first;
  } paths{};
  TRY(command(fd, RDMA_USER_CM_CMD_QUERY, rdma_ucm_query{at(&paths), id, RDMA_USER_CM_QUERY_PATH},
              sizeof paths));
  constexpr int kPkeyWord = 12, kMtuWord = 13;
  say("    %u paths, flags %#x, words %#x %#x", paths.count, paths.first.flags,
      ntohl(paths.first.path_rec[kPkeyWord]), ntohl(paths.first.path_rec[kMtuWord]));
  TRY(command(fd, RDMA_USER_CM_CMD_QUERY, rdma_ucm_query{at(&paths), id, 9}, sizeof paths));
}

void bind_and_resolve(int fd, uint32_t id) {
  rdma_ucm_bind bind{};
  bind.id = id;
  memcpy(&bind.addr, Address(hosts.own, 7320).get(), sizeof bind.addr);
  TRY(command(fd, RDMA_USER_CM_CMD_BIND, bind));
  bind.addr_size = sizeof(sockaddr_in);
  TRY(command(fd, RDMA_USER_CM_CMD_BIND, bind));
  rdma_ucm_resolve_addr resolve{};
  resolve.id = id;
  resolve.timeout_ms = kTimeoutMs;
  memcpy(&resolve.dst_addr, Address(hosts.peer, 7321).get(), sizeof resolve.dst_addr);
  TRY(command(fd, RDMA_USER_CM_CMD_RESOLVE_ADDR, resolve));
  resolve.dst_size = sizeof(sockaddr_in);
  TRY(command(fd, RDMA_USER_CM_CMD_RESOLVE_ADDR, resolve));
  show_next_event(fd);
  show_queries(fd, id);
  TRY(command(fd, RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{id, kTimeoutMs}));
  show_next_event(fd);
  show_queries(fd, id);
}

}  // namespace

void run_raw() {
  say("raw commands");
  const int fd = open("/dev/infiniband/rdma_cm", O_RDWR), other = open("/dev/infiniband/rdma_cm", O_RDWR);
  const rdma_ucm_cmd_hdr lone_header{RDMA_USER_CM_CMD_LISTEN, 8, 0};
  TRY(write(fd, &lone_header, 3));
  TRY(write(fd, &lone_header, sizeof lone_header));
  TRY(command(fd, 99, uint64_t{0}));
  TRY(command(fd, RDMA_USER_CM_CMD_GET_OPTION, uint64_t{0}));
  TRY(command(fd, RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{999'999, 1}));

  uint32_t id = 0, events = 0;
  const rdma_ucm_create_id create{42, at(&id), RDMA_PS_TCP, 0, {}};
  TRY(command(fd, RDMA_USER_CM_CMD_CREATE_ID, create, 0));
  TRY(command(fd, RDMA_USER_CM_CMD_CREATE_ID, create, sizeof id));
  TRY(command(other, RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id, 1}));
  TRY(command(other, RDMA_USER_CM_CMD_MIGRATE_ID, rdma_ucm_migrate_id{at(&events), id, 999}, sizeof events));
  TRY(command(other, RDMA_USER_CM_CMD_MIGRATE_ID, rdma_ucm_migrate_id{at(&events), id, 1}, sizeof events));
  bind_and_resolve(fd, id);
  const rdma_ucm_destroy_id destroy{at(&events), id, 0};
  TRY(command(fd, RDMA_USER_CM_CMD_DESTROY_ID, destroy, sizeof events));
  TRY(events);
  TRY(command(fd, RDMA_USER_CM_CMD_DESTROY_ID, destroy, sizeof events));
  close(fd);
  close(other);
}

}  // namespace differential
