#include "src/kernel_cm/event_channel.hpp"

#include <fcntl.h>
#include <infiniband/ib.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <sys/uio.h>

#include "proto/path_record.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::kernel {
namespace {

// Linux gives up on a neighbour after 3 s, and does not ask again however long it is told to wait.
constexpr uint32_t kResolveTimeoutMs = 4000;
constexpr uint32_t kDataHasCome = 4;  // IB_EVENT_COMM_EST
constexpr uint8_t kUsualHopLimit = 64;

template <typename Body>
struct Message {
  rdma_ucm_cmd_hdr header;
  Body body;

  iovec piece() { return {this, sizeof header + sizeof body}; }
};

template <typename Body>
Message<Body> message_of(uint32_t code, const Body& body, uint16_t response_size = 0) {
  return {{code, sizeof body, response_size}, body};
}

uint64_t address_of(const void* place) { return reinterpret_cast<uintptr_t>(place); }

// Linux takes commands only with the very credentials that opened the channel, and reloading an AppArmor
// profile replaces a process's. The next run takes the IDs over, as after a kill.
int error_of_write(int fd, ssize_t result) {
  const int error = result < 0 ? errno : 0;
  if (error != EACCES || ::write(fd, "", 0) >= 0 || errno != EACCES) return error;
  const std::string_view cause =
      "madmuxd: the kernel's CM takes no more commands from this process, whose credentials were replaced, "
      "as "
      "reloading its AppArmor profile does; start it again, and no connection is lost\n";
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, cause.data(), cause.size());
  ::_exit(kExitFailure);
}

// Gives 0 or an errno.
template <typename Body>
int send(int fd, uint32_t code, const Body& body, uint16_t response_size = 0) {
  auto message = message_of(code, body, response_size);
  const iovec piece = message.piece();
  return error_of_write(fd, ::write(fd, piece.iov_base, piece.iov_len));
}

template <typename Body, typename Response>
int ask(int fd, uint32_t code, Body body, Response& response) {
  body.response = address_of(&response);
  return send(fd, code, body, sizeof response);
}

auto receipt_for(Number number, rdma_ucm_query_addr_resp& receipt) {
  return message_of(RDMA_USER_CM_CMD_QUERY,
                    rdma_ucm_query{address_of(&receipt), number, RDMA_USER_CM_QUERY_ADDR}, sizeof receipt);
}

// The kernel takes each piece as a command, and stops at the first that fails.
template <typename Body>
int send_once(int fd, uint32_t code, const Body& body, Number number, rdma_ucm_query_addr_resp& receipt) {
  auto command = message_of(code, body);
  auto proof = receipt_for(number, receipt);
  const std::array pieces{command.piece(), proof.piece()};
  return error_of_write(fd, ::writev(fd, pieces.data(), pieces.size()));
}

// Here the receipt comes first, while there is an ID to ask about. One whose device has gone answers no
// query.
int destroy(int fd, Number number, rdma_ucm_query_addr_resp& receipt) {
  rdma_ucm_destroy_id_resp unused{};
  const rdma_ucm_destroy_id body{address_of(&unused), number, 0};
  auto proof = receipt_for(number, receipt);
  auto command = message_of(RDMA_USER_CM_CMD_DESTROY_ID, body, sizeof unused);
  const std::array pieces{proof.piece(), command.piece()};
  if (::writev(fd, pieces.data(), pieces.size()) >= 0) return 0;
  receipt = {};
  return send(fd, RDMA_USER_CM_CMD_DESTROY_ID, body, sizeof unused);
}

// An event's layout depends on its ID's QP type, which it does not tell.
uint64_t uid_of(Key key, uint8_t qp_type) { return key << 1 | (qp_type == MADMUX_QP_UD ? 1 : 0); }

struct KernelAddress {
  __kernel_sockaddr_storage bytes;
  uint16_t size;
};

