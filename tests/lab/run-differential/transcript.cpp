#include "transcript.hpp"

#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <poll.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>

namespace differential {
namespace {

constexpr int kFirstFreePort = 32768;
constexpr int kMomentMs = 100;

[[noreturn]] void give_up(const char* what) {
  say("giving up: %s: %s", what, strerror(errno));
  exit(1);
}

std::string ip_text(int family, const void* bytes) {
  char buffer[INET6_ADDRSTRLEN] = "none";
  inet_ntop(family, bytes, buffer, sizeof buffer);
  std::string text = buffer;
  const bool mapped = text.starts_with("::ffff:");
  const std::string ip = mapped ? text.substr(strlen("::ffff:")) : text;
  if (ip == hosts.own || ip == hosts.own6) text = ip == hosts.own ? "own" : "own6";
  if (ip == hosts.peer || ip == hosts.peer6) text = ip == hosts.peer ? "peer" : "peer6";
  return text;
}

std::string gid_text(const ibv_gid& gid) { return ip_text(AF_INET6, gid.raw); }

std::string address_text(const sockaddr_storage& address) {
  const auto& in = reinterpret_cast<const sockaddr_in&>(address);
  const auto& in6 = reinterpret_cast<const sockaddr_in6&>(address);
  const auto& ib = reinterpret_cast<const sockaddr_ib&>(address);
  const int port = address.ss_family == AF_IB ? uint16_t(be64toh(ib.sib_sid)) : ntohs(in.sin_port);
  const std::string port_text = " port " + (port >= kFirstFreePort ? "free" : std::to_string(port));
  if (address.ss_family == AF_IB) {
    return ip_text(AF_INET6, &ib.sib_addr) + port_text + " of space " +
           std::to_string(be64toh(ib.sib_sid) >> 16) + " pkey " + std::to_string(be16toh(ib.sib_pkey)) +
           " mask " + std::to_string(be64toh(ib.sib_sid_mask));
  }
  const void* ip = address.ss_family == AF_INET ? static_cast<const void*>(&in.sin_addr) : &in6.sin6_addr;
  return ip_text(address.ss_family, ip) + port_text;
}

void show_private_data(const void* data, size_t length) {
  std::string hex;
  for (size_t i = 0; i < length; ++i) {
    char digits[3];
    snprintf(digits, sizeof digits, "%02x", static_cast<const uint8_t*>(data)[i]);
    hex += digits;
  }
  while (hex.ends_with("00")) hex.resize(hex.size() - 2);
  if (length) say("    private data, %zu bytes: %s", length, hex.c_str());
}

// On RoCE, Linux gives a part of a MAC in their place.
bool has_lids(const rdma_cm_id* id) {
  ibv_port_attr port{};
  return ibv_query_port(id->verbs, id->port_num, &port) == 0 && port.link_layer == IBV_LINK_LAYER_INFINIBAND;
}

void show_ah_attr(const rdma_cm_id* id, const ibv_ah_attr& attr) {
  ibv_gid_entry source{};
  ibv_query_gid_ex(id->verbs, attr.port_num, attr.grh.sgid_index, &source, 0);
  say("    from %s (GID type %u) to %s, hops %d class %d sl %d rate %d global %d port %d",
      gid_text(source.gid).c_str(), source.gid_type, gid_text(attr.grh.dgid).c_str(), attr.grh.hop_limit,
      attr.grh.traffic_class, attr.sl, attr.static_rate, attr.is_global, attr.port_num);
  if (has_lids(id)) say("    LID %#x, path bits %d", attr.dlid, attr.src_path_bits);
}

void show_event(const rdma_cm_event& event) {
  say("  %s, status %d%s", rdma_event_str(event.event), event.status,
      event.listen_id ? ", to a listener" : "");
  if (event.id->qp_type == IBV_QPT_UD) {
    const rdma_ud_param& ud = event.param.ud;
    if (ud.qp_num || ud.qkey) say("    qp %u qkey %#x", ud.qp_num, ud.qkey);
    if (ud.ah_attr.port_num) show_ah_attr(event.id, ud.ah_attr);
    show_private_data(ud.private_data, ud.private_data_len);
    return;
  }
  const rdma_conn_param& conn = event.param.conn;
  if (conn.private_data_len || conn.qp_num) {
    say("    qp %u responder %d initiator %d flow %d retry %d rnr %d srq %d", conn.qp_num,
        conn.responder_resources, conn.initiator_depth, conn.flow_control, conn.retry_count,
        conn.rnr_retry_count, conn.srq);
  }
  show_private_data(conn.private_data, conn.private_data_len);
}

}  // namespace

Address::Address(const std::string& ip, int port) {
  auto& in = reinterpret_cast<sockaddr_in&>(storage);
  auto& in6 = reinterpret_cast<sockaddr_in6&>(storage);
  storage.ss_family = inet_pton(AF_INET, ip.c_str(), &in.sin_addr) == 1 ? AF_INET : AF_INET6;
  if (storage.ss_family == AF_INET6 && inet_pton(AF_INET6, ip.c_str(), &in6.sin6_addr) != 1)
    give_up(ip.c_str());
  in.sin_port = htons(port);
  if (!hosts.is_native) return;
  sockaddr_ib ib{.sib_family = AF_IB,
                 .sib_pkey = htobe16(0x8001),
                 .sib_flowinfo = 0,
                 .sib_addr = {},
                 .sib_sid = htobe64(port),
                 .sib_sid_mask = htobe64(RDMA_IB_IP_PORT_MASK),
                 .sib_scope_id = 0};
  inet_pton(AF_INET6, (ip == hosts.peer ? hosts.peer6 : ip).c_str(), &ib.sib_addr);
  memcpy(&storage, &ib, sizeof ib);
}

Address& Address::in(int port_space) {
  if (storage.ss_family != AF_IB) return *this;
  auto& ib = reinterpret_cast<sockaddr_ib&>(storage);
  ib.sib_sid |= htobe64(port_space << 16);
  ib.sib_sid_mask = UINT64_MAX;
  return *this;
}

void say(const char* format, ...) {
  va_list rest;
  va_start(rest, format);
  vprintf(format, rest);
  va_end(rest);
  putchar('\n');
  fflush(stdout);
}

void report(const char* call, long result) {
  say("  %s: %s", call, result < 0 ? strerrorname_np(errno) : std::to_string(result).c_str());
}

bool readable(int fd, int timeout_ms) {
  pollfd watched{fd, POLLIN, 0};
  return poll(&watched, 1, timeout_ms) == 1;
}

EventChannel::EventChannel() : channel_(rdma_create_event_channel()) {
  if (!channel_) give_up("rdma_create_event_channel");
}

EventChannel::~EventChannel() {
  const int cause = errno;
  while (!ids_.empty()) destroy(ids_.back());
  rdma_destroy_event_channel(channel_);
  errno = cause;
}

rdma_cm_id* EventChannel::create(rdma_port_space space) {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_, &id, nullptr, space) != 0) give_up("rdma_create_id");
  return ids_.emplace_back(id);
}

