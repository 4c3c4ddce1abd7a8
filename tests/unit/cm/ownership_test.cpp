// Who owns an ID and its events, and who pays for it.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(HandOff);
CM_SUITE(Events);
CM_SUITE(Quotas);

Peer another(uint32_t number) { return {.id = 0x5000 + number, .qpn = 0x600 + number}; }

TEST_P(HandOff, AtEachStage) {
  struct Row {
    Stage stage;
    std::string_view on_export;
    Kind message;  // comes while nobody has the ID
    std::string_view at_once, on_import, if_dropped;
  };
  for (const Row& row : std::vector<Row>{
           {Stage::Idle, ">gone", Kind::Rtu, "", ">idle", ""},
           {Stage::Bound, ">gone", Kind::Req, "REJ:8", ">bound", ""},
           {Stage::Listening, ">gone", Kind::Req, "", "request >listening", ""},
           {Stage::Resolved, ">gone", Kind::Rtu, "", ">resolved", ""},
           {Stage::Connecting, ">gone", Kind::Rep, "", "response >responded", "REJ:4"},
           {Stage::Responded, "MRA >gone", Kind::Rep, "MRA", ">responded", "REJ:28"},
           {Stage::Requested, "MRA >gone", Kind::Rej, "", "rejected:28! >closed", "REJ:28"},
           {Stage::Accepted, ">gone", Kind::Rtu, "", "established >established", "REJ:28"},
           {Stage::Established, ">gone", Kind::Dreq, "DREP", "disconnected! >closed", "DREQ"},
           {Stage::Served, ">gone", Kind::Rtu, "", ">established", "DREQ"},
           {Stage::Disconnecting, ">gone", Kind::Drep, "", "disconnected! >closed", "DREQ"},
           {Stage::PeerClosed, ">gone", Kind::Dreq, "", ">peer_closed", "DREP"},
           {Stage::Timewait, ">gone", Kind::Dreq, "DREP", ">timewait", ""},
           {Stage::Closed, ">gone", Kind::Dreq, "DREP", ">closed", ""},
           {Stage::SidrSent, ">gone", Kind::SidrRep, "", "sidr_response! >closed", ""},
           {Stage::SidrRequested, ">gone", Kind::SidrReq, "", ">requested", "SIDR_REP:2"},
           {Stage::SessionConnecting, ">gone", Kind::Rep, "", ">connecting", "REJ:4 REJ:4"},
           {Stage::SessionHalfAnswered, "MRA >gone", Kind::Rep, "", "session_response >responded",
            "REJ:28 REJ:4"},
           {Stage::SessionResponded, "MRA MRA >gone", Kind::Rep, "MRA", ">responded", "REJ:28 REJ:28"},
           {Stage::SessionUp, ">gone", Kind::Dreq, "DREP", "c1.disconnected! >established", "DREQ DREQ"},
           {Stage::SessionGrowing, ">gone", Kind::Rej, "REJ:4",
            "session_failed(c3.rejected):28 c2.closed! c3.closed! >established", "DREQ DREQ REJ:4 REJ:4"},
           {Stage::SessionDisconnecting, ">gone", Kind::Drep, "", "c1.disconnected! >disconnecting",
            "DREQ DREQ"}}) {
    SCOPED_TRACE(testing::Message() << "stage " << static_cast<int>(row.stage));
    Scene s(GetParam(), row.stage);
    const Program& parcel = s.open_parcel();
    EXPECT_EQ(s.after(with_key(request(Op::Export, s.id), parcel)), row.on_export);
    s.host.close_context(s.program->key);
    s.program = &s.open(kBob);
    EXPECT_EQ(s.after(s.peers.empty() ? s.peer : s.peers.back(), row.message), row.at_once);
    EXPECT_EQ(s.after(with_key(request(Op::Import), parcel)), row.on_import);
    for (const madmux_id channel : s.channels) EXPECT_NE(s.state_of(channel), "gone");

    Scene dropped(GetParam(), row.stage);
    const Program& lost = dropped.open_parcel();
    dropped.after(with_key(request(Op::Export, dropped.id), lost));
    dropped.host.close_context(lost.key);
    EXPECT_EQ(dropped.news(), row.if_dropped);
    EXPECT_EQ(dropped.after(with_key(request(Op::Import), lost)), "E_TAKEN");
  }
}

