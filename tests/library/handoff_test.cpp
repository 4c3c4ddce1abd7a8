// IDs outlive what holds them: fork, hand-off, the death of either process, and a restart of the daemon.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

// A plain fork, which unlike a Child keeps every descriptor. It runs `body`, and then waits to be killed.
class Fork {
 public:
  explicit Fork(const std::function<void()>& body) : pid_(::fork()) {
    if (pid_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      try {
        body();
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
      std::fflush(nullptr);
      if (testing::Test::HasFailure()) ::_exit(1);
      for (;;) ::raise(SIGSTOP);
    }
    int status = 0;
    if (::waitpid(pid_, &status, WUNTRACED) != pid_ || !WIFSTOPPED(status))
      throw std::runtime_error("the forked process has failed");
  }
  Fork(const Fork&) = delete;
  Fork& operator=(const Fork&) = delete;
  ~Fork() { kill(); }

  void kill() {
    if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) ::waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  pid_t pid_;
};

// Carries descriptors by SCM_RIGHTS.
class Courier {
 public:
  Courier() {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) != 0) throw std::runtime_error("socketpair");
    in_ = UniqueFd(ends[0]);
    out_ = UniqueFd(ends[1]);
  }

  void post(const UniqueFd& fd) {
    Parcel parcel;
    cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
    const int number = fd.get();
    header->cmsg_len = CMSG_LEN(sizeof number);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), &number, sizeof number);
    if (::sendmsg(in_.get(), &parcel.message, 0) != 0) throw std::runtime_error("sendmsg");
  }

  UniqueFd collect() {
    Parcel parcel;
    int number = -1;
    if (::recvmsg(out_.get(), &parcel.message, MSG_DONTWAIT) != 0) throw std::runtime_error("recvmsg");
    std::memcpy(&number, CMSG_DATA(reinterpret_cast<cmsghdr*>(parcel.control)), sizeof number);
    return UniqueFd(number);
  }

 private:
  struct Parcel {
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))]{};
    msghdr message{nullptr, 0, nullptr, 0, control, sizeof control, 0};
  };
  UniqueFd in_, out_;
};

using Forking = OnTheWire;

TEST_F(Forking, TheChildsCopyIsInertAndTheParentLosesNothing) {
  const madmux_id listener = program.listen();
  End peer = caller(7);
  send(wire, peer, Kind::Req);
  ASSERT_TRUE(program.is_readable());
  const Fork child([&] {
    madmux_event event{};
    EXPECT_EQ(madmux_get_event(program, &event, 0), MADMUX_E_FORKED);
    EXPECT_EQ(madmux_destroy(program, listener), MADMUX_E_FORKED);
    program.close();
    Program(daemon).create();
  });
  ASSERT_TRUE(program.is_readable());
  complete(program, program.expect(MADMUX_EVENT_REQUEST).id, peer);
}

TEST_F(Forking, AChildKeepsNoConnectionOfADeadParentAlive) {
  End peer = callee(7);
  int ends[2];
  ASSERT_EQ(::pipe(ends), 0);
  const UniqueFd read_end(ends[0]);
  UniqueFd test_is_running(ends[1]);
  Fork parent([&] {
    test_is_running.reset();
    (new Program(daemon))
        ->connect_to(kPeer);  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): until killed
    char unused;
    if (::fork() == 0) ::_exit(static_cast<int>(::read(read_end.get(), &unused, 1)));
  });
  expect(wire, peer, Kind::Req);
  parent.kill();
  EXPECT_TRUE(is_timeout_rej(expect(wire, peer, Kind::Rej).mad));
}

class Handoff : public OnTheWire {
 protected:
  Program heir{daemon};
  End peer = caller(7);
};

