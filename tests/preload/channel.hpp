#pragma once

// The preload on a simulated port. There is no verbs device, so the tests write librdmacm's commands
// themselves. The lab has the real librdmacm, and the comparison with Linux.

#include <arpa/inet.h>
#include <fcntl.h>
#include <gtest/gtest.h>
#include <madmux/rdmacm_abi.h>
#include <poll.h>
#include <sys/wait.h>
// After glibc's socket addresses.
#include <rdma/rdma_user_cm.h>

#include <atomic>
#include <filesystem>
#include <thread>

#include "tests/support/test_daemon.hpp"

namespace madmux::test {

constexpr char kDevice[] = "/dev/infiniband/rdma_cm";
// enum rdma_cm_event_type
constexpr uint32_t kAddrResolved = 0, kAddrError = 1, kRouteResolved = 2, kRequest = 4, kResponse = 5,
                   kRejected = 8, kEstablished = 9, kDisconnected = 10, kDeviceRemoval = 11;

inline uint64_t at(void* response) { return reinterpret_cast<uintptr_t>(response); }

inline sockaddr_in6 this_host(uint16_t port) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  address.sin6_addr = in6addr_loopback;
  address.sin6_port = htons(port);
  return address;
}

inline void require(bool holds, const char* what) {
  if (!holds) throw std::system_error(errno, std::generic_category(), what);
}

class EventChannel {
 public:
  EventChannel() { require(static_cast<bool>(fd_), "open"); }

  // 0 or the errno.
  template <typename Body>
  int attempt(uint32_t code, const Body& body, uint16_t room = 0) {
    const struct {
      rdma_ucm_cmd_hdr header;
      Body body;
    } message{{code, sizeof body, room}, body};
    return write(fd_.get(), &message, sizeof message) < 0 ? errno : 0;
  }

  template <typename Body>
  void command(uint32_t code, const Body& body, uint16_t room = 0) {
    require(attempt(code, body, room) == 0, ("command " + std::to_string(code)).c_str());
  }

  rdma_ucm_event_resp next_event() {
    require(is_readable(), "waiting for an event");
    rdma_ucm_event_resp event{};
    command(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{at(&event)}, sizeof event);
    return event;
  }

  uint32_t expect(uint32_t type) {
    const rdma_ucm_event_resp event = next_event();
    require(event.event == type, ("unexpected event " + std::to_string(event.event)).c_str());
    return event.id;
  }

  uint32_t create() {
    uint32_t id = 0;
    command(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{1, at(&id), RDMA_PS_TCP, 0, {}}, sizeof id);
    return id;
  }

  void destroy(uint32_t id) {
    uint32_t events = 0;
    command(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{at(&events), id, 0}, sizeof events);
  }

  uint32_t listen(uint16_t port, uint32_t backlog = 0) {
    const uint32_t id = create();
    command(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{0, this_host(port), id});
    command(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id, backlog});
    return id;
  }

  uint32_t connect(uint16_t port, uint32_t qp_num) {
    rdma_ucm_connect connect{};
    connect.id = create();
    command(RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip{{}, this_host(port), connect.id, 1000});
    expect(kAddrResolved);
    command(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{connect.id, 1000});
    expect(kRouteResolved);
    connect.conn_param.qp_num = qp_num;
    connect.conn_param.valid = 1;
    command(RDMA_USER_CM_CMD_CONNECT, connect);
    return connect.id;
  }

  // With no QP number it confirms a response.
  void accept(uint32_t id, uint32_t qp_num = 0) {
    rdma_ucm_accept accept{};
    accept.uid = 1;
    accept.id = id;
    accept.conn_param.qp_num = qp_num;
    accept.conn_param.valid = qp_num != 0;
    command(RDMA_USER_CM_CMD_ACCEPT, accept);
  }

  void disconnect(uint32_t id) { command(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{id}); }

  bool can_bind(uint16_t port) {
    return attempt(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{0, this_host(port), create()}) == 0;
  }

  // As <madmux/rdmacm.h> does.
  int transfer(uint32_t id, int name, madmux_rdma_transfer& value) {
    return attempt(RDMA_USER_CM_CMD_SET_OPTION,
                   rdma_ucm_set_option{at(&value), id, MADMUX_RDMA_OPTION_LEVEL, static_cast<uint32_t>(name),
                                       sizeof value});
  }

  UniqueFd give(uint32_t id) {
    madmux_rdma_transfer value{};
    require(transfer(id, MADMUX_RDMA_EXPORT, value) == 0, "export");
    destroy(id);
    return UniqueFd(value.fd);
  }

  int take(int handoff) {
    madmux_rdma_transfer value{};
    value.fd = handoff;
    return transfer(create(), MADMUX_RDMA_IMPORT, value);
  }

  int migrate(uint32_t id, const EventChannel& from) {
    uint32_t events = 0;
    return attempt(RDMA_USER_CM_CMD_MIGRATE_ID,
                   rdma_ucm_migrate_id{at(&events), id, static_cast<uint32_t>(from.fd())}, sizeof events);
  }

  bool is_readable(int timeout_ms = 120'000) const {
    pollfd watched{fd_.get(), POLLIN, 0};
    return poll(&watched, 1, timeout_ms) == 1;
  }

  int fd() const { return fd_.get(); }
  void close() { fd_.reset(); }

 private:
  UniqueFd fd_{open(kDevice, O_RDWR | O_CLOEXEC)};
};