KernelAddress kernel_address_of(const cm::Address& address, uint32_t flow = 0, uint16_t pkey = 0,
                                uint64_t service_id = 0) {
  const auto stored = [](const auto& value) {
    return KernelAddress{value_of<__kernel_sockaddr_storage>(bytes_of(value)), sizeof value};
  };
  madmux_address ip = cm::to_socket_address(address);
  if (address.family == AF_INET) return stored(ip.in);
  ip.in6.sin6_flowinfo = htobe32(flow);
  if (address.family != AF_IB) return stored(ip.in6);
  return stored(sockaddr_ib{AF_IB, htobe16(pkey), htobe32(flow), value_of<ib_addr>(address.gid.bytes),
                            htobe64(service_id), service_id != 0 ? ~uint64_t{0} : 0, 0});
}

// An AF_IB address begins as an IPv6 one does, with its GID in the same place.
cm::Address address_in(const sockaddr_in6& given) {
  if (given.sin6_family == AF_IB) return cm::native_address_of(Gid::from_bytes(given.sin6_addr.s6_addr));
  return cm::from_socket_address({.in6 = given}).value_or(cm::Address{});
}

rdma_ucm_bind bind_of(const Command& command) {
  const KernelAddress local = kernel_address_of(command.local, 0, command.pkey, command.service_id);
  return {command.number, local.size, 0, local.bytes};
}

rdma_ucm_conn_param conn_param_of(const ConnParams& params) {
  rdma_ucm_conn_param param{};
  param.qp_num = params.qp_num;
  param.qkey = params.qkey;
  param.private_data_len = params.copy_data(param.private_data);
  copy_qp_options(params, param);
  param.srq = params.srq != 0;
  param.flow_control = params.flow_control != 0;
  param.valid = 1;
  return param;
}

madmux_path path_of(const ib_user_path_rec& record, bool is_whole) {
  madmux_path path{};
  std::ranges::copy(record.sgid, path.sgid.raw);
  std::ranges::copy(record.dgid, path.dgid.raw);
  path.flow_label = be32toh(record.flow_label);
  path.slid = be16toh(record.slid);
  path.dlid = be16toh(record.dlid);
  path.pkey = be16toh(record.pkey);
  path.sl = record.sl;
  path.mtu = static_cast<uint8_t>(record.mtu);
  path.rate = record.rate;
  path.packet_lifetime = record.packet_life_time;
  path.hop_limit = is_whole ? record.hop_limit : kUsualHopLimit;
  path.traffic_class = record.traffic_class;
  return path;
}

madmux_ah_attr ah_attr_of(const ib_uverbs_ah_attr& from) {
  madmux_ah_attr attr{};
  copy_ah_attr(from, from.grh, attr, attr);
  std::ranges::copy(from.grh.dgid, attr.dgid.raw);
  return attr;
}

madmux_qp_attr qp_attr_of(const ib_uverbs_qp_attr& from) {
  madmux_qp_attr attr{};
  attr.mask = from.qp_attr_mask & ~(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE);  // it has no such fields
  copy_qp_attr(from, attr);
  attr.rq_psn &= 0xffffff;
  attr.ah_attr = ah_attr_of(from.ah_attr);
  return attr;
}

struct SpareId {
  EventChannel channel;
  Number number;
  Facts facts;
};

// A datagram ID at the entry's address, which ends with its channel.
std::optional<SpareId> bind_spare_id(uint16_t port_space, const GidEntry& entry) {
  auto channel = EventChannel::open();
  if (!channel) return std::nullopt;
  const Number number = channel->create(0, port_space, MADMUX_QP_UD);
  const cm::Address local = cm::address_of(entry.gid, 0, entry.netdev_index);
  if (channel->carry_out({.verb = Verb::Bind, .number = number, .local = local}).error != 0)
    return std::nullopt;
  const Facts facts = channel->carry_out({.verb = Verb::Describe, .number = number}).facts;
  return SpareId{std::move(*channel), number, facts};
}

}  // namespace

