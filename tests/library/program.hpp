#pragma once

// A libmadmux context as the tests use it. A call that should work throws std::runtime_error if it does not.

#include <gtest/gtest.h>
#include <madmux/madmux.h>
#include <poll.h>
#include <sys/wait.h>

#include <atomic>
#include <cstring>
#include <numeric>

#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {

using Bytes = std::vector<uint8_t>;

constexpr int kTimeoutMs = 30'000;
constexpr uint16_t kPort = 7000;
constexpr const char *kHost = "192.0.2.1", *kPeer = "192.0.2.2", *kGuest = "192.0.2.10";

inline void must(int result) {
  if (result != 0) throw std::runtime_error(fmt::format("error {}: {}", result, madmux_strerror(result)));
}

// Every byte differs from its neighbours, so a shift or a cut shows.
inline Bytes pattern(size_t size, uint8_t first = 1) {
  Bytes bytes(size);
  std::iota(bytes.begin(), bytes.end(), first);
  return bytes;
}

inline Bytes bytes_of(std::span<const uint8_t> data) { return {data.begin(), data.end()}; }
inline Bytes data_of(const madmux_event& event) {
  return bytes_of({event.conn.private_data, event.conn.private_data_len});
}
inline Bytes info_of(const madmux_event& event) { return bytes_of({event.info, event.info_len}); }
inline Gid gid_of(const madmux_gid& from) { return Gid::from_bytes(from.raw); }

inline madmux_address address(const std::string& text, uint16_t port = 0) {
  madmux_address result{};
  const Gid parsed = gid(text);
  if (parsed.is_ipv4()) {
    result.in.sin_family = AF_INET;
    result.in.sin_port = htons(port);
    std::memcpy(&result.in.sin_addr, &parsed.bytes[12], sizeof result.in.sin_addr);
  } else {
    result.in6.sin6_family = AF_INET6;
    result.in6.sin6_port = htons(port);
    std::memcpy(&result.in6.sin6_addr, parsed.bytes.data(), sizeof result.in6.sin6_addr);
  }
  return result;
}

// With a QP number of its own: a repeated one would make an earlier connection look stale.
inline madmux_conn_params conn(const Bytes& data = {}) {
  static std::atomic<uint32_t> next_qp_num = 0x100;
  madmux_conn_params params{};
  params.qp_num = next_qp_num++;
  params.private_data_len = data.size();
  std::copy(data.begin(), data.end(), params.private_data);
  return params;
}

inline madmux_reject_params refusal(uint16_t reason, const Bytes& info, const Bytes& data) {
  madmux_reject_params params{};
  params.reason = reason;
  params.info_len = info.size();
  params.private_data_len = data.size();
  std::copy(info.begin(), info.end(), params.info);
  std::copy(data.begin(), data.end(), params.private_data);
  return params;
}

// Another host's end of a connection to kHost.
// These tests expect each MAD once, so no repeat may come early: none of two is, nor any at a set timeout.
inline End caller(uint32_t id, const char* from = kPeer, const char* to = kHost) {
  return {.gid = gid(from),
          .id = id,
          .peer_gid = gid(to),
          .service_id = ip_service_id(PortSpace::Tcp, kPort),
          .cm_retries = 2};
}
inline End callee(uint32_t id, const char* at = kPeer) { return {.gid = gid(at), .id = id}; }

inline int open_context(const std::string& runtime_dir, madmux_context** context, int timeout_ms = 0,
                        uint32_t flags = 0) {
  madmux_options options{};
  options.runtime_dir = runtime_dir.c_str();
  options.timeout_ms = timeout_ms;
  options.flags = flags;
  return madmux_open(&options, context);
}

// Keeps the daemon stopped for as long as it lives.
class Stall {
 public:
  explicit Stall(TestDaemon& daemon) : pid_(daemon.process().pid()) {
    ::kill(pid_, SIGSTOP);
    ::waitpid(pid_, nullptr, WUNTRACED);
  }
  Stall(const Stall&) = delete;
  ~Stall() { ::kill(pid_, SIGCONT); }

 private:
  pid_t pid_;
};

