// Who gets a request, who may take a port, and what the backlog does.

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

constexpr const char *kOtherLocal = "192.0.2.5", *kOtherPeer = "192.0.2.6";

using Listener = OnTheWire;

TEST_F(Listener, TheMostSpecificWinsAndTheNextTakesOver) {
  // Made in an order that is neither that of precedence nor its reverse.
  const madmux_id local = program.listen(kHost), both = program.listen(kHost, kPeer);
  const madmux_id any = program.listen("::"), remote = program.listen("::", kPeer);
  const madmux_id any_ipv4 = program.listen("0.0.0.0");
  uint32_t next_id = 1;
  const auto winner = [&](const char* from, const char* to) {
    send(wire, caller(next_id++, from, to), Kind::Req);
    return program.expect(MADMUX_EVENT_REQUEST).listener;
  };
  EXPECT_EQ(winner(kPeer, kOtherLocal), remote);
  EXPECT_EQ(winner(kOtherPeer, kHost), local);
  EXPECT_EQ(winner(kOtherPeer, kOtherLocal), any_ipv4);
  EXPECT_EQ(winner("2001:db8::2", "2001:db8::1"), any);
  for (const madmux_id listener : {both, remote, local, any_ipv4, any}) {
    EXPECT_EQ(winner(kPeer, kHost), listener);
    must(madmux_destroy(program, listener));
  }
  End late = caller(next_id);
  send(wire, late, Kind::Req);
  EXPECT_EQ(expect(wire, late, Kind::Rej).mad.get(rej::reason), 8U);
}

TEST_F(Listener, AGuestKeepsTheRequestsForItsGid) {
  GuestLink guest = daemon.guest(gid(kGuest));
  program.listen("::");
  End peer = caller(7, kPeer, kGuest), vm = callee(8, kGuest);
  pass(Kind::Req, wire, peer, guest, vm);
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Listener, ItsAddressCannotBeRegisteredAsAGid) {
  const madmux_id id = program.listen();
  GuestLink guest = daemon.guest();
  EXPECT_EQ(guest.register_gid(gid(kHost)), FrameError::Access);
  must(madmux_destroy(program, id));
  EXPECT_EQ(guest.register_gid(gid(kHost)), FrameError::Ok);
}

TEST_F(Listener, ABindCannotBeWidenedOverAnother) {
  const madmux_id only6 = program.create(), only4 = program.create();
  must(madmux_set_option(program, only6, MADMUX_OPT_AFONLY, 1));
  must(madmux_set_option(program, only4, MADMUX_OPT_EXCLUSIVE, 1));
  must(program.bind(only6, "::"));
  must(program.bind(only4, "0.0.0.0"));
  EXPECT_EQ(madmux_set_option(program, only6, MADMUX_OPT_AFONLY, 0), MADMUX_E_IN_USE);
  EXPECT_EQ(madmux_listen(program, only4, 0), 0);
}

TEST_F(Listener, ARequesterCannotNameAnotherSourceThanItsPaths) {
  const madmux_address posed = address("198.51.100.7"), there = address(kHost, kPort);
  madmux_path path = program.query(program.resolve(kHost)).path;
  madmux_resolve_params params{};
  params.destination = &there.sa;
  params.path = &path;
  EXPECT_EQ(madmux_resolve(program, program.create(), &params), 0);
  params.source = &posed.sa;
  EXPECT_EQ(madmux_resolve(program, program.create(), &params), MADMUX_E_NO_ADDRESS);
}

TEST_F(Listener, APortIsTakenUntilItsOwnerGoes) {
  Program other(daemon);
  program.listen();
  const madmux_id second = other.create();
  EXPECT_EQ(other.bind(second, kHost), MADMUX_E_IN_USE);
  EXPECT_EQ(other.bind(other.create(MADMUX_PS_UDP), kHost), 0);
  program.close();
  EXPECT_TRUE(eventually([&] { return other.bind(second, kHost) == 0; }));
}

TEST_F(Listener, AFullBacklogDropsTheReqAndItsRetryGetsIn) {
  const madmux_id listener = program.listen(kHost, nullptr, 2);
  for (uint32_t id = 1; id <= 3; ++id) send(wire, caller(id), Kind::Req);
  expect_nothing_waiting(wire);
  for (uint32_t id = 1; id <= 2; ++id) EXPECT_EQ(program.expect(MADMUX_EVENT_REQUEST).conn.qp_num, id);
  EXPECT_TRUE(is_quiet(program));
  program.query(listener);  // after which the daemon knows that they are taken
  End third = caller(3);
  accept_from(third);
}

