// Sessions at each stage. states_test.cpp has the calls on the session itself.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(Sessions);

TEST_P(Sessions, ComeUpTogetherAndEndWithTheLastChannel) {
  Scene s(GetParam(), Stage::SessionConnecting);
  EXPECT_EQ(s.after(s.peers[1], Kind::Rep), "");
  EXPECT_EQ(s.after(s.peers[0], Kind::Rep), "session_response >responded");
  EXPECT_EQ(s.qp_attr(s.channels[1], MADMUX_QPS_RTR).dest_qp_num, 0x301U);
  EXPECT_EQ(s.after(Establish{s.id}), "RTU RTU session_up >established");
  const madmux_info session = s.must(Query{s.id}).info;
  const madmux_info channel = s.must(Query{s.channels[1]}).info;
  EXPECT_EQ(session.kind, MADMUX_KIND_SESSION);
  EXPECT_EQ(session.channel_count, 2U);
  EXPECT_EQ(channel.session, s.id);
  EXPECT_EQ(channel.local.in.sin_port, session.local.in.sin_port);
  EXPECT_EQ(s.must(GetChannel{s.id, 1}).id, s.channels[1]);
  EXPECT_EQ(s.after(GetChannel{s.id, 2}), "E_UNKNOWN_ID");

  EXPECT_EQ(s.after(s.peers[0], Kind::Dreq), "DREP c0.disconnected!");
  EXPECT_EQ(s.must(GetChannel{s.id, 0}).id, s.channels[0]);
  EXPECT_EQ(s.after(Destroy{s.channels[0]}), "");
  EXPECT_EQ(s.must(GetChannel{s.id, 0}).id, s.channels[1]);
  EXPECT_EQ(s.after(Destroy{s.channels[1]}), "DREQ disconnected! >closed");
}

TEST_P(Sessions, AgainstAChannelsMessage) {
  struct Row {
    Stage stage;
    size_t channel;
    Kind kind;
    std::string_view outcome;
  };
  for (const auto& [stage, channel, kind, outcome] :
       std::vector<Row>{{Stage::SessionConnecting, 1, Kind::Rej,
                         "REJ:4 session_failed(c1.rejected):28! c0.closed! c1.closed! >closed"},
                        {Stage::SessionConnecting, 1, Kind::Mra, ""},
                        {Stage::SessionHalfAnswered, 0, Kind::Rep, "MRA"},
                        {Stage::SessionHalfAnswered, 1, Kind::Rej,
                         "REJ:28 session_failed(c1.rejected):28! c0.closed! c1.closed! >closed"},
                        {Stage::SessionHalfAnswered, 0, Kind::Dreq,
                         "DREP REJ:4 session_failed(c0.disconnected)! c0.closed! c1.closed! >closed"},
                        {Stage::SessionResponded, 0, Kind::Rej,
                         "REJ:28 session_failed(c0.rejected):28! c0.closed! c1.closed! >closed"},
                        {Stage::SessionResponded, 1, Kind::Drep, ""},
                        {Stage::SessionUp, 0, Kind::Rep, "RTU"},
                        {Stage::SessionUp, 1, Kind::Rej, "c1.rejected:28!"},
                        {Stage::SessionGrowing, 0, Kind::Dreq, "DREP c0.disconnected!"},
                        {Stage::SessionGrowing, 2, Kind::Rep, ""},
                        {Stage::SessionGrowing, 3, Kind::Rej,
                         "REJ:4 session_failed(c3.rejected):28 c2.closed! c3.closed! >established"},
                        {Stage::SessionDisconnecting, 0, Kind::Drep, "c0.disconnected!"}}) {
    Scene s(GetParam(), stage);
    EXPECT_EQ(s.after(s.peers[channel], kind), outcome);
  }
}

