// An Id before it connects: options, binding, resolution and the queries.

#include <endian.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <tuple>
#include <utility>

#include "client/preload/device_index.hpp"
#include "client/preload/id.hpp"
#include "client/route.hpp"

namespace madmux::preload {
namespace {

template <typename Value>
std::optional<Value> option_value(const uint8_t* bytes, size_t size) {
  return size == sizeof(Value) ? std::optional(value_of<Value>({bytes, size})) : std::nullopt;
}

bool ipv6_is_only_ipv6() { return std::ifstream("/proc/sys/net/ipv6/bindv6only").get() == '1'; }

void put(__kernel_sockaddr_storage& to, const sockaddr_ib& address) { memcpy(&to, &address, sizeof address); }

}  // namespace

int Id::set(madmux_option option, uint64_t value) {
  if (const int result =
          daemon_id_ ? daemon_.ask(library::SetOption{daemon_id_, option, value, has_route()}) : 0)
    return to_errno(result);
  options_[option] = value;
  awaits_answer_ = false;
  return awaits_route() ? to_errno(ask_for_details(library::Query{daemon_id_})) : 0;
}

int Id::set_option(uint32_t name, const uint8_t* value, size_t size) {
  const auto byte = option_value<uint8_t>(value, size);
  const auto flag = option_value<int>(value, size);
  switch (name) {
    case RDMA_OPTION_ID_TOS:
      if (!byte) return EINVAL;
      return has_route() ? 0 : set(MADMUX_OPT_TOS, *byte);  // The route has taken the old one.
    case RDMA_OPTION_ID_REUSEADDR:
      if (!flag || !library::is_legal(MADMUX_OPT_REUSEADDR, *flag, state_)) return EINVAL;
      return state_ > MADMUX_STATE_BOUND ? 0 : set(MADMUX_OPT_REUSEADDR, *flag != 0);
    case RDMA_OPTION_ID_AFONLY:
      return flag && library::is_legal(MADMUX_OPT_AFONLY, *flag, state_) ? set(MADMUX_OPT_AFONLY, *flag != 0)
                                                                         : EINVAL;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (!byte || (qp_type_ != MADMUX_QP_RC && qp_type_ != MADMUX_QP_XRC_SEND)) return EINVAL;
      return set(MADMUX_OPT_ACK_TIMEOUT, std::min(*byte, library::kLargestAckTimeout));
    default: return ENOSYS;
  }
}

int Id::take_port() {
  if (has_port_) return 0;
  const bool is_new = !daemon_id_;
  if (const int result = create_in_daemon()) return to_errno(result);
  const Address asked = local_;
  library::Bind bind{.id = daemon_id_, .without_privilege = !is_privileged()};
  bind.wish.local = is_any(asked) ? wildcard(asked.sa.sa_family, port_of(asked)) : asked;
  const int result = native_ ? take_service_id(bind) : ask_for_details(bind);
  if (result != 0 && is_new) forget_in_daemon();  // which may not have had room for it
  if (result == MADMUX_E_NO_ADDRESS && is_on_host(asked)) return ENODEV;
  if (result != 0) return to_errno(result);
  has_port_ = has_bound_ = true;
  local_ = with_port(asked, port_of(info().local));
  return 0;
}

int Id::bind(const Address& address) {
  if (!is_ip(address)) return EAFNOSUPPORT;
  if (!takes(library::Op::Bind) || (is_link_local(address) && !address.in6.sin6_scope_id)) return EINVAL;
  if (address.sa.sa_family == AF_INET6 && !options_.contains(MADMUX_OPT_AFONLY) && ipv6_is_only_ipv6()) {
    if (const int error = set(MADMUX_OPT_AFONLY, 1)) return error;
  }
  local_ = address;
  if (const int error = take_port()) return error;
  remote_ = wildcard(address.sa.sa_family);
  state_ = MADMUX_STATE_BOUND;
  return 0;
}

int Id::listen(uint32_t backlog) {
  if (const int error = state_ == MADMUX_STATE_BOUND ? take_port() : bind(wildcard(AF_INET))) return error;
  const int result = daemon_.ask(library::Listen{daemon_id_, std::min(backlog, library::kDefaultBacklog)});
  if (result == 0) state_ = MADMUX_STATE_LISTENING;
  return to_errno(result);
}

int Id::resolve(const Address& source, const Address& destination, uint32_t timeout_ms) {
  const sa_family_t family = destination.sa.sa_family;
  if (!is_ip(destination)) return EAFNOSUPPORT;
  if (client::is_multicast(destination) && !is_datagram()) return EOPNOTSUPP;
  if (const int result = channel_->attach(daemon_)) return to_errno(result);
  if (!takes(library::Op::Resolve)) return EINVAL;
  if (state_ == MADMUX_STATE_IDLE && source.sa.sa_family == AF_UNSPEC) {
    local_ = wildcard(family);  // The daemon picks the port as it resolves.
  } else if (const int error = state_ == MADMUX_STATE_BOUND ? 0 : bind(source)) {
    return error;
  }
  state_ = MADMUX_STATE_BOUND;
  remote_ = destination;
  if (native_ || local_.sa.sa_family != family) return EINVAL;
  int error = is_any(destination) ? 0 : check_next_hop(local_, destination);
  if (error != 0 && error != ENODATA) return error;
  // Where the daemon may not have the ID, as near a quota, this waits, so that the error comes from the call.
  const bool is_new = !daemon_id_;
  const bool goes_ahead = error == 0 && (is_new ? daemon_.is_sure_to_create() : !may_be_in_a_child());
  if (const int result = create_in_daemon(goes_ahead ? kWithNote : library::RecordHeader::kQuiet))
    return to_errno(result);
  if (error == ENODATA) error = wait_for_next_hop(timeout_ms);
  if (error == 0 && state_ != MADMUX_STATE_RESOLVED) error = begin_resolving();
  if (error == 0 && !goes_ahead && waiting_token_ == 0) error = to_errno(ask(library::Query{daemon_id_}));
  if (error != 0 && is_new) forget_in_daemon();  // which may not have had room for it
  state_ = error == 0 ? MADMUX_STATE_RESOLVED : MADMUX_STATE_BOUND;
  return error;
}

// Leaves the ID resolving, unless the next hop has answered meanwhile.
int Id::wait_for_next_hop(uint32_t timeout_ms) {
  const client::IpRoute route = client::find_route(local_, remote_);
  const library::Note wait{daemon_id_,
                           ++last_token_,
                           std::max(timeout_ms, 1U),
                           gid_of(route.next_hop),
                           route.netdev,
                           ntohs(remote_.in.sin_port),
                           gid_of(remote_)};
  if (const int result = daemon_.ask(wait)) return to_errno(result);
  if (check_next_hop(local_, remote_) == 0) return 0;
  solicit_next_hop(local_, remote_);
  waiting_token_ = wait.token;
  state_ = MADMUX_STATE_RESOLVED;
  return 0;
}

int Id::look_up_route(library::ResolveBody& wish) const {
  wish.destination = remote_;
  if (native_) return name_gids(wish), 0;
  if (!is_any(local_)) wish.source = local_;
  return to_errno(client::look_up_route(wish));
}

int Id::begin_resolving() {
  library::Resolve resolve{daemon_id_};
  resolve.wish.address_only = 1;
  const int error = look_up_route(resolve.wish);
  if (error == 0) daemon_.post(resolve, kWithNote);
  return error;
}

int Id::resolve_now() {
  library::Resolve resolve{daemon_id_};
  resolve.wish.address_only = 1;
  return ask_to_resolve(resolve);
}

void Id::catch_up() {
  if (!is_resolving()) return;
  if (waiting_token_ == 0) {
    // Another thread may read the event during the wait.
    if (ask_for_details(library::Query{daemon_id_}) == 0 && info().state == state_ && is_resolving())
      end_resolving(0);
  } else if (check_next_hop(local_, remote_) == 0) {
    const uint32_t token = std::exchange(waiting_token_, 0);
    notes_[token] = end_resolving(resolve_now());
    daemon_.ask(library::Note{daemon_id_, token});  // If the wait's own note has come, this one is dropped.
  }
}

rdma_ucm_event_resp Id::translate_resolution(int error, const library::Details* details) {
  if (resolved_ != Resolved::kNothing) return event_of(CmEventType::AddressResolved);  // after catch_up()
  if (error == 0 && details) learn(*details);
  return end_resolving(error);
}

rdma_ucm_event_resp Id::end_resolving(int error) {
  has_port_ = has_port_ || !error;
  state_ = error ? MADMUX_STATE_BOUND : MADMUX_STATE_RESOLVED;
  if (!error) resolved_ = Resolved::kAddress;
  if (!error) take_local_address();
  return event_of(error ? CmEventType::AddressError : CmEventType::AddressResolved, -error);
}

// On InfiniBand the subnet administrator has to answer, for the TOS that the ID has by now.
int Id::resolve_route(uint32_t timeout_ms) {
  if (services_ && native_ && state_ == MADMUX_STATE_BOUND) {  // to the first record
    if (const int error = resolve_now()) return error;
    end_resolving(0);
  }
  if (!awaits_route() || waiting_token_ != 0) return EINVAL;
  if (is_roce() || is_any(remote_)) {
    post_note(end_routing(is_roce() ? 0 : resolve_again({daemon_id_})));
    return 0;
  }
  library::Resolve resolve{daemon_id_};
  resolve.wish.again = library::ResolveBody::kOrGiveAgain;
  if (const int error = look_up_route(resolve.wish)) return error;
  // In one datagram, so that the answer cannot come between the two.
  const uint64_t call = daemon_.post(resolve, 0);
  daemon_.post(library::Note{daemon_id_, ++last_token_, timeout_ms, {}, library::Note::kPath});
  DaemonLink::Answer answer;
  if (daemon_.await(call, answer) == 0) learn(answer.details);
  answer.error == MADMUX_E_AGAIN ? void(waiting_token_ = last_token_)
                                 : post_note(end_routing(to_errno(answer.error)));
  return 0;
}

int Id::set_path(const madmux_path& path) {
  if (!awaits_route()) return EINVAL;
  library::Resolve resolve{daemon_id_};
  resolve.wish.has_path = 1;
  resolve.wish.path = path;
  const int error = resolve_again(resolve);
  if (error == 0) post_note(end_routing(0));
  return error;
}

int Id::resolve_again(library::Resolve resolve) {
  resolve.wish.again = library::ResolveBody::kAndWait;
  return ask_to_resolve(resolve);
}

int Id::ask_to_resolve(library::Resolve resolve) {
  if (const int error = look_up_route(resolve.wish)) return error;
  const int result = ask_for_details(resolve);
  if (result == 0) take_local_address();
  return to_errno(result);
}

void Id::take_local_address() {
  const uint32_t flow_info = local_.sa.sa_family == AF_INET6 ? local_.in6.sin6_flowinfo : 0;
  local_ = info().local;
  if (local_.sa.sa_family == AF_INET6) local_.in6.sin6_flowinfo = flow_info;
  if (native_) native_->local.sib_addr = value_of<ib_addr>(gid_of(local_).raw);
}

rdma_ucm_event_resp Id::end_routing(int error) {
  if (error == 0) resolved_ = Resolved::kRoute;
  return event_of(error ? CmEventType::RouteError : CmEventType::RouteResolved, -error);
}

int Id::join(client::Membership& membership, library::GroupBody& wish, const rdma_ucm_event_resp& names) {
  if (!has_device() || !is_datagram() || (state_ != MADMUX_STATE_BOUND && !awaits_route())) return EINVAL;
  if (!is_roce()) {
    notes_[wish.token = ++last_token_] = names;
    const int result = daemon_.ask(library::Join{daemon_id_, wish});
    if (result != 0) notes_.erase(wish.token);
    return to_errno(result);
  }
  if (wish.is_native) return EINVAL;
  int result = ask_for_details(library::Query{daemon_id_});
  if (result == 0) result = membership.join(details_, wish.address, wish.send_only != 0);
  rdma_ucm_event_resp event = event_of(membership.group(), 0);
  std::tie(event.uid, event.id) = std::pair(names.uid, names.id);
  return result != 0 ? to_errno(result) : report(event, wish.token);
}

// It waits, so that no event of the group's is still on its way.
void Id::leave(const library::GroupBody& wish) {
  notes_.erase(wish.token);
  if (!is_roce() && daemon_id_) daemon_.ask(library::Leave{daemon_id_, wish}, DaemonLink::Wait::ToEnd);
}

// On InfiniBand, Linux learns the peer's GID of a request from its path.
madmux_gid Id::peer_gid() const {
  if (!is_roce() && info().passive && !has_path()) return {};
  return is_roce() && resolved_ == Resolved::kNothing ? gid_of(remote_) : info().path.dgid;
}

uint64_t Id::service_id(const Address& address) const {
  return uint64_t{space_} << 16 | ntohs(port_of(address));
}

rdma_ucm_query_route_resp Id::query_route() const {
  rdma_ucm_query_route_resp response{};
  response.src_addr = local_.in6;
  response.dst_addr = remote_.in6;
  if (native_) {
    response.src_addr = value_of<sockaddr_in6>(bytes_of(native_->local));
    response.dst_addr = value_of<sockaddr_in6>(bytes_of(native_->remote));
  }
  if (!has_device()) return response;
  response.node_guid = htobe64(info().port.node_guid);
  response.ibdev_index = device_index(info().port.device);
  response.port_num = info().port.port_num;
  response.num_paths = has_path();
  ib_user_path_rec& path = response.ib_route[0];
  if (has_path()) path = to_abi(info().path);
  memcpy(path.sgid, info().path.sgid.raw, sizeof path.sgid);
  memcpy(path.dgid, peer_gid().raw, sizeof path.dgid);
  path.pkey = htobe16(info().path.pkey);
  return response;
}

rdma_ucm_query_addr_resp Id::query_addresses() const {
  rdma_ucm_query_addr_resp response{};
  response.src_size = address_size(local_.sa.sa_family);
  response.dst_size = address_size(remote_.sa.sa_family);
  memcpy(&response.src_addr, &local_, sizeof local_);
  memcpy(&response.dst_addr, &remote_, sizeof remote_);
  if (native_) {
    response.src_size = response.dst_size = sizeof(sockaddr_ib);
    put(response.src_addr, native_->local);
    put(response.dst_addr, native_->remote);
  }
  if (!has_device()) return response;
  response.node_guid = htobe64(info().port.node_guid);
  response.ibdev_index = device_index(info().port.device);
  response.port_num = info().port.port_num;
  response.pkey = is_roce() ? 0 : htobe16(info().path.pkey);  // Linux takes it from an IPoIB address.
  return response;
}

rdma_ucm_query_addr_resp Id::query_gids() const {
  rdma_ucm_query_addr_resp response = query_addresses();
  if (native_) return response;
  response.src_size = response.dst_size = sizeof(sockaddr_ib);
  put(response.src_addr, native_address(info().path.sgid, response.pkey, service_id(local_)));
  put(response.dst_addr, native_address(peer_gid(), response.pkey, service_id(remote_)));
  return response;
}

std::optional<ib_path_rec_data> Id::query_path() const {
  if (!has_path()) return std::nullopt;
  return pack_path(info().path, info().service_id);
}

}  // namespace madmux::preload