rdma_cm_id* EventChannel::listen(Address address, rdma_port_space space) {
  rdma_cm_id* id = create(space);
  if (rdma_bind_addr(id, address.in(space).get()) != 0 || rdma_listen(id, 0) != 0) give_up("listening");
  return id;
}

rdma_cm_id* EventChannel::route_to(Address address, rdma_port_space space) {
  rdma_cm_id* id = create(space);
  if (rdma_resolve_addr(id, nullptr, address.in(space).get(), kTimeoutMs) != 0) give_up("rdma_resolve_addr");
  next();
  if (!id->verbs || rdma_resolve_route(id, kTimeoutMs) != 0) give_up("rdma_resolve_route");
  return next();
}

int EventChannel::destroy(rdma_cm_id* id) {
  std::erase(ids_, id);
  return rdma_destroy_id(id);
}

void EventChannel::migrate(rdma_cm_id* id, EventChannel& to) {
  TRY(rdma_migrate_id(id, to.get()));
  std::erase(ids_, id);
  to.ids_.push_back(id);
}

rdma_cm_id* EventChannel::next() {
  rdma_cm_event* event = nullptr;
  errno = ETIMEDOUT;
  if (!readable(fd(), 2 * kTimeoutMs) || rdma_get_cm_event(channel_, &event) != 0) give_up("the next event");
  show_event(*event);
  rdma_cm_id* id = event->id;
  if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) ids_.push_back(id);
  rdma_ack_cm_event(event);
  return id;
}