class Program {
 public:
  explicit Program(const TestDaemon& daemon, int timeout_ms = 0, uint32_t flags = 0) {
    const int result = open_context(daemon.runtime_dir(), &context_, timeout_ms, flags);
    if (result != MADMUX_PENDING || flags == 0) must(result);
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { close(); }

  operator madmux_context*() const { return context_; }
  void close() { madmux_close(std::exchange(context_, nullptr)); }

  madmux_id create(madmux_port_space space = MADMUX_PS_TCP, madmux_qp_type type = MADMUX_QP_DEFAULT) {
    madmux_id id = 0;
    must(madmux_create(context_, space, type, 0, &id));
    return id;
  }

  int bind(madmux_id id, const char* local, uint16_t port = kPort, const char* remote = nullptr) {
    const madmux_address here = address(local, port), there = address(remote ? remote : "::");
    madmux_bind_params params{};
    params.local = &here.sa;
    params.remote = remote ? &there.sa : nullptr;
    return madmux_bind(context_, id, &params);
  }

  madmux_id listen(const char* local = kHost, const char* remote = nullptr, unsigned backlog = 0,
                   madmux_port_space space = MADMUX_PS_TCP) {
    const madmux_id id = create(space);
    must(bind(id, local, kPort, remote));
    must(madmux_listen(context_, id, backlog));
    return id;
  }

  madmux_id listen_for_service(uint64_t service_id) {
    const madmux_id id = create(MADMUX_PS_SERVICE);
    const madmux_address here = address(kHost);
    madmux_bind_params params{};
    params.local = &here.sa;
    params.service_id = service_id;
    must(madmux_bind(context_, id, &params));
    must(madmux_listen(context_, id, 0));
    return id;
  }

  madmux_id resolve(const char* to, madmux_port_space space = MADMUX_PS_TCP, uint64_t service_id = 0) {
    const madmux_id id = create(space);
    must(madmux_set_option(context_, id, MADMUX_OPT_CM_TIMEOUT, 20));
    const madmux_address here = address(kHost), there = address(to, kPort);
    madmux_resolve_params params{};
    params.source = &here.sa;
    params.destination = &there.sa;
    params.service_id = service_id;
    must(madmux_resolve(context_, id, &params));
    return id;
  }

  madmux_id connect(madmux_id resolved, const madmux_conn_params& params = conn()) {
    must(madmux_connect(context_, resolved, &params));
    return resolved;
  }
  madmux_id connect_to(const char* to) { return connect(resolve(to)); }

  void accept(madmux_id id, const madmux_conn_params& params = conn()) {
    must(madmux_accept(context_, id, &params));
  }

  // After MADMUX_EVENT_RESPONSE.
  void establish(madmux_id id) {
    must(madmux_establish(context_, id));
    expect(MADMUX_EVENT_ESTABLISHED, id);
  }

  madmux_event next() {
    madmux_event event{};
    must(madmux_get_event(context_, &event, kTimeoutMs));
    return event;
  }

  // The next event, which must be of this type, and of this ID unless that is 0.
  madmux_event expect(madmux_event_type type, madmux_id id = 0) {
    const madmux_event event = next();
    if (event.type == type && (id == 0 || event.id == id)) return event;
    throw std::runtime_error(fmt::format("expected {} for ID {}, got {} for ID {} with status {}",
                                         madmux_event_name(type), id, madmux_event_name(event.type), event.id,
                                         event.status));
  }

  madmux_event expect_final(madmux_event_type type, madmux_id id) {
    const madmux_event event = expect(type, id);
    EXPECT_TRUE(event.is_final) << madmux_event_name(type);
    return event;
  }

  bool has_no_event() {
    madmux_event event{};
    return madmux_get_event(context_, &event, 0) == MADMUX_E_AGAIN;
  }

  bool is_readable(int timeout_ms = kTimeoutMs) {
    pollfd readable{madmux_fd(context_), POLLIN, 0};
    return ::poll(&readable, 1, timeout_ms) == 1;
  }

  madmux_info query(madmux_id id) {
    madmux_info info{};
    must(madmux_query(context_, id, &info));
    return info;
  }

  struct madmux_qp_attr qp_attr(madmux_id id, madmux_qp_state state) {
    struct madmux_qp_attr attr {};
    must(madmux_get_qp_attr(context_, id, state, &attr));
    return attr;
  }

  UniqueFd give(madmux_id id) {
    int fd = -1;
    must(madmux_export(context_, id, &fd));
    return UniqueFd(fd);
  }

  madmux_id take(const UniqueFd& handoff) {
    madmux_id id = 0;
    must(madmux_import(context_, handoff.get(), &id));
    return id;
  }

 private:
  madmux_context* context_ = nullptr;
};

// A daemon whose fabric the test plays, and one program.
class OnTheWire : public testing::Test {
 protected:
  // `peer` asks, and the program reads the request.
  madmux_id request_from(const End& peer) {
    send(wire, peer, Kind::Req);
    return program.expect(MADMUX_EVENT_REQUEST).id;
  }

  // `owner` accepts a request of `peer`, which confirms.
  void complete(Program& owner, madmux_id id, End& peer) {
    owner.accept(id);
    expect_past_mras(peer, Kind::Rep);
    send(wire, peer, Kind::Rtu);
    owner.expect(MADMUX_EVENT_ESTABLISHED, id);
  }

  madmux_id accept_from(End& peer) {
    const madmux_id id = request_from(peer);
    complete(program, id, peer);
    return id;
  }

  madmux_id connect_to(End& peer) {
    const madmux_id id = program.connect_to(kPeer);
    expect(wire, peer, Kind::Req);
    send(wire, peer, Kind::Rep);
    program.expect(MADMUX_EVENT_RESPONSE, id);
    program.establish(id);
    expect(wire, peer, Kind::Rtu);
    return id;
  }

  // The wire's next MAD other than an MRA, which must be of this kind and for `peer`.
  Mad expect_past_mras(End& peer, Kind kind) {
    struct WithoutMras {
      WireLink& link;
      std::optional<Envelope> receive(sim::Wait wait) {
        std::optional<Envelope> envelope;
        while ((envelope = link.receive(wait)) && kind_of(envelope->mad) == Kind::Mra) continue;
        return envelope;
      }
    } filtered{wire};
    return expect(filtered, peer, kind).mad;
  }

  // The daemon has dealt with all that the wire carried, and that gave neither a MAD nor an event.
  bool is_quiet(Program& observer) {
    expect_nothing_waiting(wire);
    return observer.has_no_event();
  }

  TestDaemon daemon{{.wire = true}};
  WireLink& wire = daemon.wire();
  Program program{daemon};
};

}  // namespace madmux::test