TEST_F(Handoff, ARequestHasOneOwnerAtATime) {
  program.listen();
  const madmux_id id = request_from(peer);
  const UniqueFd handoff = program.give(id);
  EXPECT_TRUE(::fcntl(handoff.get(), F_GETFD) & FD_CLOEXEC);
  EXPECT_EQ(madmux_reject(program, id, nullptr), MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(madmux_reject(heir, id, nullptr), MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(heir.take(handoff), id);
  madmux_id again = 0;
  EXPECT_EQ(madmux_import(program, handoff.get(), &again), MADMUX_E_TAKEN);
  EXPECT_EQ(madmux_import(heir, handoff.get(), &again), MADMUX_E_TAKEN);
  EXPECT_EQ(heir.query(id).peer.qp_num, peer.qpn);
  complete(heir, id, peer);
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Handoff, ThePeerGetsAnMraAndItsRepeatedReqMakesNoSecondRequest) {
  program.listen();
  const madmux_id id = request_from(peer);
  const UniqueFd handoff = program.give(id);
  expect(wire, peer, Kind::Mra);
  send(wire, peer, Kind::Req);
  expect(wire, peer, Kind::Mra);
  heir.take(handoff);
  send(wire, peer, Kind::Req);
  expect(wire, peer, Kind::Mra);
  EXPECT_TRUE(is_quiet(program));
  EXPECT_TRUE(is_quiet(heir));
  complete(heir, id, peer);
}

TEST_F(Handoff, UnreadEventsAndACrossingDreqReachTheReceiverOnceAndInOrder) {
  program.listen();
  const madmux_id id = request_from(peer);
  program.accept(id);
  expect(wire, peer, Kind::Rep);
  send(wire, peer, Kind::Rtu);
  ASSERT_TRUE(program.is_readable());
  const UniqueFd handoff = program.give(id);
  EXPECT_TRUE(program.has_no_event());
  send(wire, peer, Kind::Dreq);
  expect(wire, peer, Kind::Drep);
  heir.take(handoff);
  EXPECT_TRUE(heir.is_readable());
  heir.expect(MADMUX_EVENT_ESTABLISHED, id);
  heir.expect_final(MADMUX_EVENT_DISCONNECTED, id);
  EXPECT_TRUE(is_quiet(heir));
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Handoff, AListenerTakesItsUnreadRequestsAlong) {
  const madmux_id listener = program.listen();
  const madmux_id already_read = request_from(peer);
  send(wire, caller(8), Kind::Req);
  ASSERT_TRUE(program.is_readable());
  const UniqueFd handoff = program.give(listener);
  send(wire, caller(9), Kind::Req);
  complete(program, already_read, peer);
  heir.take(handoff);
  send(wire, caller(10), Kind::Req);
  for (const uint32_t qpn : {8, 9, 10}) EXPECT_EQ(heir.expect(MADMUX_EVENT_REQUEST).conn.qp_num, qpn);
  EXPECT_TRUE(program.has_no_event());
}

TEST_F(Handoff, ItSurvivesAGiverThatIsKilledMidway) {
  Courier courier;
  const UniqueFd listener = program.give(program.listen());
  send(wire, peer, Kind::Req);
  Fork([&] {
    Program giver(daemon);
    giver.take(listener);
    courier.post(giver.give(giver.expect(MADMUX_EVENT_REQUEST).id));
    ::raise(SIGSTOP);
  }).kill();
  EXPECT_TRUE(eventually([&] { return heir.bind(heir.create(), kHost) == 0; }))
      << "its listener ends with it";
  complete(heir, heir.take(courier.collect()), peer);
}

TEST_F(Handoff, AConnectionEndsWithTheProcessThatHasItsQp) {
  Courier courier;
  program.listen();
  const madmux_id id = request_from(peer);
  const UniqueFd request = program.give(id);
  Fork giver([&] {
    Program own(daemon);
    own.accept(own.take(request));
    courier.post(own.give(id));
  });
  heir.take(courier.collect());
  expect_past_mras(peer, Kind::Rep);
  send(wire, peer, Kind::Rtu);
  heir.expect(MADMUX_EVENT_ESTABLISHED, id);
  program.take(heir.give(id));
  daemon.restart(SIGKILL);
  EXPECT_EQ(program.query(id).state, MADMUX_STATE_ESTABLISHED) << "the giver has only closed its context";

  giver.kill();
  expect(daemon.wire(), peer, Kind::Dreq);
  send(daemon.wire(), peer, Kind::Drep);
  program.expect_final(MADMUX_EVENT_DISCONNECTED, id);
}

TEST_F(Handoff, AReceiverKilledBeforeTheImportLeavesThePeerARej) {
  program.listen();
  UniqueFd handoff = program.give(request_from(peer));
  expect(wire, peer, Kind::Mra);
  Fork receiver([] {});
  handoff.reset();
  EXPECT_TRUE(is_quiet(program)) << "the child's copy keeps the request";
  receiver.kill();
  EXPECT_EQ(expect(wire, peer, Kind::Rej).mad.get(rej::reason), 28U);
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Handoff, AReceiverKilledAfterTheImportLeavesThePeerADreq) {
  program.listen();
  const madmux_id id = accept_from(peer);
  const UniqueFd handoff = program.give(id);
  Fork([&] {
    const std::string runtime_dir = daemon.runtime_dir();
    madmux_options options{};
    options.runtime_dir = runtime_dir.c_str();
    madmux_context* context = nullptr;
    madmux_id adopted = 0;
    must(madmux_adopt(&options, handoff.get(), &context, &adopted));
    EXPECT_EQ(adopted, id);
  }).kill();
  expect(wire, peer, Kind::Dreq);
  madmux_id again = 0;
  EXPECT_EQ(madmux_import(heir, handoff.get(), &again), MADMUX_E_TAKEN);
}

TEST_F(Handoff, OnlyThisDaemonsDescriptorsAreImported) {
  const TestDaemon other_daemon;
  Program stranger(other_daemon);
  const UniqueFd handoff = program.give(program.listen()), file(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  madmux_id id = 0;
  EXPECT_EQ(madmux_import(stranger, handoff.get(), &id), MADMUX_E_WRONG_DAEMON);
  EXPECT_EQ(madmux_import(heir, file.get(), &id), MADMUX_E_INVALID);
  EXPECT_EQ(madmux_import(heir, -1, &id), MADMUX_E_INVALID);
  EXPECT_EQ(heir.query(heir.take(handoff)).kind, MADMUX_KIND_LISTENER);
}

class Restart : public OnTheWire, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(, Restart, testing::Values(SIGTERM, SIGKILL),
                         [](const auto& run) { return run.param == SIGTERM ? "Sigterm" : "Sigkill"; });

TEST_P(Restart, ConnectionsAndListenersGoOn) {
  const madmux_id listener = program.listen();
  End active = caller(7), passive = callee(8), later = caller(9);
  const madmux_id accepted = accept_from(active), requested = connect_to(passive);
  const int fd = madmux_fd(program);
  daemon.restart(GetParam());
  daemon.restart(GetParam());

  send(wire, active, Kind::Dreq);
  ASSERT_TRUE(program.is_readable());
  program.expect_final(MADMUX_EVENT_DISCONNECTED, accepted);
  expect(wire, active, Kind::Drep);
  must(madmux_disconnect(program, requested));
  EXPECT_EQ(expect(wire, passive, Kind::Dreq).mad.get(dreq::remote_qpn), passive.qpn);
  send(wire, passive, Kind::Drep);
  program.expect_final(MADMUX_EVENT_DISCONNECTED, requested);
  const madmux_id fresh = accept_from(later);
  for (const madmux_id old : {listener, accepted, requested}) EXPECT_NE(fresh, old);
  EXPECT_EQ(madmux_fd(program), fd);
}

TEST_P(Restart, AnUnreadEventComesOnceAndAReadOneNotAgain) {
  program.listen();
  End read = caller(7), unread = caller(8);
  const madmux_id first = request_from(read);
  send(wire, unread, Kind::Req);
  ASSERT_TRUE(program.is_readable());
  daemon.restart(GetParam());
  const madmux_event second = program.expect(MADMUX_EVENT_REQUEST);
  EXPECT_EQ(second.conn.qp_num, unread.qpn);
  complete(program, first, read);
  complete(program, second.id, unread);
  EXPECT_TRUE(is_quiet(program));
}

TEST_P(Restart, AHandoffUnderWayCompletes) {
  End peer = callee(7);
  const madmux_id id = connect_to(peer);
  const UniqueFd handoff = program.give(id);
  daemon.restart(GetParam());
  Program heir(daemon);
  EXPECT_EQ(heir.take(handoff), id);
  send(wire, peer, Kind::Dreq);
  heir.expect_final(MADMUX_EVENT_DISCONNECTED, id);
}

using Return = OnTheWire;

TEST_F(Return, AProgramThatDiedMeanwhileHasItsPeerTold) {
  Child child([this] {
    Program own(daemon);
    own.connect_to(kPeer);
    std::fputs("connecting\n", stderr);
    return ::pause();
  });
  child.await_output("connecting");
  End peer = callee(7);
  expect(wire, peer, Kind::Req);
  daemon.stop(SIGKILL);
  child.end(SIGKILL);
  daemon.start();
  std::optional<Envelope> told;
  while ((told = wire.receive(sim::kTimeout)) && kind_of(told->mad) == Kind::Req) continue;
  EXPECT_EQ(kind_of(told.value().mad), Kind::Rej);
}

TEST_F(Return, AnEventThatBothRunsHaveSentMovesWithItsId) {
  End peer = callee(7);
  const madmux_id id = connect_to(peer);
  send(wire, peer, Kind::Dreq);
  ASSERT_TRUE(program.is_readable());
  daemon.restart(SIGKILL);
  Program heir(daemon);
  heir.take(program.give(id));
  heir.expect_final(MADMUX_EVENT_DISCONNECTED, id);
  EXPECT_TRUE(program.has_no_event());
}

TEST_F(Return, AStalledDaemonLosesNoEvent) {
  Program hasty(daemon, 1000);
  hasty.listen();
  const End peer = caller(7);
  send(wire, peer, Kind::Req);
  ASSERT_TRUE(hasty.is_readable());
  {
    const Stall stall(daemon);
    EXPECT_EQ(hasty.expect(MADMUX_EVENT_REQUEST).conn.qp_num, peer.qpn);
    EXPECT_TRUE(hasty.has_no_event());
  }
  EXPECT_TRUE(is_quiet(hasty));
}

TEST_F(Return, ADaemonThatLostItsStateSaysSo) {
  End peer = callee(7);
  const madmux_id id = connect_to(peer);
  daemon.stop();
  ASSERT_EQ(std::remove(daemon.runtime_file("state").c_str()), 0);
  daemon.start();
  EXPECT_EQ(madmux_disconnect(program, id), MADMUX_E_LOST);
}

}  // namespace
}  // namespace madmux::test
