// Event channels: contexts that own IDs on which their opener calls.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(EventChannels);

struct ChannelScene : Scene {
  ChannelScene(bool restarts, Stage stage, HostLimits limits = {}) : Scene(restarts, limits) {
    event_channel = open_event_channel();
    reach(stage);
  }
};

TEST_P(EventChannels, CarryTheEventsOfTheirIdsWithTheDetails) {
  ChannelScene s(GetParam(), Stage::Connecting);
  const Descriptor other = s.open_event_channel();
  s.send(s.peer, s.peer.message(Kind::Rep));
  EXPECT_TRUE(s.host.socket(s.program->context).events.empty());
  EXPECT_TRUE(s.host.socket(other.context).events.empty());
  const Details details = s.waiting_events().at(0).details.value_or(Details{});
  EXPECT_EQ(details.qp_attrs[1].dest_qp_num, 0x77U);
  EXPECT_EQ(s.news(), "response >responded");
}

TEST_P(EventChannels, EndTheirOwnIdsAndNoOthers) {
  ChannelScene s(GetParam(), Stage::Established);
  const Descriptor first = s.event_channel;
  const Descriptor idle = s.open_event_channel();
  s.event_channel = s.open_event_channel();
  const madmux_id listener = s.listen();
  s.event_channel = {};
  const madmux_id own = s.create();

  s.host.close_context(idle.context);
  EXPECT_EQ(s.news(), "");
  EXPECT_EQ(s.after(CheckEventChannel{first.context}), "");
  s.host.close_context(first.context);
  EXPECT_EQ(s.news(), "DREQ >gone");
  EXPECT_EQ(s.after(CheckEventChannel{first.context}), "E_UNKNOWN_ID");
  EXPECT_EQ(s.after(Create{.port_space = MADMUX_PS_TCP, .event_channel = first.context}), "E_LOST");
  EXPECT_EQ(s.state_of(listener) + " " + s.state_of(own), "listening idle");
}

TEST_P(EventChannels, AndDoorsEndWithTheirOpenersContext) {
  ChannelScene s(GetParam(), Stage::Established);
  s.must(with_socket(OpenDoor{}));
  s.host.close_context(s.program->context);
  EXPECT_EQ(s.news(), "DREQ >gone");
  EXPECT_FALSE(s.host.is_open(s.event_channel.context));
  EXPECT_FALSE(s.host.is_open(s.opened.context));
}

TEST_P(EventChannels, TakeCallsFromTheirOpenerAlone) {
  ChannelScene s(GetParam(), Stage::Connecting);
  s.send(s.peer, s.peer.message(Kind::Rep));
  const uint64_t channel = s.event_channel.context;
  for (const uint32_t uid : {kAlice, 0U}) {
    const Program& other = s.open(uid);
    for (const Call& call :
         {Call(Query{s.id}), Call(Establish{s.id}), Call(Destroy{s.id}), Call(Note{s.id, 1}), export_of(s.id),
          Call(Take{s.waiting_events().at(0).number}), Call(CheckEventChannel{channel})}) {
      EXPECT_EQ(s.call(other, call).error, MADMUX_E_UNKNOWN_ID) << static_cast<int>(call.op());
    }
    EXPECT_EQ(s.call(other, Create{.port_space = MADMUX_PS_TCP, .event_channel = channel}).error,
              MADMUX_E_LOST);
    const Descriptor parcel = s.give(s.create());
    EXPECT_EQ(s.call(other, import_from(parcel, 0, s.event_channel)).error, MADMUX_E_LOST);
  }
  EXPECT_EQ(s.news(), "response >responded");
}

TEST_P(EventChannels, NeedASocketAndADoorIsNone) {
  Scene s(GetParam());
  EXPECT_EQ(s.after(OpenEventChannel{new_cookie()}), "E_INVALID");
  s.host.refuse_next_socket(MADMUX_E_LIMIT);
  EXPECT_EQ(s.after(with_socket(OpenEventChannel{})), "E_LIMIT");
  const uint64_t door = s.must(with_socket(OpenDoor{})).id;
  EXPECT_EQ(s.after(Create{.port_space = MADMUX_PS_TCP, .event_channel = door}), "E_LOST");
}