void EventChannel::show_quiet() const { say(readable(fd(), kMomentMs) ? "  an event waits" : "  no event"); }

void show_id(rdma_cm_id* id) {
  const rdma_addr& address = id->route.addr;
  say("    %s -> %s, on %s port %d", address_text(address.src_storage).c_str(),
      address_text(address.dst_storage).c_str(), id->verbs ? id->verbs->device->name : "no device",
      id->port_num);
  if (!id->verbs) return;
  say("    GID %s -> %s, pkey %#x", gid_text(address.addr.ibaddr.sgid).c_str(),
      gid_text(address.addr.ibaddr.dgid).c_str(), address.addr.ibaddr.pkey);
  for (int i = 0; i < id->route.num_paths; ++i) {
    const ibv_sa_path_rec& path = id->route.path_rec[i];
    say("    path %s -> %s, mtu %d hops %d class %d sl %d rate %d lifetime %d pkey %#x reversible %d",
        gid_text(path.sgid).c_str(), gid_text(path.dgid).c_str(), path.mtu, path.hop_limit,
        path.traffic_class, path.sl, path.rate, path.packet_life_time, path.pkey, path.reversible);
    if (has_lids(id)) say("    LID %#x -> %#x", be16toh(path.slid), be16toh(path.dlid));
  }
}

void show_qp_attrs(rdma_cm_id* id) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR}) {
    ibv_qp_attr attr{};
    attr.qp_state = state;
    int mask = 0;
    if (rdma_init_qp_attr(id, &attr, &mask) != 0) {
      say("    QP state %d: %s", state, strerrorname_np(errno));
      continue;
    }
    say("    QP state %d: mask %#x access %#x qkey %#x pkey %d port %d mtu %d qp %u depths %d/%d rnr timer "
        "%d "
        "timeout %d retries %d/%d",
        attr.qp_state, mask, attr.qp_access_flags, attr.qkey, attr.pkey_index, attr.port_num, attr.path_mtu,
        attr.dest_qp_num, attr.max_rd_atomic, attr.max_dest_rd_atomic, attr.min_rnr_timer, attr.timeout,
        attr.retry_cnt, attr.rnr_retry);
    if (mask & IBV_QP_AV) show_ah_attr(id, attr.ah_attr);
  }
}

rdma_conn_param parameters(uint32_t qp_num, uint8_t private_data_len) {
  static const auto counting = [] {
    std::array<uint8_t, UINT8_MAX> bytes{};
    std::iota(bytes.begin(), bytes.end(),
              hosts.is_native ? 0 : 1);  // Linux drops an AF_IB request that starts with 1
    return bytes;
  }();
  return {.private_data = counting.data(),
          .private_data_len = private_data_len,
          .responder_resources = 3,
          .initiator_depth = 2,
          .flow_control = 1,
          .retry_count = 6,
          .rnr_retry_count = 5,
          .srq = 0,
          .qp_num = qp_num};
}

ibv_path_data altered_path(const ibv_sa_path_rec& known) {
  ibv_path_data data{};
  data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  data.path.sgid = known.sgid;
  data.path.dgid = known.dgid;
  data.path.slid = known.slid;
  data.path.dlid = known.dlid;
  data.path.pkey = known.pkey;
  data.path.flowlabel_hoplimit = htobe32(9);
  data.path.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE;
  data.path.mtu = IBV_MTU_512;
  data.path.packetlifetime = 12;
  return data;
}

}  // namespace differential
