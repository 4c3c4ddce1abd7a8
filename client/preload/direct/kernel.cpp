#include "client/preload/direct/kernel.hpp"

#include <endian.h>
#include <infiniband/ib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace madmux::preload::direct {
namespace {

constexpr uint8_t kReliableConnected = 2;  // IBV_QPT_RC
constexpr uint32_t kQpStateInit = 1, kResolveTimeoutMs = 1000;

uint64_t address_of(void* response) { return reinterpret_cast<uintptr_t>(response); }

template <typename Body>
int send_body(int channel, uint32_t code, const Body& body, uint16_t room = 0) {
  const struct {
    rdma_ucm_cmd_hdr header;
    Body body;
  } command{{code, sizeof body, room}, body};
  return send_command(channel, &command, sizeof command);
}

}  // namespace

int send_command(int channel, const void* command, size_t size) {
  return ::syscall(SYS_write, channel, command, size) < 0 ? errno : 0;
}

// The kernel checks the caller first, and has never had this command.
int check_access(int channel) {
  const int error = send_body(channel, RDMA_USER_CM_CMD_GET_OPTION, uint64_t{0});
  return error == ENOSYS ? 0 : error;
}

int create_spare_id(int channel, uint64_t uid, Number& id) {
  const rdma_ucm_create_id create{uid, address_of(&id), RDMA_PS_IB, kReliableConnected, {}};
  return send_body(channel, RDMA_USER_CM_CMD_CREATE_ID, create, sizeof id);
}

int bind_id(int channel, Number id, ByteView address) {
  return send_body(channel, RDMA_USER_CM_CMD_BIND,
                   rdma_ucm_bind{id, static_cast<uint16_t>(address.size()), 0,
                                 value_of<__kernel_sockaddr_storage>(address)});
}

int resolve_own_address(int channel, Number id, const sockaddr_in6& address) {
  return send_body(channel, RDMA_USER_CM_CMD_RESOLVE_IP,
                   rdma_ucm_resolve_ip{address, address, id, kResolveTimeoutMs});
}

int destroy_id(int channel, Number id, uint32_t* reported) {
  uint32_t unused = 0;
  const rdma_ucm_destroy_id destroy{address_of(reported ? reported : &unused), id, 0};
  return send_body(channel, RDMA_USER_CM_CMD_DESTROY_ID, destroy, sizeof unused);
}

int migrate_id(int from, int to, Number id, uint32_t* reported) {
  uint32_t unused = 0;
  const rdma_ucm_migrate_id migrate{address_of(reported ? reported : &unused), id,
                                    static_cast<uint32_t>(from)};
  return send_body(to, RDMA_USER_CM_CMD_MIGRATE_ID, migrate, sizeof unused);
}

int get_event(int channel, Event& event) {
  return send_body(channel, RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{address_of(&event)}, sizeof event);
}

bool is_withdrawn(int channel, Number request) {
  ib_uverbs_qp_attr unused{};
  const rdma_ucm_init_qp_attr ask{address_of(&unused), request, kQpStateInit};
  return send_body(channel, RDMA_USER_CM_CMD_INIT_QP_ATTR, ask, sizeof unused) == EINVAL;
}

int query_local_end(int channel, Number id, LocalEnd& end) {
  rdma_ucm_query_addr_resp response{};
  const auto query = [&](uint32_t option) {
    return send_body(channel, RDMA_USER_CM_CMD_QUERY, rdma_ucm_query{address_of(&response), id, option},
                     sizeof response);
  };
  if (const int error = query(RDMA_USER_CM_QUERY_ADDR)) return error;
  std::memcpy(&end.address, &response.src_addr, sizeof end.address);
  if (const int error = query(RDMA_USER_CM_QUERY_GID)) return error;
  sockaddr_ib native{};
  std::memcpy(&native, &response.src_addr, sizeof native);
  end.service = be64toh(native.sib_sid);
  return 0;
}

}  // namespace madmux::preload::direct