TEST_F(Listener, ARequestThatIsWithdrawnUnreadFreesItsSlot) {
  program.listen(kHost, nullptr, 1);
  const End impatient = caller(1), next = caller(2);
  send(wire, impatient, Kind::Req);
  send(wire, impatient.make_timeout_rej());
  send(wire, next, Kind::Req);
  expect_nothing_waiting(wire);
  while (program.next().conn.qp_num != next.qpn) continue;
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Listener, EveryEndOfARequestLeavesItsSlotFree) {
  program.listen(kHost, nullptr, 1);
  End rejected = caller(1), destroyed = caller(2), withdrawn = caller(3), exported = caller(4),
      last = caller(5);
  madmux_id id = request_from(rejected);
  must(madmux_reject(program, id, nullptr));
  program.expect_final(MADMUX_EVENT_CLOSED, id);
  expect(wire, rejected, Kind::Rej);

  must(madmux_destroy(program, request_from(destroyed)));
  expect(wire, destroyed, Kind::Rej);

  id = request_from(withdrawn);
  send(wire, withdrawn.make_timeout_rej());
  const madmux_event ending = program.next();
  EXPECT_TRUE(ending.id == id && ending.is_final);

  program.give(request_from(exported));
  expect_past_mras(exported, Kind::Rej);

  accept_from(last);
}

TEST_F(Listener, ARequestThatNobodyAnswersEndsWhenItsSenderHasGivenUp) {
  program.listen(kHost, nullptr, 1);
  Envelope req = caller(1).make(Kind::Req);
  req.mad.set(req::remote_cm_timeout, 16);
  req.mad.set(req::ack_timeout, 8);
  req.mad.set(req::max_cm_retries, 0);
  send(wire, req);
  program.expect_final(MADMUX_EVENT_UNREACHABLE, program.expect(MADMUX_EVENT_REQUEST).id);
  request_from(caller(2));
}

TEST_F(Listener, DestroyingItRefusesUnreadRequestsAndKeepsTheOthers) {
  const madmux_id listener = program.listen();
  End read = caller(1), unread = caller(2);
  const madmux_id kept = request_from(read);
  send(wire, unread, Kind::Req);
  ASSERT_TRUE(program.is_readable());
  must(madmux_destroy(program, listener));
  expect(wire, unread, Kind::Rej);
  EXPECT_TRUE(program.has_no_event());
  complete(program, kept, read);
}

TEST_F(Listener, AReplyDoesNotQueueBehindNewRequests) {
  const madmux_id listener = program.listen();
  End answering = callee(1000);
  const madmux_id id = program.connect_to(kPeer);
  expect(wire, answering, Kind::Req);
  for (uint32_t flood = 1; flood <= 200; ++flood) send(wire, caller(flood), Kind::Req);
  send(wire, answering, Kind::Rep);
  expect_nothing_waiting(wire);
  program.query(listener);  // whose answer comes after the events
  program.expect(MADMUX_EVENT_RESPONSE, id);
}

TEST(Listeners, OneCoversEveryPortAndNamesTheDevice) {
  const TestDaemon daemon({.flags = {"-d", "sim1:2"}});
  Program program(daemon);
  program.listen("::");
  GuestLink first = daemon.guest(gid(kGuest)), second(daemon.dir().path() + "/mux-sim1-2");
  ASSERT_EQ(second.register_gid(gid("198.51.100.10")), FrameError::Ok);
  send(first, caller(1, kGuest), Kind::Req);
  EXPECT_STREQ(program.expect(MADMUX_EVENT_REQUEST).device, "sim0");
  send(second, caller(2, "198.51.100.10", "198.51.100.1"), Kind::Req);
  const madmux_event request = program.expect(MADMUX_EVENT_REQUEST);
  EXPECT_STREQ(request.device, "sim1");
  EXPECT_EQ(request.port_num, 2);
}

TEST(Owners, AnotherContextCannotTouchAnId) {
  const TestDaemon daemon;
  Program owner(daemon), thief(daemon);
  const madmux_id listener = owner.listen();
  madmux_info info{};
  int fd = -1;
  EXPECT_EQ(madmux_query(thief, listener, &info), MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(madmux_export(thief, listener, &fd), MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(madmux_destroy(thief, listener), MADMUX_E_UNKNOWN_ID);
  thief.connect_to(kHost);
  const madmux_id request = owner.expect(MADMUX_EVENT_REQUEST).id;
  EXPECT_EQ(madmux_reject(thief, request, nullptr), MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(madmux_disconnect(thief, request), MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(owner.query(request).state, MADMUX_STATE_REQUESTED);
}

}  // namespace
}  // namespace madmux::test
