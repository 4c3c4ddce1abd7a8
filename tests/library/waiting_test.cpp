// What waits for the daemon and what does not. A stopped daemon shows the difference without a clock.

#include <gmock/gmock.h>

#include <future>
#include <latch>

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

constexpr int kForeverMs = 3'600'000;

using Waiting = OnTheWire;

TEST_F(Waiting, ANewIdAndWhatAnEventBroughtNeedNoDaemon) {
  program.listen();
  End asking = caller(7), asked = callee(8);
  const madmux_id passive = request_from(asking), resolved = program.resolve(kPeer),
                  active = program.connect_to(kPeer);
  expect(wire, asked, Kind::Req);
  send(wire, asked, Kind::Rep);
  program.expect(MADMUX_EVENT_RESPONSE, active);
  madmux_id made = 0;
  {
    const Stall stall(daemon);
    made = program.create();
    EXPECT_STREQ(program.query(resolved).port.device, "sim0");
    EXPECT_EQ(program.qp_attr(resolved, MADMUX_QPS_INIT).port_num, 1);
    EXPECT_EQ(program.qp_attr(passive, MADMUX_QPS_RTR).dest_qp_num, asking.qpn);
    EXPECT_EQ(program.qp_attr(active, MADMUX_QPS_RTR).dest_qp_num, asked.qpn);
  }
  EXPECT_EQ(program.query(made).state, MADMUX_STATE_IDLE);
}

TEST_F(Waiting, WhatIsKnownOfAnIdEndsWithItsNextCallOrEvent) {
  program.listen();
  End accepted = caller(7), withdrawn = caller(8);
  const madmux_id first = request_from(accepted), second = request_from(withdrawn);
  must(madmux_set_option(program, first, MADMUX_OPT_USER_DATA, 5));
  EXPECT_EQ(program.query(first).user_data, 5U);
  program.accept(first);
  EXPECT_EQ(program.query(first).state, MADMUX_STATE_ACCEPTED);
  send(wire, withdrawn.make_timeout_rej());
  ASSERT_TRUE(program.is_readable());
  EXPECT_EQ(program.query(second).state, MADMUX_STATE_CLOSED);
}

TEST_F(Waiting, NewUserDataReachesEventsThatHaveArrived) {
  End peer = callee(7);
  const madmux_id id = connect_to(peer);
  send(wire, peer, Kind::Dreq);
  ASSERT_TRUE(program.is_readable());
  must(madmux_set_option(program, id, MADMUX_OPT_USER_DATA, 9));
  EXPECT_EQ(program.expect(MADMUX_EVENT_DISCONNECTED, id).user_data, 9U);
}

