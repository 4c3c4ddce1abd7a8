#include "client/preload/commands.hpp"

#include <fcntl.h>

#include <cstddef>
#include <utility>

#include "client/preload/hand_off.hpp"

namespace madmux::preload {
namespace {

std::optional<madmux_qp_type> qp_type_of(const rdma_ucm_create_id& create) {
  switch (create.ps) {
    case RDMA_PS_TCP: return MADMUX_QP_RC;
    case RDMA_PS_UDP:
    case RDMA_PS_IPOIB: return MADMUX_QP_UD;
    case RDMA_PS_IB: return static_cast<madmux_qp_type>(create.qp_type & 0xf);
    default: return std::nullopt;
  }
}

bool has_size(const __kernel_sockaddr_storage& address, size_t size) {
  return size != 0 && size == address_size(address.ss_family);
}

std::optional<sockaddr_ib> native_in(const __kernel_sockaddr_storage& address) {
  return address.ss_family == AF_IB ? std::optional(value_of<sockaddr_ib>(bytes_of(address))) : std::nullopt;
}

int resolve(Id& id, const rdma_ucm_resolve_addr& body) {
  if (body.reserved || (body.src_size && !has_size(body.src_addr, body.src_size)) ||
      !has_size(body.dst_addr, body.dst_size))
    return EINVAL;
  const auto source = native_in(body.src_addr), destination = native_in(body.dst_addr);
  if (body.src_addr.ss_family != AF_UNSPEC && source.has_value() != destination.has_value()) return EINVAL;
  if (destination) return id.resolve(source ? &*source : nullptr, *destination);
  return id.resolve(address_from(&body.src_addr), address_from(&body.dst_addr), body.timeout_ms);
}

int query(const Id& id, const Command& command, const rdma_ucm_query& asked) {
  constexpr size_t kLeast = offsetof(rdma_ucm_query_addr_resp, ibdev_index);
  switch (asked.option) {
    case RDMA_USER_CM_QUERY_ADDR: return command.respond(asked.response, id.query_addresses(), kLeast);
    case RDMA_USER_CM_QUERY_GID: return command.respond(asked.response, id.query_gids(), kLeast);
    case RDMA_USER_CM_QUERY_PATH: {
      const auto path = id.query_path();
      const struct {
        uint32_t count, reserved;
        ib_path_rec_data first;
      } paths{path.has_value(), 0, path.value_or(ib_path_rec_data{})};
      return command.respond(asked.response, paths, sizeof(rdma_ucm_query_path_resp));
    }
    case kQueryIbService: return id.query_service(command);
    default: return ENOSYS;
  }
}

// The starts of two commands of Linux 6.18.
struct ResolveIbService {
  uint32_t id;
};
struct WriteCmEvent {
  uint32_t id, reserved, event, status;
  uint64_t argument;
};

// rdma_resolve_addrinfo() does its own look-up, and reports the result through this too.
int write_cm_event(Id& id, const WriteCmEvent& body) {
  const CmEventType type{body.event};
  if ((type != CmEventType::User && type != CmEventType::Internal) || id.uid == 0) return EINVAL;
  rdma_ucm_event_resp event = event_of(type, static_cast<int>(body.status));
  memcpy(&event.param, &body.argument, sizeof body.argument);
  uint32_t token = 0;
  return id.report(event, token);
}

}  // namespace

template <typename Body, typename Action>
int CommandHandler::on_id(const ServedChannel& channel, const Command& command, Action action) {
  const auto body = command.as<Body>();
  if (command.body.size() < offsetof(Body, id) + sizeof body.id) return EINVAL;
  Id* id = nullptr;
  if (const int error = ids_.look_up(channel, body.id, id)) return error;
  if (id->is_removed() || channel.is_lost(daemon_)) return ENXIO;
  id->catch_up();
  return action(*id, body);
}

int CommandHandler::dispatch(ServedChannel& channel, const Command& command) {
  switch (command.code) {
    case RDMA_USER_CM_CMD_CREATE_ID: return create_id(channel, command);
    case RDMA_USER_CM_CMD_DESTROY_ID: return destroy_id(channel, command);
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
      return on_id<rdma_ucm_join_ip_mcast>(channel, command, [&](Id&, auto& body) {
        rdma_ucm_join_mcast full{body.response,
                                 body.uid,
                                 body.id,
                                 static_cast<uint16_t>(address_size(body.addr.sin6_family)),
                                 RDMA_MC_JOIN_FLAG_FULLMEMBER,
                                 {}};
        memcpy(&full.addr, &body.addr, sizeof body.addr);
        return join(command, full);
      });
    case RDMA_USER_CM_CMD_JOIN_MCAST:
      return on_id<rdma_ucm_join_mcast>(channel, command,
                                        [&](Id&, auto& body) { return join(command, body); });
    case RDMA_USER_CM_CMD_LEAVE_MCAST: return leave(channel, command);
    case RDMA_USER_CM_CMD_GET_OPTION: return ENOSYS;
    case RDMA_USER_CM_CMD_CONNECT:
      return on_id<rdma_ucm_connect>(channel, command, [](Id& id, auto& body) { return id.connect(body); });
    case RDMA_USER_CM_CMD_ACCEPT:
      return on_id<rdma_ucm_accept>(channel, command, [](Id& id, auto& body) { return id.accept(body); });
    case RDMA_USER_CM_CMD_REJECT:
      return on_id<rdma_ucm_reject>(channel, command, [](Id& id, auto& body) { return id.reject(body); });
    case RDMA_USER_CM_CMD_NOTIFY:
      return on_id<rdma_ucm_notify>(channel, command,
                                    [](Id& id, auto& body) { return id.notify(body.event); });
    case RDMA_USER_CM_CMD_DISCONNECT:
      return on_id<rdma_ucm_disconnect>(channel, command, [](Id& id, auto&) { return id.disconnect(); });
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
      return on_id<rdma_ucm_init_qp_attr>(channel, command, [&](Id& id, auto& body) {
        ib_uverbs_qp_attr attr{};
        const int error = id.qp_attr(body.qp_state, attr);
        return error ? error : command.respond(body.response, attr);
      });
    case kWriteCmEvent: return on_id<WriteCmEvent>(channel, command, write_cm_event);
    default: return dispatch_addressing(channel, command);
  }
}

int CommandHandler::dispatch_addressing(ServedChannel& channel, const Command& command) {
  switch (command.code) {
    case RDMA_USER_CM_CMD_BIND_IP:
      return on_id<rdma_ucm_bind_ip>(channel, command, [](Id& id, auto& body) {
        return address_size(body.addr.sin6_family) ? id.bind(address_from(&body.addr)) : EINVAL;
      });
    case RDMA_USER_CM_CMD_BIND:
      return on_id<rdma_ucm_bind>(channel, command, [](Id& id, auto& body) {
        if (body.reserved || !has_size(body.addr, body.addr_size)) return EINVAL;
        const auto native = native_in(body.addr);
        return native ? id.bind(*native) : id.bind(address_from(&body.addr));
      });
    case RDMA_USER_CM_CMD_LISTEN:
      return on_id<rdma_ucm_listen>(channel, command,
                                    [](Id& id, auto& body) { return id.listen(body.backlog); });
    case RDMA_USER_CM_CMD_RESOLVE_IP:
      return on_id<rdma_ucm_resolve_ip>(channel, command, [](Id& id, auto& body) {
        const Address source = address_from(&body.src_addr), destination = address_from(&body.dst_addr);
        if ((source.sa.sa_family && !is_ip(source)) || !is_ip(destination)) return EINVAL;
        return id.resolve(source, destination, body.timeout_ms);
      });
    case RDMA_USER_CM_CMD_RESOLVE_ADDR: return on_id<rdma_ucm_resolve_addr>(channel, command, resolve);
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE:
      return on_id<rdma_ucm_resolve_route>(channel, command, [](Id& id, auto& body) {
        return body.timeout_ms ? id.resolve_route(body.timeout_ms) : EINVAL;
      });
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
      return on_id<rdma_ucm_query>(channel, command, [&](Id& id, auto& body) {
        return command.respond(body.response, id.query_route(),
                               offsetof(rdma_ucm_query_route_resp, ibdev_index));
      });
    case RDMA_USER_CM_CMD_QUERY:
      return on_id<rdma_ucm_query>(channel, command,
                                   [&](Id& id, auto& body) { return query(id, command, body); });
    case RDMA_USER_CM_CMD_SET_OPTION: {
      const int error = on_id<rdma_ucm_set_option>(
          channel, command, [&](Id& id, auto& body) { return set_option(id, command, body); });
      // An ID that was exported counts as removed.
      const bool transfers = command.as<rdma_ucm_set_option>().level == MADMUX_RDMA_OPTION_LEVEL;
      return transfers && error == ENXIO && !channel.is_lost(daemon_) ? EINVAL : error;
    }
    case kResolveIbService:
      return on_id<ResolveIbService>(channel, command,
                                     [&](Id& id, auto&) { return id.resolve_service(command); });
    default: return EINVAL;
  }
}

int CommandHandler::create_id(ServedChannel& channel, const Command& command) {
  const auto create = command.as<rdma_ucm_create_id>();
  if (const int error = command.check_room(create.response, sizeof(rdma_ucm_create_id_resp))) return error;
  const auto qp_type = qp_type_of(create);
  if (!qp_type) return EINVAL;
  if (channel.is_lost(daemon_)) return ENODEV;
  const Handle handle = ids_.create(static_cast<madmux_port_space>(create.ps), *qp_type, channel);
  ids_.at(handle).uid = create.uid;
  return command.respond(create.response, rdma_ucm_create_id_resp{handle});
}

int CommandHandler::destroy_id(ServedChannel& channel, const Command& command) {
  const auto destroy = command.as<rdma_ucm_destroy_id>();
  if (const int error = command.check_room(destroy.response, sizeof(rdma_ucm_destroy_id_resp))) return error;
  Id* id = nullptr;
  if (const int error = ids_.look_up(channel, destroy.id, id)) return error;
  const rdma_ucm_destroy_id_resp response{id->events_reported};
  const bool may_have_events = id->in_daemon() != 0;
  id->destroy();
  ids_.forget(destroy.id);
  if (may_have_events) events_.drop_stale(channel, command.fd);
  return command.respond(destroy.response, response);
}

// As in Linux, this is the one use that a child has for a channel that came through fork().
int CommandHandler::migrate_id(ServedChannel& channel, const Command& command, ServedChannel* old) {
  const auto migrate = command.as<rdma_ucm_migrate_id>();
  const int fd = static_cast<int>(migrate.fd);
  if (!old) return fcntl(fd, F_GETFD) < 0 ? ENOENT : EINVAL;
  Id* id = nullptr;
  if (const int error = ids_.look_up(*old, migrate.id, id)) return error;
  if (const int error = command.respond(migrate.response, rdma_ucm_migrate_resp{id->events_reported}))
    return error;
  if (const int error = preload::migrate_id(daemon_, *id, fd, channel)) return error;
  events_.drop_stale(*old, fd);
  return 0;
}

int CommandHandler::join(const Command& command, const rdma_ucm_join_mcast& body) {
  if (const int error = command.check_room(body.response, sizeof(rdma_ucm_create_id_resp))) return error;
  if (!has_size(body.addr, body.addr_size) || body.join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) return EINVAL;
  const auto native = native_in(body.addr);
  const library::GroupBody wish{native ? gid_address(*native) : address_from(&body.addr), 0,
                                body.join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, native.has_value()};
  rdma_ucm_create_id_resp group{};
  if (const int error = ids_.add_group(body.id, body.uid, wish, group.id)) return error;
  return command.respond(body.response, group);
}

int CommandHandler::leave(ServedChannel& channel, const Command& command) {
  const auto body = command.as<rdma_ucm_destroy_id>();
  rdma_ucm_destroy_id_resp response{};
  if (const int error = command.check_room(body.response, sizeof response)) return error;
  if (const int error = ids_.leave_group(channel, body.id, response.events_reported)) return error;
  events_.drop_stale(channel, command.fd);
  return command.respond(body.response, response);
}

int CommandHandler::transfer(Id& id, const Command& command, const rdma_ucm_set_option& option) {
  auto* value = reinterpret_cast<madmux_rdma_transfer*>(option.optval);
  if (option.optname != MADMUX_RDMA_EXPORT && option.optname != MADMUX_RDMA_IMPORT) return ENOSYS;
  if (option.optlen != sizeof *value) return EINVAL;
  const int error = (option.optname == MADMUX_RDMA_EXPORT ? export_id : import_id)(daemon_, id, *value);
  events_.drop_stale(id.channel(), command.fd);
  return error;
}

int CommandHandler::set_option(Id& id, const Command& command, const rdma_ucm_set_option& option) {
  const auto* value = reinterpret_cast<const uint8_t*>(option.optval);
  if (!value && option.optlen) return EFAULT;
  if (option.level == MADMUX_RDMA_OPTION_LEVEL) return transfer(id, command, option);
  if (option.level == RDMA_OPTION_ID) return id.set_option(option.optname, value, option.optlen);
  if (option.level != RDMA_OPTION_IB || option.optname != RDMA_OPTION_IB_PATH) return ENOSYS;
  ib_path_rec_data path{};
  if (option.optlen % sizeof path) return EINVAL;
  for (size_t offset = 0; offset < option.optlen; offset += sizeof path) {
    memcpy(&path, value + offset, sizeof path);
    if (path.flags == kPrimaryPath) return id.set_path(unpack_path(path));
  }
  return EINVAL;
}

}  // namespace madmux::preload
