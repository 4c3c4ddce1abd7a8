#include "tools/sim/app/session.hpp"

#include <netdb.h>
#include <poll.h>

#include <array>
#include <atomic>
#include <cstring>
#include <random>
#include <sstream>
#include <system_error>

namespace madmux::app {
namespace {

constexpr int kResolveTimeoutMs = 30'000, kBacklog = 1024;
constexpr size_t kLineBytesMax = 4096, kIdsMax = 16384;

void require(int result, const char* call) {
  if (result != 0) throw std::system_error(errno, std::generic_category(), call);
}

std::string text_in(const Session::Values& values, const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? "" : found->second;
}

uint32_t number_in(const Session::Values& values, const std::string& name) {
  return static_cast<uint32_t>(std::strtoul(text_in(values, name).c_str(), nullptr, 10));
}

// A peer takes a second connection from one QPN for a stale one, so each gets its own.
uint32_t new_qpn() {
  static std::atomic<uint32_t> next = std::random_device{}();
  return 0x800000 | (next++ & 0x3fffff);
}

struct Parameters {
  explicit Parameters(const Session::Values& values) {
    const auto small = [&](const char* name) { return static_cast<uint8_t>(number_in(values, name)); };
    const std::string hex = text_in(values, "data");
    conn.private_data_len = static_cast<uint8_t>(std::min(hex.size() / 2, data.size()));
    for (size_t i = 0; i < conn.private_data_len; ++i)
      data[i] = static_cast<uint8_t>(std::strtoul(hex.substr(2 * i, 2).c_str(), nullptr, 16));
    conn.private_data = data.data();
    conn.responder_resources = small("responder_resources");
    conn.initiator_depth = small("initiator_depth");
    conn.flow_control = small("flow_control");
    conn.retry_count = small("retry_count");
    conn.rnr_retry_count = small("rnr_retry_count");
    conn.srq = small("srq");
    conn.qp_num = values.contains("qpn") ? number_in(values, "qpn") : new_qpn();
  }
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  std::array<uint8_t, UINT8_MAX> data{};
  rdma_conn_param conn{};
};

std::string details_of(const rdma_cm_event& event) {
  std::ostringstream out;
  out << " status=" << (event.status == -ETIMEDOUT ? "timeout" : std::to_string(event.status));
  const rdma_conn_param& conn = event.param.conn;
  if (event.id->ps == RDMA_PS_UDP) {
    out << " qpn=" << event.param.ud.qp_num << " qkey=" << event.param.ud.qkey;
  } else {
    out << " qpn=" << conn.qp_num << " responder_resources=" << +conn.responder_resources
        << " initiator_depth=" << +conn.initiator_depth << " flow_control=" << +conn.flow_control
        << " retry_count=" << +conn.retry_count << " rnr_retry_count=" << +conn.rnr_retry_count
        << " srq=" << +conn.srq;
  }
  std::array<char, NI_MAXHOST> host;
  std::array<char, NI_MAXSERV> port;
  if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST &&
      ::getnameinfo(rdma_get_peer_addr(event.id), sizeof(sockaddr_storage), host.data(), host.size(),
                    port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV) == 0) {
    out << " peer=" << host.data() << " peer_port=" << port.data();
  }
  // Both forms of parameters begin with the private data.
  const auto* data = static_cast<const uint8_t*>(conn.private_data);
  out << " data=" << std::hex;
  for (size_t i = 0; data && i < conn.private_data_len; ++i) out << (data[i] >> 4) << (data[i] & 15);
  return out.str();
}

}  // namespace

sockaddr_storage parse_address(const std::string& host, const std::string& port) {
  addrinfo hints{}, *found = nullptr;
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  if (port.empty() || std::strtoul(port.c_str(), nullptr, 10) > UINT16_MAX ||
      ::getaddrinfo(host.c_str(), port.c_str(), &hints, &found) != 0) {
    throw std::runtime_error("give an IP address and a port number");
  }
  sockaddr_storage address{};
  std::memcpy(&address, found->ai_addr, found->ai_addrlen);
  ::freeaddrinfo(found);
  return address;
}

Session::Session(UniqueFd socket, std::string own_address)
    : socket_(std::move(socket)),
      own_address_(std::move(own_address)),
      channel_(rdma_create_event_channel(), rdma_destroy_event_channel) {
  require(channel_ ? 0 : -1, "rdma_create_event_channel");
}

// Events go first, so that a call never overtakes one that has come.
void Session::run() {
  for (;;) {
    pollfd watched[] = {{channel_->fd, POLLIN, 0}, {socket_.get(), POLLIN, 0}};
    if (::poll(watched, 2, -1) < 0 && errno != EINTR) require(-1, "poll");
    if (watched[0].revents != 0) {
      take_event();
    } else if (watched[1].revents != 0 && !read_calls()) {
      return;
    }
  }
}