TEST_P(HandOff, TheReceiverAcceptsLongAfterThePeerWouldHaveGivenUp) {
  Scene s(GetParam(), Stage::Requested);
  s.hand_over(s.open(kBob));
  s.pass(200s);
  EXPECT_EQ(s.news(), "MRA");
  s.must(with_qp(request(Op::Accept, s.id)));
  s.peer.learn(s.take_mad());
  EXPECT_EQ(s.after(s.peer, Kind::Rtu), "established >established");
}

TEST_P(HandOff, AListenerTakesOnlyItsUnreadRequestsAlong) {
  Scene s(GetParam(), Stage::Listening);
  Program& giver = *s.program;
  for (uint32_t number = 0; number < 3; ++number) s.send(another(number), another(number).message(Kind::Req));
  const madmux_id read = s.take_event().id;
  s.hand_over(s.open());
  EXPECT_EQ(s.take_event().listener, s.id);
  EXPECT_EQ(s.news(), "request");
  EXPECT_EQ(s.state_of(read), "gone");
  s.program = &giver;
  EXPECT_EQ(s.news(), ">gone");
  EXPECT_EQ(s.state_of(read), "requested");
}

TEST_P(HandOff, NeedsTheKeyOfAParcelAndSucceedsOnce) {
  Scene s(GetParam(), Stage::Established);
  const Program& parcel = s.open_parcel();
  Program forged = parcel;
  forged.key.token[1] ^= 1;
  const auto export_to = [&](const Program& to) { return s.after(with_key(request(Op::Export, s.id), to)); };
  const auto import = [&](const Program& from) { return s.after(with_key(request(Op::Import), from)); };
  EXPECT_EQ(import(parcel), "E_TAKEN");
  EXPECT_EQ(export_to(forged), "E_TAKEN");
  EXPECT_EQ(export_to(s.open()), "E_TAKEN");
  EXPECT_EQ(export_to(s.open_parcel(kBob)), "E_DENIED");
  EXPECT_EQ(export_to(parcel), ">gone");
  EXPECT_EQ(s.after(with_key(request(Op::Export, s.create()), parcel)), "E_TAKEN");
  EXPECT_EQ(s.after(request(Op::Disconnect, s.id)), "E_UNKNOWN_ID");
  Program holder = parcel;
  EXPECT_EQ(s.call(holder, request(Op::Disconnect, s.id)).error, MADMUX_E_INVALID);
  EXPECT_EQ(import(forged), "E_TAKEN");
  EXPECT_EQ(import(parcel), ">established");
  EXPECT_EQ(import(parcel), "E_TAKEN");
}

TEST_P(Events, RequestsComeLastAndCarryTheLatestUserData) {
  Scene s(GetParam(), Stage::Connecting);
  s.must(request(Op::SetOption, s.listen(), MADMUX_OPT_USER_DATA, 7));
  s.send(another(0), another(0).message(Kind::Req));
  s.send(s.peer, s.peer.message(Kind::Rep));
  EXPECT_TRUE(s.must(request(Op::SetOption, s.id, MADMUX_OPT_USER_DATA, 8)).has_events);
  EXPECT_EQ(s.take_event().user_data, 8U);
  const Reply last = s.must(request(Op::TakeEvent));
  EXPECT_EQ(last.body.event.user_data, 7U);
  EXPECT_EQ(last.body.event.listener, s.listener);
  EXPECT_FALSE(last.has_events);
  EXPECT_EQ(s.call(request(Op::TakeEvent)).error, MADMUX_E_AGAIN);
}