inline bool is_asleep(pid_t task) {
  return task &&
         read_file("/proc/self/task/" + std::to_string(task) + "/stat").find(") S ") != std::string::npos;
}

// A thread that is asleep in GET_EVENT by the time that the constructor returns.
class Reader {
 public:
  explicit Reader(const EventChannel& channel) : thread_([this, fd = channel.fd()] { read(fd); }) {
    require(eventually([this] { return is_asleep(task_); }), "the reader sleeps");
  }

  ~Reader() {
    if (!thread_.joinable()) return;
    cancel();
    thread_.join();
  }

  // The event's type, or the negative errno. None if it was cancelled.
  std::optional<int> result() {
    thread_.join();
    return result_;
  }
  void cancel() { pthread_cancel(thread_.native_handle()); }

 private:
  void read(int fd) {
    task_ = gettid();
    result_ = write(fd, &message_, sizeof message_) < 0 ? -errno : static_cast<int>(event_.event);
  }

  rdma_ucm_event_resp event_{};
  const struct {
    rdma_ucm_cmd_hdr header;
    rdma_ucm_get_event body;
  } message_{{RDMA_USER_CM_CMD_GET_EVENT, sizeof(rdma_ucm_get_event), sizeof event_}, {at(&event_)}};
  std::atomic<pid_t> task_ = 0;
  std::optional<int> result_;
  std::thread thread_;
};

struct Connection {
  explicit Connection(uint16_t port)
      : listener(server.listen(port)),
        active(client.connect(port, 2U * port)),
        passive(server.expect(kRequest)) {
    server.accept(passive, 2U * port + 1);
    client.accept(client.expect(kResponse));
    server.expect(kEstablished);
  }

  void close() {
    client.disconnect(active);
    server.disconnect(server.expect(kDisconnected));
    client.expect(kDisconnected);
  }

  EventChannel server, client;
  uint32_t listener, active, passive;
};

// A process has one link to the daemon for life, so each test's program is a fork.
class Preload : public testing::Test {
 protected:
  Child program(const std::function<void()>& body) {
    return Child([this, body] {
      setenv("MADMUX_RUNTIME_DIR", daemon_.runtime_dir().c_str(), 1);
      body();
      return 0;
    });
  }

  // In a program: returns when the test calls resume().
  void pause() const {
    fputs("paused\n", stderr);
    require(eventually([this] { return std::filesystem::exists(resumed_); }), "pause");
  }
  void resume() const { std::filesystem::create_directory(resumed_); }

  Outcome launch(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {MADMUX_RUN_PATH, "--runtime-dir", daemon_.runtime_dir()});
    return run(arguments);
  }

  TestDaemon daemon_;
  const std::string resumed_ = daemon_.dir().path() + "/resumed";
};

// In a program: unlike a Child, this keeps every descriptor.
inline void in_a_fork(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = -1;
  require(waitpid(child, &status, 0) == child && status == 0, "the forked process");
}

}  // namespace madmux::test