TEST_P(EventChannels, GiveAnIdToWhoeverShowsTheirDescriptor) {
  ChannelScene s(GetParam(), Stage::Requested);
  const Descriptor parents = s.event_channel;
  const Program& parent = *std::exchange(s.program, &s.open(kBob));
  s.event_channel = s.open_event_channel();
  const auto migrate = [&](uint64_t cookie, madmux_id which) {
    return s.after(import_from({parents.context, cookie}, which, s.event_channel));
  };
  EXPECT_EQ(migrate(0, s.id), "E_TAKEN >gone");
  EXPECT_EQ(migrate(s.event_channel.cookie, s.id), "E_TAKEN");
  EXPECT_EQ(migrate(parents.cookie, 0), "E_TAKEN");
  EXPECT_EQ(migrate(parents.cookie, s.create()), "E_TAKEN");
  EXPECT_EQ(migrate(parents.cookie, s.id), ">requested");
  EXPECT_EQ(migrate(parents.cookie, s.id), "E_TAKEN");
  EXPECT_EQ(s.call(parent, Query{s.id}).error, MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(s.call(parent, Query{s.listener}).error, 0);
  s.host.close_context(parent.context);
  EXPECT_EQ(s.after(with_qp(Accept{s.id})), "REP >accepted");
}

TEST_P(EventChannels, OfOneOpenerPassIdsAndTheirEventsWithoutADescriptor) {
  ChannelScene s(GetParam(), Stage::Connecting);
  s.send(s.peer, s.peer.message(Kind::Rep));
  const Descriptor first = std::exchange(s.event_channel, s.open_event_channel());
  EXPECT_EQ(s.after(import_from({first.context, 0}, s.id, s.event_channel)), "response >responded");
  s.host.close_context(first.context);
  EXPECT_EQ(s.after(Establish{s.id}), "RTU established >established");
}

TEST_P(EventChannels, DoNotGiveAwayARequestThatIsUntaken) {
  ChannelScene s(GetParam(), Stage::Listening);
  s.send(s.peer, s.peer.message(Kind::Req));
  const madmux_id unread = s.waiting_events().at(0).event.id;
  EXPECT_EQ(s.after(import_from(s.event_channel, unread, s.open_event_channel())), "E_TAKEN request");
}

TEST_P(EventChannels, ShareTheirOpenersQuota) {
  ChannelScene s(GetParam(), Stage::Idle, {.ids_per_context = 3});
  const Descriptor first = std::exchange(s.event_channel, s.open_event_channel());
  s.create();
  EXPECT_EQ(s.room(), 1U);
  s.create();
  EXPECT_EQ(s.after(import_from(first, s.id, s.event_channel)), "") << "a move within it needs no room";
  s.host.close_context(s.event_channel.context);
  EXPECT_EQ(s.room(), 3U);
}

TEST_P(EventChannels, ReportOnlyWhatLinuxWould) {
  const auto rejects = [](Scene& s) { return s.after(Reject{s.id}); };
  const auto accepts = [](Scene& s) { return s.after(with_qp(Accept{s.id})); };
  const auto hears_rej = [](Scene& s) { return s.after(s.peer, Kind::Rej); };
  const auto waits = [](Scene& s) { return s.timeline(); };
  struct Row {
    Stage stage;
    std::string (*act)(Scene&);
    std::string_view outcome;
  };
  for (const Row& row : std::vector<Row>{{Stage::Requested, rejects, "REJ:28 >closed"},
                                         {Stage::Requested, hears_rej, ">closed"},
                                         {Stage::Requested, waits, "21.3s >closed"},
                                         {Stage::Responded, rejects, "REJ:28 >closed"},
                                         {Stage::SidrRequested, accepts, "SIDR_REP:0 >closed"},
                                         {Stage::Accepted, hears_rej, "rejected:28! >closed"},
                                         {Stage::Connecting, hears_rej, "rejected:28! >closed"}}) {
    ChannelScene s(GetParam(), row.stage);
    EXPECT_EQ(row.act(s), row.outcome) << "stage " << static_cast<int>(row.stage);
  }
}

TEST_P(EventChannels, ReportTheEndOfARequestThatWasAcceptedElsewhere) {
  Scene s(GetParam(), Stage::Served);
  const Descriptor parcel = s.give(s.id);
  s.event_channel = s.open_event_channel();
  s.must(import_from(parcel, 0, s.event_channel));
  EXPECT_EQ(s.after(s.peer, Kind::Dreq), "DREP disconnected! >closed");
}

TEST(EventChannelsAndMoves, AnIdHearsOnlyOfThoseAfterItWasResolved) {
  Scene s(false);
  s.event_channel = s.open_event_channel();
  s.pass(1s);
  s.reach(Stage::Established);
  s.host.neighbour_moved(kPeer, 0xa, 0xb, 100ms);
  EXPECT_EQ(s.news(), "");
  s.pass(1s);
  s.host.neighbour_moved(kPeer, 0xb, 0xa, 100ms);
  EXPECT_EQ(s.news(), "unreachable:110");
}

TEST_P(EventChannels, WithdrawNothing) {
  ChannelScene s(GetParam(), Stage::Listening);
  s.send(s.peer, s.peer.message(Kind::Req));
  s.host.send(kFabric, {kPeer, kHost, {}, make_timeout_rej(0x7ead, s.peer.id, s.peer.guid)});
  const test::HeardEvent request = s.waiting_events().at(0);
  EXPECT_EQ(s.call(Take{request.number}).error, MADMUX_E_UNKNOWN_ID);
  EXPECT_EQ(s.call(Accept{request.event.id}).error, MADMUX_E_UNKNOWN_ID);
}

}  // namespace
}  // namespace madmux::cm_test