TEST_F(Waiting, CallsThatAreStuckHoldUpNoOtherThread) {
  constexpr int kThreads = 4;
  Program patient(daemon, kForeverMs);
  const madmux_id listener = patient.listen();
  send(wire, caller(7), Kind::Req);
  ASSERT_TRUE(patient.is_readable());
  std::vector<std::future<int>> calls(kThreads);
  {
    const Stall stall(daemon);
    std::latch started(kThreads);
    for (auto& call : calls) {
      call = std::async(std::launch::async, [&] {
        started.count_down();
        return madmux_listen(patient, listener, 0);
      });
    }
    started.wait();
    EXPECT_EQ(calls[0].wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
    patient.expect(MADMUX_EVENT_REQUEST);
    EXPECT_TRUE(patient.has_no_event());
    patient.create();
    Child child([&] {
      patient.close();
      return 0;
    });
    EXPECT_EQ(child.wait(), 0);
  }
  for (auto& call : calls) EXPECT_EQ(call.get(), 0);
}

// With a timeout of a few milliseconds, which the opening may miss.
std::unique_ptr<Program> hasty_program(const TestDaemon& daemon, madmux_id& id) {
  std::unique_ptr<Program> hasty;
  EXPECT_TRUE(eventually([&] {
    try {
      hasty = std::make_unique<Program>(daemon, 5);
      id = hasty->create();
    } catch (const std::runtime_error&) {
    }
    return id != 0;
  }));
  return hasty;
}

TEST_F(Waiting, CallsThatTimeOutDoNotCostTheContext) {
  madmux_id id = 0;
  const auto hasty = hasty_program(daemon, id);
  madmux_info info{};
  {
    const Stall stall(daemon);
    for (int call = 0; call < 200; ++call) ASSERT_EQ(madmux_query(*hasty, id, &info), MADMUX_E_NO_DAEMON);
    EXPECT_THAT(madmux_strerror(MADMUX_E_NO_DAEMON), testing::HasSubstr("has not answered"));
  }
  madmux_options elsewhere{};
  elsewhere.runtime_dir = "/nonexistent";
  madmux_context* none = nullptr;
  EXPECT_THAT(madmux_strerror(madmux_open(&elsewhere, &none)), testing::HasSubstr("no madmuxd is running"));
  EXPECT_TRUE(eventually([&] { return madmux_query(*hasty, id, &info) == 0; }));
}

TEST_F(Waiting, ACallThatWasGivenUpCountsOnlyIfItWasSent) {
  madmux_id sent = 0, unsent = 0;
  const auto hasty = hasty_program(daemon, sent);
  ASSERT_TRUE(
      eventually([&] { return madmux_create(*hasty, MADMUX_PS_TCP, MADMUX_QP_DEFAULT, 0, &unsent) == 0; }));
  daemon.stop(SIGKILL);
  EXPECT_EQ(madmux_listen(*hasty, sent, 0), MADMUX_E_NO_DAEMON);
  madmux_info info{};
  const int bytes = std::stoi(read_file("/proc/sys/net/core/wmem_default"));
  for (int call = 0; call < bytes / 512; ++call) madmux_query(*hasty, sent, &info);  // which fills the socket
  EXPECT_EQ(madmux_listen(*hasty, unsent, 0), MADMUX_E_NO_DAEMON);
  daemon.start();
  for (const auto& [id, state] :
       {std::pair(sent, MADMUX_STATE_LISTENING), std::pair(unsent, MADMUX_STATE_IDLE)}) {
    ASSERT_TRUE(eventually([&, asked = id] { return madmux_query(*hasty, asked, &info) == 0; }));
    EXPECT_EQ(info.state, state);
  }
}

// The daemon finds the withdrawal before it hears that the request was taken.
TEST_F(Waiting, ARequestThatIsWithdrawnAsItIsTakenStillGetsItsFinalEvent) {
  program.listen();
  const End peer = caller(7);
  send(wire, peer, Kind::Req);
  ASSERT_TRUE(program.is_readable());
  madmux_id id = 0;
  {
    const Stall stall(daemon);
    send(wire, peer.make_timeout_rej());
    id = program.expect(MADMUX_EVENT_REQUEST).id;
  }
  expect_nothing_waiting(wire);
  program.expect_final(MADMUX_EVENT_UNREACHABLE, id);
  const madmux_conn_params params = conn();
  EXPECT_EQ(madmux_accept(program, id, &params), MADMUX_E_STATE);
  EXPECT_EQ(program.query(id).state, MADMUX_STATE_CLOSED);
  madmux_id imported = 0;
  EXPECT_EQ(madmux_import(program, program.give(id).get(), &imported), MADMUX_E_TAKEN);
  EXPECT_EQ(madmux_destroy(program, id), MADMUX_E_UNKNOWN_ID);
  EXPECT_TRUE(is_quiet(program));
}

TEST(Quotas, AnIdThatWasMadeInVainGivesTheErrorOnItsNextCall) {
  constexpr int kLimit = 1100;
  const TestDaemon daemon({.config = fmt::format(R"({{"limits": {{"connections": {}}}}})", kLimit)});
  Program late(daemon), greedy(daemon);
  int made = 0;
  for (madmux_id id = 0; madmux_create(greedy, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &id) == 0;)
    ASSERT_LE(++made, kLimit);
  EXPECT_EQ(made, kLimit);
  madmux_id id = late.create();
  EXPECT_EQ(madmux_listen(late, id, 0), MADMUX_E_LIMIT);
  EXPECT_EQ(madmux_destroy(late, id), 0);
  EXPECT_EQ(madmux_create(late, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &id), MADMUX_E_LIMIT);
}

class Nonblocking : public OnTheWire {
 protected:
  void SetUp() override { must(result_of(MADMUX_CALL_OPEN).error); }

  madmux_result result_of(madmux_call call, madmux_id id = 0) {
    const madmux_event event = eager.expect(MADMUX_EVENT_RESULT, id);
    EXPECT_EQ(madmux_result_of(&event).call, call);
    return madmux_result_of(&event);
  }
  void succeed(int returned, madmux_call call, madmux_id id) {
    EXPECT_EQ(returned, MADMUX_PENDING);
    must(result_of(call, id).error);
  }
  int resolve(madmux_id id) {
    const madmux_address there = address(kPeer, kPort);
    madmux_resolve_params params{};
    params.destination = &there.sa;
    return madmux_resolve(eager, id, &params);
  }

  Program eager{daemon, kForeverMs, MADMUX_NONBLOCK};
};

TEST_F(Nonblocking, NoCallWaitsForAStoppedDaemon) {
  const UniqueFd handoff = program.give(program.listen());
  const madmux_conn_params params = conn();
  madmux_id id = 0, unused = 0;
  {
    const Stall stall(daemon);
    must(madmux_create(eager, MADMUX_PS_TCP, MADMUX_QP_RC, 42, &id));
    EXPECT_EQ(madmux_connect(eager, id, &params), MADMUX_PENDING);
    EXPECT_EQ(resolve(id), MADMUX_PENDING);
    EXPECT_EQ(madmux_import(eager, handoff.get(), &unused), MADMUX_PENDING);
    EXPECT_TRUE(eager.has_no_event());
    Program another(daemon, kForeverMs, MADMUX_NONBLOCK);
    EXPECT_EQ(madmux_create(another, MADMUX_PS_TCP, MADMUX_QP_RC, 0, &unused), MADMUX_E_AGAIN);
  }
  const madmux_event refused = eager.expect(MADMUX_EVENT_RESULT, id);
  EXPECT_EQ(refused.user_data, 42U);
  EXPECT_EQ(madmux_result_of(&refused).error, MADMUX_E_STATE);
  must(result_of(MADMUX_CALL_RESOLVE, id).error);
  EXPECT_STREQ(eager.query(id).port.device, "sim0");
  EXPECT_NE(result_of(MADMUX_CALL_IMPORT).new_id, 0U);
}

TEST_F(Nonblocking, ACallThatReadsIsAnsweredWhenItIsRepeated) {
  madmux_port port{};
  succeed(madmux_get_port(eager, 0, &port), MADMUX_CALL_GET_PORT, 0);
  must(madmux_get_port(eager, 0, &port));
  EXPECT_STREQ(port.device, "sim0");
  EXPECT_EQ(madmux_get_port(eager, 1, &port), MADMUX_PENDING);
  EXPECT_EQ(result_of(MADMUX_CALL_GET_PORT).error, MADMUX_E_NO_DEVICE);
  EXPECT_EQ(madmux_get_port(eager, 1, &port), MADMUX_E_NO_DEVICE);

  const madmux_id id = eager.create();
  madmux_info info{};
  succeed(madmux_query(eager, id, &info), MADMUX_CALL_QUERY, id);
  EXPECT_EQ(eager.query(id).state, MADMUX_STATE_IDLE);
  EXPECT_EQ(madmux_listen(eager, id, 0), MADMUX_PENDING);
  EXPECT_EQ(madmux_query(eager, id, &info), MADMUX_PENDING);
}

TEST_F(Nonblocking, NothingFollowsForADestroyedId) {
  const madmux_id destroyed = eager.create(), kept = eager.create();
  EXPECT_EQ(resolve(destroyed), MADMUX_PENDING);
  must(madmux_destroy(eager, destroyed));
  succeed(resolve(kept), MADMUX_CALL_RESOLVE, kept);
  EXPECT_TRUE(eager.has_no_event());
}

TEST_F(Nonblocking, AnEventThatHasArrivedGoesWithItsExport) {
  const madmux_id listener = eager.create();
  succeed(eager.bind(listener, kHost), MADMUX_CALL_BIND, listener);
  succeed(madmux_listen(eager, listener, 0), MADMUX_CALL_LISTEN, listener);
  send(wire, caller(7), Kind::Req);
  ASSERT_TRUE(eager.is_readable());
  {
    const Stall stall(daemon);
    int unused = -1;
    EXPECT_EQ(madmux_export(eager, listener, &unused), MADMUX_PENDING);
    EXPECT_TRUE(eager.has_no_event());
  }
  program.take(UniqueFd(result_of(MADMUX_CALL_EXPORT, listener).fd));
  EXPECT_EQ(program.expect(MADMUX_EVENT_REQUEST).listener, listener);
  EXPECT_TRUE(is_quiet(eager));
}

TEST_F(Nonblocking, ASessionHasOneResult) {
  const madmux_id session = eager.create();
  succeed(resolve(session), MADMUX_CALL_RESOLVE, session);
  std::array params{conn(), conn(pattern(MADMUX_REQ_PRIVATE_DATA + 1)), conn()};
  std::array<madmux_id, 3> channels{};
  EXPECT_EQ(madmux_session_connect(eager, session, params.data(), 3, channels.data()), MADMUX_PENDING);
  EXPECT_EQ(result_of(MADMUX_CALL_SESSION_CONNECT, session).error, MADMUX_E_TOO_LONG);
  params[1] = conn();
  succeed(madmux_session_connect(eager, session, params.data(), 3, channels.data()),
          MADMUX_CALL_SESSION_CONNECT, session);
  for (const madmux_conn_params& sent : params)
    EXPECT_EQ(expect(wire, Kind::Req).mad.get(req::qpn), sent.qp_num);
  EXPECT_EQ(madmux_session_channel(eager, session, 2, channels.data()), MADMUX_PENDING);
  EXPECT_NE(result_of(MADMUX_CALL_SESSION_CHANNEL, session).new_id, 0U);
}

TEST_F(Nonblocking, CallsAreBoundedAndThoseMadeWhileTheDaemonIsAwayAllEnd) {
  const madmux_id id = eager.create();
  daemon.stop(SIGKILL);
  size_t pending = 0;
  int result = 0;
  while ((result = madmux_set_option(eager, id, MADMUX_OPT_TOS, 1)) == MADMUX_PENDING)
    ASSERT_LT(++pending, 20'000U);
  EXPECT_EQ(result, MADMUX_E_AGAIN);
  daemon.start();
  for (; pending > 0; --pending) must(result_of(MADMUX_CALL_SET_OPTION, id).error);
  EXPECT_TRUE(eager.has_no_event());
}

TEST_F(Nonblocking, ARefusedOpeningIsAResult) {
  const std::string runtime_dir = daemon.runtime_dir();
  madmux_options options{};
  options.runtime_dir = runtime_dir.c_str();
  options.device = "absent0";
  options.flags = MADMUX_NONBLOCK;
  madmux_context* context = nullptr;
  {
    const Stall stall(daemon);
    ASSERT_EQ(madmux_open(&options, &context), MADMUX_PENDING);
  }
  madmux_event event{};
  EXPECT_EQ(madmux_get_event(context, &event, kTimeoutMs), 0);
  EXPECT_EQ(madmux_result_of(&event).error, MADMUX_E_NO_DEVICE);
  EXPECT_EQ(madmux_get_event(context, &event, kTimeoutMs), MADMUX_E_NO_DEVICE);
  madmux_close(context);
}

}  // namespace
}  // namespace madmux::test