Result<EventChannel> EventChannel::open() {
  if (UniqueFd fd(::open(kDevicePath, O_RDWR | O_NONBLOCK | O_CLOEXEC)); fd)
    return EventChannel(std::move(fd));
  return fail("cannot open {}: {}; {}", kDevicePath, errno_text(),
              errno == ENOENT || errno == ENODEV ? "load its module with 'modprobe rdma_ucm'"
                                                 : "let the daemon's user read and write it");
}

Number EventChannel::create(Key key, uint16_t port_space, uint8_t qp_type) const {
  if (port_space == MADMUX_PS_SERVICE) port_space = MADMUX_PS_IB;  // whose AF_IB addresses name any other
  rdma_ucm_create_id_resp made{kNoNumber};
  ask(fd(), RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{uid_of(key, qp_type), 0, port_space, qp_type, {}},
      made);
  return made.id;
}

bool EventChannel::read_event(rdma_ucm_event_resp& event) const {
  return ask(fd(), RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{}, event) == 0;
}

int EventChannel::join(Key key, Number number, const cm::Address& group, bool send_only) const {
  const KernelAddress address = kernel_address_of(group);
  const uint16_t flags = send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER;
  rdma_ucm_create_id_resp unused{};
  return ask(fd(), RDMA_USER_CM_CMD_JOIN_MCAST,
             rdma_ucm_join_mcast{0, uid_of(key, MADMUX_QP_UD), number, address.size, flags, address.bytes},
             unused);
}

// Its QP attributes go with the request.
bool EventChannel::is_withdrawn(Number request) const {
  ib_uverbs_qp_attr unused{};
  return ask(fd(), RDMA_USER_CM_CMD_INIT_QP_ATTR, rdma_ucm_init_qp_attr{0, request, MADMUX_QPS_INIT},
             unused) == EINVAL;
}

Result<> EventChannel::check_receipts() const {
  const Number number = create(0, MADMUX_PS_TCP, MADMUX_QP_RC);
  const auto leaves_receipt = [&](uint32_t option) {
    const uint8_t value = 0;
    rdma_ucm_query_addr_resp receipt{};
    receipt.reserved = 1;
    send_once(fd(), RDMA_USER_CM_CMD_SET_OPTION,
              rdma_ucm_set_option{address_of(&value), number, RDMA_OPTION_ID, option, sizeof value}, number,
              receipt);
    return receipt.reserved == 0;
  };
  const bool works = leaves_receipt(RDMA_OPTION_ID_TOS) && !leaves_receipt(UINT16_MAX);
  carry_out({.verb = Verb::Destroy, .number = number});
  if (works) return {};
  return fail(
      "this kernel does not take a writev() to {} as one command for each piece, so a restart could repeat "
      "commands; "
      "use another kernel, or let the daemon hold the device",
      kDevicePath);
}

uint32_t ipoib_qkey(const GidEntry& entry) {
  const auto spare = bind_spare_id(MADMUX_PS_IPOIB, entry);
  return spare ? spare->facts.qp_attrs.front().qkey : 0;
}

// Without a connection, only a group's address handle shows it. A send-only join sends nothing.
std::optional<uint8_t> default_gid_index(const PortInfo& port, const GidEntry& entry) {
  constexpr int kEventTimeoutMs = 1000;
  const auto spare = bind_spare_id(MADMUX_PS_UDP, entry);
  if (!spare) return std::nullopt;
  const auto& [channel, number, facts] = *spare;
  constexpr std::array<uint8_t, 4> kAllHosts{224, 0, 0, 1};
  rdma_ucm_event_resp event{};
  pollfd readable{channel.fd(), POLLIN, 0};
  const bool has_joined =
      facts.node_guid == port.node_guid && facts.port_number == port.number &&
      channel.join(0, number, cm::address_of(Gid::from_ipv4(kAllHosts.data()), 0), true) == 0 &&
      ::poll(&readable, 1, kEventTimeoutMs) == 1 && channel.read_event(event) &&
      static_cast<CmEventType>(event.event) == CmEventType::MulticastJoin;
  return has_joined ? std::optional(event.param.ud.ah_attr.grh.sgid_index) : std::nullopt;
}