TEST_P(Events, WakeOnlyTheirOwner) {
  Scene s(GetParam(), Stage::Connecting);
  Program& other = s.open();
  EXPECT_FALSE(s.host.was_woken(s.program->key));
  s.send(s.peer, s.peer.message(Kind::Rep));
  EXPECT_TRUE(s.host.was_woken(s.program->key));
  EXPECT_FALSE(s.host.was_woken(other.key));
  EXPECT_EQ(s.call(other, request(Op::Destroy, s.id)).error, MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(s.after(request(Op::Destroy, s.id)), "REJ:28 >gone");
}

TEST_P(Events, ARequestThatEndsUnreadIsNeverShown) {
  Scene s(GetParam(), Stage::Listening);
  s.send(s.peer, s.peer.message(Kind::Req));
  EXPECT_EQ(s.after(s.peer, make_timeout_rej(0x7ead, s.peer.id, s.peer.guid)), "");
  s.send(another(0), another(0).message(Kind::Req));
  s.pass(22s);
  EXPECT_EQ(s.call(request(Op::TakeEvent)).error, MADMUX_E_AGAIN);
  s.take_mads();
  s.send(another(1), another(1).message(Kind::Req));
  EXPECT_EQ(s.after(request(Op::Destroy, s.id)), "REJ:28 >gone");
}

TEST_P(Events, AFullBacklogDropsRequestsUntilOneIsRead) {
  Scene s(GetParam());
  s.listen(1);
  s.send(another(0), another(0).message(Kind::Req));
  EXPECT_EQ(s.after(another(1), Kind::Req), "request");
  EXPECT_EQ(s.host.drops("backlog_full"), 1U);
  EXPECT_EQ(s.after(another(1), Kind::Req), "request");
}

TEST_P(Events, ARepeatedCallIsCarriedOutOnce) {
  Scene s(GetParam(), Stage::Listening);
  const auto twice = [&](const Request& repeated) {
    const Reply first = s.must(repeated);
    --s.program->sequence;
    const Reply second = s.must(repeated);
    EXPECT_EQ(first.id, second.id);
    EXPECT_EQ(first.body.bytes, second.body.bytes);
    return first;
  };
  twice(request(Op::Create, 0, MADMUX_PS_TCP));
  for (uint32_t number = 0; number < 2; ++number) s.send(another(number), another(number).message(Kind::Req));
  twice(with_qp(request(Op::Accept, twice(request(Op::TakeEvent)).body.event.id)));
  EXPECT_EQ(s.news(), "REP request");
}

TEST_P(Events, OnlyTheNextCallCanReturnOne) {
  Scene s(GetParam(), Stage::Connecting);
  s.send(s.peer, s.peer.message(Kind::Rep));
  s.send(s.peer, s.peer.message(Kind::Rej));
  s.take_event();
  s.must(request(Op::ReturnEvent, 0, 0, s.program->sequence));
  EXPECT_EQ(s.take_event().type, MADMUX_EVENT_RESPONSE);
  const uint64_t taken = s.program->sequence;
  s.must(request(Op::Query, s.id));
  s.must(request(Op::ReturnEvent, 0, 0, taken));
  EXPECT_EQ(s.take_event().type, MADMUX_EVENT_REJECTED);
  EXPECT_EQ(s.after(request(Op::ReturnEvent, 0, 0, taken)), ">closed");
}

TEST_P(Events, AReturnedRequestIsUnreadAgainOrDroppedIfItsPlaceIsTaken) {
  Scene s(GetParam());
  s.listen(1);
  s.send(s.peer, s.peer.message(Kind::Req));
  const madmux_id first = s.take_event().id;
  s.must(request(Op::ReturnEvent, 0, 0, s.program->sequence));
  EXPECT_EQ(s.state_of(first), "gone");
  const madmux_event again = s.take_event();
  EXPECT_EQ(again.id, first);
  EXPECT_EQ(again.listener, s.listener);
  s.send(another(0), another(0).message(Kind::Req));
  EXPECT_EQ(s.after(request(Op::ReturnEvent, 0, 0, s.program->sequence)), "request");
  EXPECT_EQ(s.state_of(first), "gone");
  EXPECT_EQ(s.after(s.peer, Kind::Req), "request");
}

TEST_P(Events, AnIgnoredRequestComesAgainWithThePeersRetry) {
  Scene s(GetParam(), Stage::Requested);
  EXPECT_EQ(s.after(request(Op::Ignore, s.id)), ">gone");
  EXPECT_EQ(s.host.drops("backlog_full"), 1U);
  s.pass(6s);
  s.send(s.peer, s.peer.message(Kind::Req));
  s.id = s.take_event().id;
  EXPECT_EQ(s.after(request(Op::Accept, s.id)), "REP >accepted");
}

TEST_P(Quotas, OfAContextAUserAndTheDaemon) {
  Scene s(GetParam(), HostLimits{.ids_per_context = 3, .ids = 6});
  s.host.set_quota(kAlice, 4);
  for (int made = 0; made < 3; ++made) s.create();
  EXPECT_EQ(s.after(request(Op::Create, 0, MADMUX_PS_TCP)), "E_LIMIT");
  EXPECT_EQ(s.after(request(Op::RawCreate)), "E_LIMIT");
  EXPECT_EQ(s.host.refusals("connection_limit"), 2U);
  const Program& first = *std::exchange(s.program, &s.open());
  EXPECT_EQ(s.room(), 1U);
  s.create();
  s.program = &s.open(kBob);
  EXPECT_EQ(s.room(), 2U);
  s.host.close_context(first.key);
  s.program = &s.open();
  EXPECT_EQ(s.room(), 3U);
}

TEST_P(Quotas, ARequestBeyondThemIsRefusedForLackOfResources) {
  Scene s(GetParam());
  s.host.set_quota(kAlice, 3);
  s.listen();
  s.listen(0, MADMUX_PS_UDP);
  EXPECT_EQ(s.after(another(0), Kind::Req), "request");
  EXPECT_EQ(s.after(another(1), Kind::Req), "REJ:3");
  EXPECT_EQ(s.after(another(2), Kind::SidrReq), "SIDR_REP:3");
  EXPECT_EQ(s.host.refusals("connection_limit"), 2U);
}

// Destroying and creating must not multiply a quota.
TEST_P(Quotas, ADestroyedConnectionCountsUntilItsPeerKnows) {
  for (const bool by_user : {false, true}) {
    for (const bool answers : {false, true}) {
      Scene s(GetParam(), HostLimits{.ids_per_context = by_user ? 9U : 2U});
      s.host.set_quota(kAlice, by_user ? 2 : 9);
      s.reach(Stage::Established);
      EXPECT_EQ(s.room(), 1U);
      EXPECT_EQ(s.after(request(Op::Destroy, s.id)), "DREQ >gone");
      s.pass(5s);
      EXPECT_EQ(s.room(), 1U);
      if (answers) s.send(s.peer, s.peer.message(Kind::Drep));
      s.pass(answers ? 1s : 60s);
      EXPECT_EQ(s.room(), 2U);
    }
  }
}

TEST_P(Quotas, ReopeningGainsNothing) {
  Scene s(GetParam(), Stage::SessionUp);
  s.host.set_quota(kAlice, 3);
  s.host.close_context(s.program->key);
  s.program = &s.open();
  EXPECT_EQ(s.room(), 1U);
  s.pass(60s);
  EXPECT_EQ(s.room(), 3U);
}

TEST_P(Quotas, TheChargeFollowsAHandOff) {
  Scene s(GetParam(), Stage::SessionUp);
  Program &alice = *s.program, &bob = s.open(kBob);
  s.host.set_quota(kAlice, 4);
  s.host.set_quota(kBob, 2);
  const Program& parcel = s.open_parcel();
  s.must(with_key(request(Op::Export, s.id), parcel));
  EXPECT_EQ(s.room(), 1U);
  EXPECT_EQ(s.call(bob, with_key(request(Op::Import), parcel)).error, MADMUX_E_LIMIT);
  s.host.set_quota(kBob, 3);
  s.program = &bob;
  s.must(with_key(request(Op::Import), parcel));
  EXPECT_EQ(s.room(), 0U);
  s.must(request(Op::Destroy, s.id));
  EXPECT_EQ(s.room(), 1U);
  s.program = &alice;
  EXPECT_EQ(s.room(), 4U);
}

TEST_P(Quotas, AUsersGuestsAndProgramsShareOne) {
  Scene s(GetParam());
  s.host.set_quota(kAlice, 2);
  const Peer guest{.gid = kGuest, .sender = s.add_guest(kGuest, kAlice), .host = kPeer};
  EXPECT_EQ(s.after(guest, Kind::Req), "REQ");
  EXPECT_EQ(s.room(), 1U);
  s.create();
  EXPECT_EQ(s.after(guest, Kind::SidrReq), "guest.SIDR_REP:3");
}

}  // namespace
}  // namespace madmux::cm_test