TEST_P(Sessions, AgainstACallOnTheFirstChannel) {
  struct Row {
    Stage stage;
    Op op;
    std::string_view outcome;
  };
  for (const auto& [stage, op, outcome] :
       std::vector<Row>{{Stage::SessionConnecting, Op::Connect, "E_STATE"},
                        {Stage::SessionConnecting, Op::Disconnect,
                         "REJ:4 REJ:4 session_failed(c0.closed)! c0.closed! c1.closed! >closed"},
                        {Stage::SessionConnecting, Op::Destroy,
                         "REJ:4 REJ:4 session_failed(c0.closed)! c1.closed! >closed"},
                        {Stage::SessionResponded, Op::Establish, "E_STATE"},
                        {Stage::SessionResponded, Op::Reject,
                         "REJ:28 REJ:28 session_failed(c0.closed)! c0.closed! c1.closed! >closed"},
                        {Stage::SessionUp, Op::Establish, "E_ALREADY"},
                        {Stage::SessionUp, Op::AddChannel, "E_STATE"},
                        {Stage::SessionUp, Op::Export, "E_STATE"},
                        {Stage::SessionUp, Op::Disconnect, "DREQ"},
                        {Stage::SessionUp, Op::Destroy, "DREQ"},
                        {Stage::SessionGrowing, Op::Destroy, "DREQ"}}) {
    Scene s(GetParam(), stage);
    EXPECT_EQ(s.after(request(op, s.channels[0])), outcome) << "operation " << static_cast<int>(op);
  }
}

TEST_P(Sessions, GrowAndDisconnect) {
  Scene s(GetParam(), Stage::SessionGrowing);
  EXPECT_EQ(s.after(s.peers[2], Kind::Rep), "");
  EXPECT_EQ(s.after(s.peers[3], Kind::Rep), "session_response >responded");
  EXPECT_EQ(s.after(Establish{s.id}), "RTU RTU session_up >established");
  EXPECT_EQ(s.after(Disconnect{s.id}), "DREQ DREQ DREQ DREQ >disconnecting");
  for (size_t channel = 0; channel < 3; ++channel)
    s.send(s.peers[channel], s.peers[channel].message(Kind::Drep));
  EXPECT_EQ(s.news(), "c0.disconnected! c1.disconnected! c2.disconnected!");
  EXPECT_EQ(s.after(s.peers[3], Kind::Drep), "disconnected! c3.disconnected! >closed");
}

TEST_P(Sessions, AFailureIsFinalOnceTheOlderChannelsHaveGone) {
  Scene s(GetParam(), Stage::SessionGrowing);
  EXPECT_EQ(s.after(s.peers[0], Kind::Dreq), "DREP c0.disconnected!");
  EXPECT_EQ(s.after(s.peers[1], Kind::Dreq), "DREP c1.disconnected!");
  Mad rej = s.peers[3].message(Kind::Rej);
  rej.bytes[private_data_of(Kind::Rej).offset] = 0x5a;
  s.send(s.peers[3], rej);
  const madmux_event failure = s.take_event();
  EXPECT_EQ(failure.type, MADMUX_EVENT_SESSION_FAILED);
  EXPECT_EQ(failure.channel, s.channels[3]);
  EXPECT_EQ(failure.channel_index, 1U);
  EXPECT_EQ(failure.conn.private_data[0], 0x5a);
  EXPECT_TRUE(failure.is_final);
}

TEST_P(Sessions, AnUnfinishedCallLeavesNothing) {
  Scene s(GetParam(), HostLimits{.ids_per_context = 4});
  s.reach(Stage::Resolved);
  const auto add = [&](uint32_t index, uint32_t count) { return s.after(AddChannel{s.id, index, count}); };
  EXPECT_EQ(add(0, 0), "E_INVALID");
  EXPECT_EQ(add(0, 1025), "E_INVALID");
  EXPECT_EQ(add(1, 2), "E_INVALID");
  EXPECT_EQ(add(0, 3), "");
  EXPECT_EQ(s.after(Connect{s.id}), "E_STATE");
  EXPECT_EQ(add(2, 3), "E_INVALID");
  EXPECT_EQ(s.room(), 3U);
  for (uint32_t index = 0; index < 3; ++index) EXPECT_EQ(add(index, 4), "");
  EXPECT_EQ(add(3, 4), "E_LIMIT");
  EXPECT_EQ(s.room(), 3U);
  EXPECT_EQ(add(0, 2), "");
  s.hand_over(s.open());
  EXPECT_EQ(s.room(), 3U);
  EXPECT_EQ(s.after(Connect{s.id}), "REQ >connecting");
}

TEST_P(Sessions, AreNotForSidr) {
  Scene s(GetParam());
  const madmux_id id = s.create(MADMUX_PS_UDP);
  s.must(resolve_to(id));
  EXPECT_EQ(s.after(AddChannel{id, 0, 1}), "E_INVALID");
}

}  // namespace
}  // namespace madmux::cm_test
