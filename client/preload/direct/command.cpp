#include "client/preload/direct/command.hpp"

#include <array>

#include "client/preload/direct/commands.hpp"

namespace madmux::preload::direct {
namespace {

std::optional<size_t> offset_of_id(uint32_t code) {
  switch (code) {
    case RDMA_USER_CM_CMD_DESTROY_ID: return offsetof(rdma_ucm_destroy_id, id);
    case RDMA_USER_CM_CMD_BIND_IP: return offsetof(rdma_ucm_bind_ip, id);
    case RDMA_USER_CM_CMD_RESOLVE_IP: return offsetof(rdma_ucm_resolve_ip, id);
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
    case RDMA_USER_CM_CMD_QUERY: return offsetof(rdma_ucm_query, id);
    case RDMA_USER_CM_CMD_CONNECT: return offsetof(rdma_ucm_connect, id);
    case RDMA_USER_CM_CMD_ACCEPT: return offsetof(rdma_ucm_accept, id);
    case RDMA_USER_CM_CMD_INIT_QP_ATTR: return offsetof(rdma_ucm_init_qp_attr, id);
    case RDMA_USER_CM_CMD_SET_OPTION: return offsetof(rdma_ucm_set_option, id);
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST: return offsetof(rdma_ucm_join_ip_mcast, id);
    case RDMA_USER_CM_CMD_JOIN_MCAST: return offsetof(rdma_ucm_join_mcast, id);
    case RDMA_USER_CM_CMD_MIGRATE_ID: return offsetof(rdma_ucm_migrate_id, id);
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
    case RDMA_USER_CM_CMD_LISTEN:
    case RDMA_USER_CM_CMD_REJECT:
    case RDMA_USER_CM_CMD_DISCONNECT:
    case RDMA_USER_CM_CMD_NOTIFY:
    case RDMA_USER_CM_CMD_BIND:
    case RDMA_USER_CM_CMD_RESOLVE_ADDR:
    case kResolveIbService:
    case kWriteCmEvent: return 0;
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Command> Command::parse(const void* data, size_t size) {
  if (!data) return std::nullopt;
  Command command;
  command.bytes_ = static_cast<const uint8_t*>(data);
  std::memcpy(&command.header_, data, sizeof command.header_);
  const bool fits = command.code() <= kWriteCmEvent && sizeof command.header_ + command.header_.in == size;
  return fits ? std::optional(command) : std::nullopt;
}

std::optional<size_t> Command::handle_offset() const {
  const auto offset = offset_of_id(code());
  if (!offset || *offset + sizeof(Handle) > header_.in) return std::nullopt;
  return sizeof header_ + *offset;
}

std::optional<Handle> Command::handle() const {
  const auto offset = handle_offset();
  if (!offset) return std::nullopt;
  Handle named = 0;
  std::memcpy(&named, bytes_ + *offset, sizeof named);
  return named;
}

int Command::send_for(int channel, Number id) const {
  const size_t size = sizeof header_ + header_.in;
  std::array<uint8_t, kLongestCommand> copy{};
  std::memcpy(copy.data(), bytes_, size);
  if (const auto offset = handle_offset()) std::memcpy(&copy[*offset], &id, sizeof id);
  return send_command(channel, copy.data(), size);
}

}  // namespace madmux::preload::direct