madmux_group group_of(const Receipts::EventSlot& slot) {
  const rdma_ucm_ud_param& param = slot.event.param.ud;
  return {ah_attr_of(param.ah_attr), param.qp_num, param.qkey, {}};
}

CmEvent event_of(const Receipts::EventSlot& slot) {
  const rdma_ucm_event_resp& from = slot.event;
  const rdma_ucm_conn_param& conn = from.param.conn;
  CmEvent event{slot.serial, static_cast<CmEventType>(from.event), from.uid >> 1, from.id,
                static_cast<int>(from.status)};
  ConnParams& params = event.params;
  const auto take_data = [&](const auto& param) {
    params.qp_num = param.qp_num;
    params.qkey = param.qkey;
    params.set_data(param.private_data, param.private_data_len);
  };
  params.ece_vendor_id = from.ece.vendor_id;
  params.ece_options = from.ece.attr_mod;
  if (from.uid & 1) {
    take_data(from.param.ud);
    if (event.type == CmEventType::Established) event.gid_index = from.param.ud.ah_attr.grh.sgid_index;
    return event;
  }
  take_data(conn);
  copy_qp_options(conn, params);
  return event;
}

template <typename Value>
void EventChannel::set_option(Number number, uint32_t name, Value value) const {
  send(fd(), RDMA_USER_CM_CMD_SET_OPTION,
       rdma_ucm_set_option{address_of(&value), number, RDMA_OPTION_ID, name, sizeof value});
}

// Only its opener may write to a channel, but anyone who has it can take its IDs.
int EventChannel::adopt(Number number, std::span<const UniqueFd> earlier) const {
  rdma_ucm_migrate_resp unused{};
  const auto had_it = [&](const UniqueFd& channel) {
    return ask(fd(), RDMA_USER_CM_CMD_MIGRATE_ID,
               rdma_ucm_migrate_id{0, number, static_cast<uint32_t>(channel.get())}, unused) == 0;
  };
  return std::ranges::any_of(earlier, had_it) ? 0 : ENOENT;
}

int EventChannel::locate(Number number, Facts& facts) const {
  rdma_ucm_query_route_resp route{};
  if (const int error = ask(fd(), RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query{0, number, 0}, route))
    return error;
  facts.device_index = route.ibdev_index;
  facts.node_guid = be64toh(route.node_guid);
  facts.port_number = route.port_num;
  facts.local = address_in(route.src_addr);
  facts.remote = address_in(route.dst_addr);
  facts.path = path_of(route.ib_route[0], route.num_paths > 0);
  return 0;
}

int EventChannel::describe(const Command& command, Facts& facts) const {
  const Number number = command.number;
  if (const int error = locate(number, facts)) return error;
  // Asking for a datagram request's attributes would fix its Q_Key, which with AF_IB the answer may choose.
  if (command.verb == Verb::Inspect && command.qp_type == MADMUX_QP_UD && facts.local.family == AF_IB)
    return 0;
  for (uint32_t state = MADMUX_QPS_INIT; madmux_qp_attr & attr : facts.qp_attrs) {
    ib_uverbs_qp_attr given{};
    if (ask(fd(), RDMA_USER_CM_CMD_INIT_QP_ATTR, rdma_ucm_init_qp_attr{0, number, state++}, given) == 0)
      attr = qp_attr_of(given);
  }
  return 0;
}

int EventChannel::resolve_address(const Command& command, rdma_ucm_query_addr_resp& receipt) const {
  const Number number = command.number;
  if (command.is_bound) set_option(number, RDMA_OPTION_ID_REUSEADDR, 1);  // its port's claim has it too
  if (command.has_tos) set_option(number, RDMA_OPTION_ID_TOS, command.tos);
  if (command.ack_timeout != cm::Options::kFromPath)
    set_option(number, RDMA_OPTION_ID_ACK_TIMEOUT, command.ack_timeout);
  const auto resolve_from = [&](const cm::Address& source) {
    const KernelAddress local = kernel_address_of(source, command.flow_label, command.pkey),
                        remote = kernel_address_of(command.remote, 0, command.pkey, command.service_id);
    return send_once(fd(), RDMA_USER_CM_CMD_RESOLVE_ADDR,
                     rdma_ucm_resolve_addr{number, kResolveTimeoutMs, local.size, remote.size, 0, local.bytes,
                                           remote.bytes},
                     number, receipt);
  };
  const int error = resolve_from(command.local);
  if (command.is_bound || (error != EADDRINUSE && error != EADDRNOTAVAIL)) return error;
  cm::Address any_port = command.local;
  any_port.port = 0;
  return resolve_from(any_port);
}

