// madmux-run and its preload on a simulated port. There is no verbs device, so the tests write librdmacm's
// commands themselves. The lab has the real librdmacm, and the comparison with Linux.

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
namespace {

constexpr char kDevice[] = "/dev/infiniband/rdma_cm";
// enum rdma_cm_event_type
constexpr uint32_t kAddrResolved = 0, kRouteResolved = 2, kRequest = 4, kResponse = 5, kRejected = 8,
                   kEstablished = 9, kDisconnected = 10, kDeviceRemoval = 11;

uint64_t at(void* response) { return reinterpret_cast<uintptr_t>(response); }

sockaddr_in6 this_host(uint16_t port) {
  sockaddr_in6 address{};
  address.sin6_family = AF_INET6;
  address.sin6_addr = in6addr_loopback;
  address.sin6_port = htons(port);
  return address;
}

void require(bool holds, const char* what) {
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

  uint32_t expect(uint32_t type) {
    pollfd watched{fd_.get(), POLLIN, 0};
    require(poll(&watched, 1, 120'000) == 1, "waiting for an event");
    rdma_ucm_event_resp event{};
    command(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{at(&event)}, sizeof event);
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

  int fd() const { return fd_.get(); }
  void close() { fd_.reset(); }

 private:
  UniqueFd fd_{open(kDevice, O_RDWR | O_CLOEXEC)};
};

// A thread that is asleep in GET_EVENT by the time that the constructor returns.
class Reader {
 public:
  explicit Reader(const EventChannel& channel) : thread_([this, fd = channel.fd()] { read(fd); }) {
    require(eventually([this] {
              return task_ && read_file("/proc/self/task/" + std::to_string(task_) + "/stat").find(") S ") !=
                                  std::string::npos;
            }),
            "the reader sleeps");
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

TEST_F(Preload, ThreadsConnectAtOnce) {
  Child child = program([] {
    std::vector<std::jthread> threads(4);
    for (uint16_t first = 7000; std::jthread & thread : threads) {
      thread = std::jthread([first] {
        for (uint16_t port = first; port < first + 20; ++port) Connection(port).close();
      });
      first += 20;
    }
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, ConnectionOutlivesTheDaemon) {
  Child child = program([this] {
    Connection connection(7000);
    pause();
    connection.close();
  });
  child.await_output("paused");
  daemon_.restart(SIGKILL);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, DaemonThatLostItsStateIsARemovedDevice) {
  Child child = program([] {
    EventChannel channel;
    const uint32_t id = channel.listen(7000);
    fputs("listening\n", stderr);
    channel.expect(kDeviceRemoval);
    require(channel.attempt(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id, 0}) == ENXIO, "a removed ID");
    channel.destroy(id);
    Connection(7000).close();
  });
  child.await_output("listening");
  daemon_.stop();
  ASSERT_TRUE(std::filesystem::remove(daemon_.runtime_file("state")));
  daemon_.start();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AFullBacklogLetsThePeerRetry) {
  Child child = program([this] {
    EventChannel server, client;
    server.listen(7000, 1);
    client.connect(7000, 1);
    client.connect(7000, 2);
    pause();
    for (const uint32_t qp_num : {3, 4}) {
      server.accept(server.expect(kRequest), qp_num);
      client.expect(kResponse);
    }
  });
  ASSERT_TRUE(eventually([this] { return daemon_.figure("stats", "backlog_full") == 1; }));
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

// rping closes its channel under its event thread, and exits with an error if that thread wakes.
TEST_F(Preload, AClosedChannelLastsWhileAThreadWaitsOnIt) {
  Child child = program([] {
    EventChannel server;
    server.listen(7000);
    Reader reader(server);
    const int number = server.fd();
    server.close();
    EventChannel client;
    require(client.fd() == number, "the number is free at once");
    require(!client.can_bind(7000), "the listener stays");
    client.connect(7000, 1);
    require(reader.result() == kRequest, "the reader gets the event");
    require(client.can_bind(7000), "the listener ends with the call");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, CancellingTheLastReaderEndsAClosedChannel) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer sees no lock that a thread takes after it was cancelled in sem_wait()";
#endif
  Child child = program([] {
    EventChannel server, other;
    server.listen(7000);
    Reader first(server), second(server);
    server.close();
    first.cancel();
    require(!first.result() && !other.can_bind(7000), "one reader is left");
    second.cancel();
    require(!second.result() && other.can_bind(7000), "none is left");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

// In a program: unlike a Child, this keeps every descriptor.
void in_a_fork(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    body();
    _exit(0);
  }
  int status = -1;
  require(waitpid(child, &status, 0) == child && status == 0, "the forked process");
}

TEST_F(Preload, ARequestIsImportedOnceAndThenAcceptedAsAnyOther) {
  Child child = program([this] {
    EventChannel server, client, worker;
    server.listen(7000);
    client.connect(7000, 1);
    const UniqueFd handoff = server.give(server.expect(kRequest));
    pause();
    require(worker.take(handoff.get()) == 0, "import");
    require(server.take(handoff.get()) == ESTALE, "a second import");
    require(server.take(STDERR_FILENO) == EINVAL && server.take(999) == EBADF, "other descriptors");
    worker.accept(worker.expect(kRequest), 2);
    client.accept(client.expect(kResponse));
    const uint32_t connection = worker.expect(kEstablished);
    madmux_rdma_transfer value{};
    require(worker.transfer(connection, MADMUX_RDMA_EXPORT, value) == EINVAL, "its QP cannot follow it");
  });
  child.await_output("paused");
  daemon_.restart(SIGKILL);
  resume();
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AListenerTakesItsUnreadRequestsAlong) {
  Child child = program([] {
    EventChannel server, client, worker;
    const uint32_t listener = server.listen(7000);
    client.connect(7000, 1);
    pollfd unread{server.fd(), POLLIN, 0};
    require(poll(&unread, 1, 120'000) == 1, "a request comes");
    require(worker.take(server.give(listener).get()) == 0, "import");
    require(poll(&unread, 1, 0) == 0, "it has left");
    worker.accept(worker.expect(kRequest), 2);
    client.expect(kResponse);
    client.connect(7000, 3);
    worker.expect(kRequest);
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, AReceiverThatEndsCausesAReject) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer allows no thread after such a fork";
#endif
  Child child = program([] {
    EventChannel server, client;
    server.listen(7000);
    for (const uint32_t imports : {0, 1}) {
      client.connect(7000, 1 + imports);
      UniqueFd handoff = server.give(server.expect(kRequest));
      in_a_fork([&] { require(!imports || EventChannel().take(handoff.get()) == 0, "import"); });
      handoff.reset();
      client.expect(kRejected);
    }
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, WhatIsNotServedSaysSo) {
  Child child = program([] {
    EventChannel channel;
    uint32_t id = 0;
    const rdma_ucm_create_id ipoib{1, at(&id), RDMA_PS_IPOIB, 0, {}};
    require(channel.attempt(RDMA_USER_CM_CMD_CREATE_ID, ipoib, sizeof id) == EOPNOTSUPP, "IPoIB");
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(Preload, WithNoDaemonThereIsNoDevice) {
  daemon_.stop();
  Child child = program([] { require(open(kDevice, O_RDWR) == -1 && errno == ENODEV, "open"); });
  EXPECT_EQ(child.wait(), 0) << child.err();

  const Outcome outcome = launch({"echo", "ran"});
  EXPECT_EQ(outcome.status, 125);
  EXPECT_EQ(outcome.out, "");
  EXPECT_NE(outcome.err.find("cannot reach madmuxd in " + daemon_.runtime_dir()), std::string::npos);
}

TEST_F(Preload, LauncherNamesItsOwnFailures) {
  EXPECT_EQ(launch({}).status, 125);
  EXPECT_EQ(launch({"--no-such-option", "true"}).status, 125);
  EXPECT_EQ(launch({"--device", "other0", "true"}).status, 125);
  EXPECT_EQ(launch({"/"}).status, 126);
  EXPECT_EQ(launch({"no-such-program"}).status, 127);
}

TEST_F(Preload, LauncherPassesArgumentsAndStatusOn) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitized preload cannot be loaded into the system's shell";
#endif
  const Outcome outcome =
      launch({"sh", "-c", R"(exec 3<>/dev/infiniband/rdma_cm && echo "$0"; exit 7)", "-h"});
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.out, "-h\n") << outcome.err;
}

}  // namespace
}  // namespace madmux::test