void Session::write_line(const std::string& line) const {
  ::send(socket_.get(), (line + '\n').data(), line.size() + 1,
         MSG_NOSIGNAL);  // a failure ends the next read too
}

bool Session::read_calls() {
  std::array<char, kLineBytesMax> buffer;
  const ssize_t got = ::read(socket_.get(), buffer.data(), buffer.size());
  if (got <= 0) return false;
  partial_.append(buffer.data(), got);
  for (size_t end; (end = partial_.find('\n')) != std::string::npos; partial_.erase(0, end + 1)) {
    try {
      write_line(answer(partial_.substr(0, end)));
    } catch (const std::runtime_error& error) {
      write_line(std::string("error ") + error.what());
    }
  }
  return partial_.size() <= kLineBytesMax;
}

std::string Session::answer(const std::string& line) {
  std::istringstream words(line);
  std::string verb;
  words >> verb;
  Values values;
  for (std::string name, value; std::getline(words >> std::ws, name, '='); values[name] = value)
    std::getline(words, value = "", ' ');
  if (verb == "listen" || verb == "connect") return "ok id=" + open(verb, values);

  const auto found = ids_.find(values["id"]);
  if (found == ids_.end()) throw std::runtime_error("there is no such ID; it may have been destroyed");
  rdma_cm_id* id = found->second.id.get();
  Parameters parameters(values);
  if (verb == "accept") {
    require(rdma_accept(id, &parameters.conn), "rdma_accept");
  } else if (verb == "reject") {
    require(rdma_reject(id, parameters.data.data(), parameters.conn.private_data_len), "rdma_reject");
  } else if (verb == "establish") {
    require(rdma_establish(id), "rdma_establish");
  } else if (verb == "notify") {
    require(rdma_notify(id, IBV_EVENT_COMM_EST), "rdma_notify");
  } else if (verb == "disconnect") {
    require(rdma_disconnect(id), "rdma_disconnect");
  } else if (verb == "destroy") {
    ids_.erase(found);
  } else {
    throw std::runtime_error("there is no such call; use the same version of madmux on both hosts");
  }
  return "ok";
}

Session::Ids::iterator Session::adopt(rdma_cm_id* id) {
  const auto added = ids_.emplace(std::to_string(++ids_made_), Id{{id, rdma_destroy_id}}).first;
  id->context = &*added;
  return added;
}

std::string Session::open(const std::string& verb, const Values& values) {
  if (ids_.size() >= kIdsMax) throw std::runtime_error("the session has too many IDs; destroy some");
  const bool listens = verb == "listen";
  sockaddr_storage own = parse_address(own_address_, listens ? text_in(values, "port") : "0");
  sockaddr_storage peer = listens ? own : parse_address(text_in(values, "to"), text_in(values, "port"));
  rdma_cm_id* id = nullptr;
  const auto space = number_in(values, "space") == RDMA_PS_UDP ? RDMA_PS_UDP : RDMA_PS_TCP;
  require(rdma_create_id(channel_.get(), &id, nullptr, space), "rdma_create_id");
  const auto added = adopt(id);
  added->second.connect = values;
  auto* source = reinterpret_cast<sockaddr*>(&own);
  if (listens) {
    require(rdma_bind_addr(id, source), "rdma_bind_addr");
    require(rdma_listen(id, kBacklog), "rdma_listen");
  } else {
    require(rdma_resolve_addr(id, source, reinterpret_cast<sockaddr*>(&peer), kResolveTimeoutMs),
            "rdma_resolve_addr");
  }
  return added->first;
}

void Session::take_event() {
  rdma_cm_event* event = nullptr;
  require(rdma_get_cm_event(channel_.get(), &event), "rdma_get_cm_event");
  const rdma_cm_event_type type = event->event;
  rdma_cm_id* id = event->id;
  const std::string details = details_of(*event);
  rdma_ack_cm_event(event);
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST && ids_.size() >= kIdsMax) return void(rdma_destroy_id(id));
  if (type == RDMA_CM_EVENT_CONNECT_REQUEST) adopt(id);
  const auto& entry = *static_cast<Ids::value_type*>(id->context);

  if (type == RDMA_CM_EVENT_ADDR_RESOLVED || type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
    Parameters parameters(entry.second.connect);
    const int result = type == RDMA_CM_EVENT_ADDR_RESOLVED ? rdma_resolve_route(id, kResolveTimeoutMs)
                                                           : rdma_connect(id, &parameters.conn);
    const int error = errno;
    if (result != 0) write_line("CONNECT_ERROR id=" + entry.first + " status=" + std::to_string(-error));
    return;
  }
  const std::string name = rdma_event_str(type), prefix = "RDMA_CM_EVENT_";
  write_line(name.substr(name.starts_with(prefix) ? prefix.size() : 0) + " id=" + entry.first + details);
}

}  // namespace madmux::app