int EventChannel::resolve_route(const Command& command, rdma_ucm_query_addr_resp& receipt) const {
  const Number number = command.number;
  if (command.path.mtu == 0)
    return send_once(fd(), RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{number, kResolveTimeoutMs},
                     number, receipt);
  const ib_path_rec_data path = pack_path(command.path, 0);
  return send_once(
      fd(), RDMA_USER_CM_CMD_SET_OPTION,
      rdma_ucm_set_option{address_of(&path), number, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, sizeof path},
      number, receipt);
}

int EventChannel::connect(const Command& command, rdma_ucm_query_addr_resp& receipt) const {
  Facts facts;
  if (const int error = locate(command.number, facts)) return error;
  if (facts.device_index != command.device_index || facts.port_number != command.port_number) return ENODEV;
  const ConnParams& params = command.params;
  return send_once(
      fd(), RDMA_USER_CM_CMD_CONNECT,
      rdma_ucm_connect{conn_param_of(params), command.number, 0, {params.ece_vendor_id, params.ece_options}},
      command.number, receipt);
}

Answer EventChannel::carry_out(const Command& command) const {
  rdma_ucm_query_addr_resp unused{};
  return carry_out(command, unused, {});
}

Answer EventChannel::carry_out(const Command& command, rdma_ucm_query_addr_resp& receipt,
                               std::span<const UniqueFd> earlier) const {
  const Number number = command.number;
  const ConnParams& params = command.params;
  const auto once = [&](uint32_t code, const auto& body) {
    return Answer{.error = send_once(fd(), code, body, number, receipt)};
  };
  Answer answer;
  switch (command.verb) {
    case Verb::Adopt: return {.error = adopt(number, earlier)};
    case Verb::Inspect:
      adopt(number, earlier);  // a listener takes its requests' events along, and leaves their IDs behind
      [[fallthrough]];
    case Verb::Describe: answer.error = describe(command, answer.facts); return answer;
    case Verb::Bind:
      set_option(number, RDMA_OPTION_ID_REUSEADDR, 1);  // for the ID that connects from this port
      set_option(number, RDMA_OPTION_ID_AFONLY, 1);
      return once(RDMA_USER_CM_CMD_BIND, bind_of(command));
    case Verb::Listen:
      if (command.tos != 0) set_option(number, RDMA_OPTION_ID_TOS, command.tos);
      return once(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{number, 0});
    case Verb::ResolveAddress: return {.error = resolve_address(command, receipt)};
    case Verb::ResolveRoute: return {.error = resolve_route(command, receipt)};
    case Verb::Connect: return {.error = connect(command, receipt)};
    case Verb::Accept:
      return once(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{uid_of(command.key, command.qp_type),
                                                           conn_param_of(params),
                                                           number,
                                                           0,
                                                           {params.ece_vendor_id, params.ece_options}});
    case Verb::Confirm: return once(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{0, {}, number, 0, {}});
    case Verb::Notify: return once(RDMA_USER_CM_CMD_NOTIFY, rdma_ucm_notify{number, kDataHasCome});
    case Verb::Reject: {
      rdma_ucm_reject body{number, 0, command.reason, {}, {}};
      body.private_data_len = params.copy_data(body.private_data);
      return once(RDMA_USER_CM_CMD_REJECT, body);
    }
    case Verb::Disconnect: return once(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{number});
    case Verb::Destroy: break;
  }
  return {.error = destroy(fd(), number, receipt)};
}

}  // namespace madmux::kernel
