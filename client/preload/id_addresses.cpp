// An Id before it connects: options, binding, resolution and the queries.

#include <endian.h>
#include <infiniband/ib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "client/preload/device_index.hpp"
#include "client/preload/id.hpp"
#include "client/route.hpp"

namespace madmux::preload {
namespace {

constexpr uint8_t kMaxAckTimeout = 31;
constexpr uint32_t kMaxBacklog = 1024;  // Linux's default for net.rdma_ucm.max_backlog

template <typename Value>
std::optional<Value> option_value(const uint8_t* bytes, size_t size) {
  return size == sizeof(Value) ? std::optional(value_of<Value>({bytes, size})) : std::nullopt;
}

bool ipv6_is_only_ipv6() { return std::ifstream("/proc/sys/net/ipv6/bindv6only").get() == '1'; }

void put_gid(__kernel_sockaddr_storage& to, const madmux_gid& gid, uint16_t pkey, uint64_t service_id) {
  sockaddr_ib address{};
  address.sib_family = AF_IB;
  address.sib_pkey = pkey;
  address.sib_sid = htobe64(service_id);
  memcpy(&address.sib_addr, gid.raw, sizeof gid.raw);
  memcpy(&to, &address, sizeof address);
}

}  // namespace

// Once the call returns, another process may take a port that it was bound to.
void Id::destroy() {
  if (daemon_id_ && has_bound_) daemon_.await_posted();
  forget_in_daemon();
  state_ = State::kRemoved;
}

void Id::forget_in_daemon() {
  if (!daemon_id_) return;
  daemon_.handles.erase(daemon_id_);
  daemon_.post(library::Destroy{std::exchange(daemon_id_, 0)});
}

void Id::orphan() {
  daemon_id_ = 0;
  state_ = State::kRemoved;
}

madmux_id Id::disown() {
  const madmux_id id = daemon_id_;
  daemon_.handles.erase(id);
  orphan();
  return id;
}

void Id::become_listener(madmux_id id, const madmux_info& info) {
  space_ = static_cast<madmux_port_space>(info.port_space);
  qp_type_ = static_cast<madmux_qp_type>(info.qp_type);
  if (id == 0) return orphan();
  info_ = info;
  local_ = info.local;
  remote_ = wildcard(local_.sa.sa_family);
  has_port_ = has_bound_ = true;
  backlog_ = kMaxBacklog;
  state_ = State::kListening;
  options_.clear();
  created(id);
}

library::Create Id::creation() const {
  constexpr uint32_t kAsInLinux = 1 << MADMUX_OPT_EXCLUSIVE | 1 << MADMUX_OPT_TIMEWAIT_EVENT |
                                  1 << MADMUX_OPT_MANUAL_DREP | 1 << MADMUX_OPT_KEEP_ADDRESS;
  return {.port_space = static_cast<uint16_t>(space_),
          .qp_type = static_cast<uint16_t>(qp_type_),
          .switches = kAsInLinux};
}

void Id::created(madmux_id id) {
  if (daemon_id_ || is_removed()) return daemon_.post(library::Destroy{id});
  daemon_id_ = id;
  daemon_.handles[id] = handle_;
  for (const auto& [option, value] : options_) daemon_.post(library::SetOption{id, option, value});
}

int Id::ask_for_details(Daemon::Call call, library::Details& details) {
  Daemon::Answer answer;
  if (const int result = daemon_.ask(std::move(call), answer)) return result;
  if (!answer.attached<library::Details>()) return MADMUX_E_PROTOCOL;
  details = *answer.attached<library::Details>();
  return 0;
}

int Id::ask_for_info(Daemon::Call call) {
  library::Details details;
  if (const int result = ask_for_details(std::move(call), details)) return result;
  info_ = details.info;
  local_ = info_.local;
  return 0;
}

int Id::set(madmux_option option, uint64_t value) {
  if (const int result = daemon_id_ ? ask(library::SetOption{daemon_id_, option, value}) : 0)
    return to_errno(result);
  options_[option] = value;
  if (state_ != State::kAddressResolved) return 0;
  return to_errno(ask_for_info(Daemon::Call::of(library::Query{daemon_id_})));
}

int Id::set_option(uint32_t name, const uint8_t* value, size_t size) {
  const auto byte = option_value<uint8_t>(value, size);
  const auto flag = option_value<int>(value, size);
  switch (name) {
    case RDMA_OPTION_ID_TOS:
      if (!byte) return EINVAL;
      return has_route() ? 0 : set(MADMUX_OPT_TOS, *byte);  // The route has taken the old one.
    case RDMA_OPTION_ID_REUSEADDR:
      if (!flag || state_ == State::kListening || (!*flag && state_ != State::kIdle)) return EINVAL;
      return state_ > State::kBound ? 0 : set(MADMUX_OPT_REUSEADDR, *flag != 0);
    case RDMA_OPTION_ID_AFONLY:
      return flag && state_ <= State::kBound ? set(MADMUX_OPT_AFONLY, *flag != 0) : EINVAL;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (!byte || (qp_type_ != MADMUX_QP_RC && qp_type_ != MADMUX_QP_XRC_SEND)) return EINVAL;
      return set(MADMUX_OPT_ACK_TIMEOUT, std::min(*byte, kMaxAckTimeout));
    default: return ENOSYS;
  }
}

int Id::take_port() {
  if (has_port_) return 0;
  if (const int result = daemon_.link()) return to_errno(result);
  if (daemon_.has_given_up(port_of(local_))) return EACCES;
  if (madmux_id id = 0; !daemon_id_) {
    if (const int result = daemon_.create(creation(), id)) return to_errno(result);
    created(id);
  }
  const Address asked = local_;
  library::Bind bind{daemon_id_};
  bind.wish.local = is_any(asked) ? wildcard(asked.sa.sa_family, port_of(asked)) : asked;
  const int result = ask_for_info(Daemon::Call::of(bind));
  if (result != 0) forget_in_daemon();  // which may not have had room for it
  if (result == MADMUX_E_NO_ADDRESS && is_on_host(asked)) return ENODEV;
  if (result != 0) return to_errno(result);
  has_port_ = has_bound_ = true;
  local_ = with_port(asked, port_of(local_));
  return 0;
}

int Id::bind(const Address& address) {
  if (!is_ip(address)) return EAFNOSUPPORT;
  if (state_ != State::kIdle || (is_link_local(address) && !address.in6.sin6_scope_id)) return EINVAL;
  if (address.sa.sa_family == AF_INET6 && !options_.contains(MADMUX_OPT_AFONLY) && ipv6_is_only_ipv6()) {
    if (const int error = set(MADMUX_OPT_AFONLY, 1)) return error;
  }
  local_ = address;
  if (const int error = take_port()) return error;
  remote_ = wildcard(address.sa.sa_family);
  state_ = State::kBound;
  return 0;
}

// librdmacm binds to AF_IB's wildcard to learn whether it may use the newer commands, as it does on Linux.
// Nothing else can be done with such an ID.
int Id::bind_to_nothing() {
  if (state_ != State::kIdle) return EINVAL;
  local_ = remote_ = wildcard(AF_IB);
  state_ = State::kBound;
  return 0;
}

int Id::listen(uint32_t backlog) {
  backlog_ = backlog == 0 ? kMaxBacklog : std::min(backlog, kMaxBacklog);
  if (const int error = state_ == State::kBound ? take_port() : bind(wildcard(AF_INET))) return error;
  // The Device reads each request at once, so the program's backlog is not for the daemon to keep.
  const int result = ask(library::Listen{daemon_id_});
  if (result == 0) state_ = State::kListening;
  return to_errno(result);
}

int Id::start_resolving(const Address& source, const Address& destination, Clock::time_point deadline,
                        Neighbours& neighbours) {
  const sa_family_t family = destination.sa.sa_family;
  if (!is_ip(destination)) return EAFNOSUPPORT;
  if (client::is_multicast(destination) && !is_datagram()) return EOPNOTSUPP;
  if (const int result = daemon_.link()) return to_errno(result);
  if (state_ != State::kIdle && state_ != State::kBound) return EINVAL;
  if (state_ == State::kIdle && source.sa.sa_family == AF_UNSPEC) {
    local_ = wildcard(family);  // The daemon picks the port as it resolves.
  } else if (const int error = state_ == State::kBound ? 0 : bind(source)) {
    return error;
  }
  state_ = State::kBound;
  remote_ = destination;
  if (local_.sa.sa_family != family) return EINVAL;
  const int error = is_any(destination) ? 0 : neighbours.find(local_, destination);
  if (error == ENODATA) {
    neighbours.solicit(local_, destination);
  } else if (error) {
    return error;
  }
  state_ = State::kResolving;
  asked_daemon_ = false;
  deadline_ = deadline;
  return 0;
}

int Id::look_up_route(library::ResolveBody& wish) const {
  wish.destination = remote_;
  if (!is_any(local_)) wish.source = local_;
  return to_errno(client::look_up_route(wish));
}

std::optional<rdma_ucm_event_resp> Id::go_on_resolving(Neighbours& neighbours) {
  int error = is_any(remote_) ? 0 : neighbours.find(local_, remote_);
  if (!error && !daemon_id_) {
    const madmux_id id = daemon_.post_create(creation());
    id ? created(id) : void(error = ENODATA);
  }
  if (error == ENODATA)
    return Clock::now() < deadline_ ? std::nullopt : std::optional(end_resolving(ETIMEDOUT));
  library::Resolve resolve{daemon_id_};
  if (!error) error = look_up_route(resolve.wish);
  if (error) return end_resolving(error);
  daemon_.post(resolve, true);
  asked_daemon_ = true;
  return std::nullopt;
}

std::optional<rdma_ucm_event_resp> Id::give_up_resolving() {
  return state_ == State::kResolving ? std::optional(end_resolving(ENODEV)) : std::nullopt;
}

rdma_ucm_event_resp Id::end_resolving(int error) {
  if (error && !has_port_) forget_in_daemon();  // which may not have had room for it
  has_port_ = has_port_ || !error;
  state_ = error ? State::kBound : State::kAddressResolved;
  return event_of(error ? CmEventType::AddressError : CmEventType::AddressResolved, -error);
}

int Id::resolve_route() {
  if (state_ != State::kAddressResolved) return EINVAL;
  state_ = State::kRouteResolved;
  return 0;
}

int Id::set_path(const madmux_path& path) {
  if (state_ != State::kAddressResolved) return EINVAL;
  library::Resolve resolve{daemon_id_};
  resolve.wish.has_path = 1;
  resolve.wish.path = path;
  if (const int error = look_up_route(resolve.wish)) return error;
  if (const int result = ask_for_info(Daemon::Call::of(resolve))) return to_errno(result);
  state_ = State::kRouteResolved;
  return 0;
}

int Id::join(client::Membership& membership, const Address& group, bool send_only) {
  if (!has_device() || !is_datagram() || (state_ != State::kBound && state_ != State::kAddressResolved))
    return EINVAL;
  library::Details details;
  int result = ask_for_details(Daemon::Call::of(library::Query{daemon_id_}), details);
  if (result == 0) result = membership.join(details, group, send_only);
  return to_errno(result);
}

madmux_gid Id::peer_gid() const {
  return is_roce() && state_ < State::kAddressResolved ? gid_of(remote_) : info_.path.dgid;
}

uint64_t Id::service_id(const Address& address) const {
  return uint64_t{space_} << 16 | ntohs(port_of(address));
}

rdma_ucm_query_route_resp Id::query_route() const {
  rdma_ucm_query_route_resp response{};
  response.src_addr = local_.in6;
  response.dst_addr = remote_.in6;
  if (!has_device()) return response;
  response.node_guid = htobe64(info_.port.node_guid);
  response.ibdev_index = device_index(info_.port.device);
  response.port_num = info_.port.port_num;
  response.num_paths = has_path();
  ib_user_path_rec& path = response.ib_route[0];
  if (has_path()) path = to_abi(info_.path);
  memcpy(path.sgid, info_.path.sgid.raw, sizeof path.sgid);
  memcpy(path.dgid, peer_gid().raw, sizeof path.dgid);
  path.pkey = htobe16(info_.path.pkey);
  return response;
}

rdma_ucm_query_addr_resp Id::query_addresses() const {
  rdma_ucm_query_addr_resp response{};
  response.src_size = address_size(local_.sa.sa_family);
  response.dst_size = address_size(remote_.sa.sa_family);
  memcpy(&response.src_addr, &local_, sizeof local_);
  memcpy(&response.dst_addr, &remote_, sizeof remote_);
  if (!has_device()) return response;
  response.node_guid = htobe64(info_.port.node_guid);
  response.ibdev_index = device_index(info_.port.device);
  response.port_num = info_.port.port_num;
  response.pkey = is_roce() ? 0 : htobe16(info_.path.pkey);  // Linux takes it from an IPoIB address.
  return response;
}

rdma_ucm_query_addr_resp Id::query_gids() const {
  rdma_ucm_query_addr_resp response = query_addresses();
  response.src_size = response.dst_size = sizeof(sockaddr_ib);
  put_gid(response.src_addr, info_.path.sgid, response.pkey, service_id(local_));
  put_gid(response.dst_addr, peer_gid(), response.pkey, service_id(remote_));
  return response;
}

std::optional<ib_path_rec_data> Id::query_path() const {
  if (!has_path()) return std::nullopt;
  return pack_path(info_.path, info_.service_id);
}

}  // namespace madmux::preload
