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
    EXPECT_EQ(s.after(export_of(s.id)), row.on_export);
    const Descriptor parcel = s.opened;
    s.host.close_context(s.program->context);
    s.program = &s.open(kBob);
    EXPECT_EQ(s.after(s.peers.empty() ? s.peer : s.peers.back(), row.message), row.at_once);
    EXPECT_EQ(s.after(import_from(parcel)), row.on_import);
    for (const madmux_id channel : s.channels) EXPECT_NE(s.state_of(channel), "gone");

    Scene dropped(GetParam(), row.stage);
    const Descriptor lost = dropped.give(dropped.id);
    dropped.news();
    dropped.host.close_context(lost.context);
    EXPECT_EQ(dropped.news(), row.if_dropped);
    EXPECT_EQ(dropped.after(import_from(lost)), "E_TAKEN");
  }
}

TEST_P(HandOff, TheReceiverAcceptsLongAfterThePeerWouldHaveGivenUp) {
  Scene s(GetParam(), Stage::Requested);
  s.hand_over(s.open(kBob));
  s.pass(200s);
  EXPECT_EQ(s.news(), "MRA");
  s.must(with_qp(Accept{s.id}));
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

TEST_P(HandOff, NeedsTheDescriptorOfAParcelAndSucceedsOnce) {
  Scene s(GetParam(), Stage::Established);
  const Descriptor other = s.give(s.create());
  EXPECT_EQ(s.after(Export{s.id, new_cookie()}), "E_INVALID") << "no socket came with it";
  EXPECT_EQ(s.after(export_of(s.id)), ">gone");
  const Descriptor parcel = s.opened;
  EXPECT_EQ(s.after(export_of(s.id)), "E_UNKNOWN_ID");
  EXPECT_EQ(s.after(Disconnect{s.id}), "E_UNKNOWN_ID");
  EXPECT_EQ(s.after(import_from({parcel.context, 0})), "E_TAKEN") << "not even for its giver";
  EXPECT_EQ(s.after(import_from({parcel.context, other.cookie})), "E_TAKEN");
  EXPECT_EQ(s.after(import_from({s.open().context, parcel.cookie})), "E_TAKEN");
  EXPECT_EQ(s.after(import_from(parcel, s.id)), "E_TAKEN") << "it is no event channel";
  EXPECT_EQ(s.after(import_from(parcel)), ">established");
  EXPECT_FALSE(s.host.is_open(parcel.context));
  EXPECT_EQ(s.after(import_from(parcel)), "E_TAKEN");
}

TEST_P(HandOff, WithACookieOfZeroCannotBeTakenByShowingNothing) {
  Scene s(GetParam(), Stage::Established);
  Call call = Export{s.id, 0};
  call.cookie = new_cookie();
  s.must(call);
  EXPECT_EQ(s.after(import_from(s.opened)), "E_TAKEN >gone");
}

TEST_P(HandOff, WhoseSocketCannotBeKeptLeavesTheIdWithItsOwner) {
  Scene s(GetParam(), Stage::Established);
  s.host.refuse_next_socket(MADMUX_E_LIMIT);
  EXPECT_EQ(s.after(export_of(s.id)), "E_LIMIT");
  EXPECT_EQ(s.after(s.peer, Kind::Dreq), "DREP disconnected! >closed");
}

TEST_P(Events, ThatWaitComeWithRequestsLastAndTheLatestUserData) {
  Scene s(GetParam(), Stage::Connecting);
  s.must(SetOption{s.listen(), MADMUX_OPT_USER_DATA, 7});
  s.send(another(0), another(0).message(Kind::Req));
  s.send(s.peer, s.peer.message(Kind::Rep));
  s.must(SetOption{s.id, MADMUX_OPT_USER_DATA, 8});
  s.host.restart();
  EXPECT_EQ(s.take_event().user_data, 8U);
  const madmux_event last = s.take_event();
  EXPECT_EQ(last.user_data, 7U);
  EXPECT_EQ(last.listener, s.listener);
  EXPECT_TRUE(s.waiting_events().empty());
}

TEST_P(Events, GoOnlyToTheirOwner) {
  Scene s(GetParam(), Stage::Connecting);
  const Program& other = s.open();
  EXPECT_TRUE(s.waiting_events().empty());
  s.send(s.peer, s.peer.message(Kind::Rep));
  ASSERT_EQ(s.waiting_events().size(), 1U);
  EXPECT_TRUE(s.host.socket(other.context).events.empty());
  EXPECT_EQ(s.call(other, Take{s.waiting_events()[0].number}).error, MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(s.call(other, Destroy{s.id}).error, MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(s.after(Destroy{s.id}), "REJ:28 >gone");
}

TEST_P(Events, ARequestThatEndsUntakenIsWithdrawn) {
  Scene s(GetParam(), Stage::Listening);
  s.send(s.peer, s.peer.message(Kind::Req));
  EXPECT_EQ(s.after(s.peer, make_timeout_rej(0x7ead, s.peer.id, s.peer.guid)), "");
  s.send(another(0), another(0).message(Kind::Req));
  s.pass(22s);
  EXPECT_TRUE(s.waiting_events().empty());
  s.take_mads();
  s.send(another(1), another(1).message(Kind::Req));
  EXPECT_EQ(s.after(Destroy{s.id}), "REJ:28 >gone");
}

TEST_P(Events, AFullBacklogDropsRequestsUntilOneIsRead) {
  Scene s(GetParam());
  s.listen(1);
  s.send(another(0), another(0).message(Kind::Req));
  EXPECT_EQ(s.after(another(1), Kind::Req), "request");
  EXPECT_EQ(s.host.drops("backlog_full"), 1U);
  EXPECT_EQ(s.after(another(1), Kind::Req), "request");
}

TEST_P(Events, ComeAgainInEachRunUntilTheyAreTaken) {
  Scene s(GetParam(), Stage::Connecting);
  s.send(s.peer, s.peer.message(Kind::Rep));
  s.send(s.peer, s.peer.message(Kind::Rej));
  const uint64_t first = s.waiting_events().at(0).number;
  s.host.restart();
  EXPECT_EQ(s.waiting_events().at(0).number, first);
  EXPECT_EQ(s.take_event().type, MADMUX_EVENT_RESPONSE);
  s.host.restart();
  EXPECT_EQ(s.after(Take{first}), "E_UNKNOWN_ID rejected:28! >closed");
}

TEST_P(Events, ARequestIsUnreadAndHoldsItsPlaceUntilItIsTaken) {
  Scene s(GetParam());
  s.listen(1);
  s.send(s.peer, s.peer.message(Kind::Req));
  const madmux_id first = s.waiting_events().at(0).event.id;
  EXPECT_EQ(s.state_of(first), "gone");
  s.send(another(0), another(0).message(Kind::Req));
  EXPECT_EQ(s.host.drops("backlog_full"), 1U);
  const madmux_event taken = s.take_event();
  EXPECT_EQ(std::pair(taken.id, taken.listener), std::pair(first, s.listener));
  EXPECT_EQ(s.state_of(first), "requested");
}

TEST(EventsInBulk, BeyondTheWindowComeAsOthersAreTaken) {
  for (const bool on_event_channel : {false, true}) {
    Scene s(false);
    if (on_event_channel) s.event_channel = s.open_event_channel();
    s.listen();
    for (uint32_t number = 0; number < kRequestWindow + 2; ++number)
      s.send(another(number), another(number).message(Kind::Req));
    for (const size_t sent : {kRequestWindow, kRequestWindow, kRequestWindow, kRequestWindow - 1}) {
      EXPECT_EQ(s.waiting_events().size(), sent) << on_event_channel;
      s.take_event();
    }
  }
}

TEST_P(Quotas, OfAContextAUserAndTheDaemon) {
  Scene s(GetParam(), HostLimits{.ids_per_context = 3, .ids = 6});
  s.host.set_quota(kAlice, 4);
  for (int made = 0; made < 3; ++made) s.create();
  EXPECT_EQ(s.after(Create{.port_space = MADMUX_PS_TCP}), "E_LIMIT");
  EXPECT_EQ(s.after(RawCreate{}), "E_LIMIT");
  EXPECT_EQ(s.host.refusals("connection_limit"), 2U);
  const Program& first = *std::exchange(s.program, &s.open());
  EXPECT_EQ(s.room(), 1U);
  s.create();
  s.program = &s.open(kBob);
  EXPECT_EQ(s.room(), 2U);
  s.host.close_context(first.context);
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
      EXPECT_EQ(s.after(Destroy{s.id}), "DREQ >gone");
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
  s.host.close_context(s.program->context);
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
  const Descriptor parcel = s.give(s.id);
  EXPECT_EQ(s.room(), 1U);
  EXPECT_EQ(s.call(bob, import_from(parcel)).error, MADMUX_E_LIMIT);
  s.host.set_quota(kBob, 3);
  s.program = &bob;
  s.must(import_from(parcel));
  EXPECT_EQ(s.room(), 0U);
  s.must(Destroy{s.id});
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
