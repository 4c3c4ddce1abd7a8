// Each state against each message, call and timer. scene.hpp explains the words.

#include <functional>

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(States);

// A column of a table: something that happens, and what comes of it unless a row says otherwise.
struct Stimulus {
  std::string_view name;
  std::string_view usual;
  std::function<std::string(Scene&)> apply;
};

constexpr auto kUnspecified = "?";

struct Row {
  Stage stage;
  std::vector<std::pair<std::string_view, std::string_view>> outcomes;
};

void check_table(bool restarts, const std::vector<Stimulus>& stimuli, const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    size_t used = 0;
    for (const Stimulus& stimulus : stimuli) {
      SCOPED_TRACE(testing::Message() << "stage " << static_cast<int>(row.stage) << ", " << stimulus.name);
      std::string_view expected = stimulus.usual;
      for (const auto& [name, outcome] : row.outcomes) {
        if (name != stimulus.name) continue;
        expected = outcome;
        ++used;
      }
      if (expected == kUnspecified) continue;
      Scene scene(restarts, row.stage);
      EXPECT_EQ(stimulus.apply(scene), expected);
    }
    EXPECT_EQ(used, row.outcomes.size()) << "a row names no column";
  }
}

Stimulus message(Kind kind, std::string_view usual = "") {
  return {name_of(kind), usual, [kind](Scene& s) { return s.after(s.peer, kind); }};
}

template <typename Body>
Stimulus call(std::string_view name, std::string_view usual, Body body) {
  return {name, usual, [body](Scene& s) mutable {
            body.id = s.id;
            return s.after(body);
          }};
}

std::string withdraw(Scene& s) { return s.after(s.peer, make_timeout_rej(0x7ead, s.peer.id, s.peer.guid)); }

std::string dreq_for_another_qp(Scene& s) {
  ++s.peer.host_qpn;
  return s.after(s.peer, Kind::Dreq);
}

std::string rej_of_a_third_party(Scene& s) {
  s.peer.gid = ipv4(3);
  return s.after(s.peer, Kind::Rej);
}

TEST_P(States, AgainstEachMessage) {
  const std::vector<Stimulus> messages{message(Kind::Req, "REJ:8"),
                                       message(Kind::Mra),
                                       message(Kind::Rej),
                                       message(Kind::Rep),
                                       message(Kind::Rtu),
                                       message(Kind::Dreq, "DREP"),
                                       message(Kind::Drep),
                                       message(Kind::SidrReq, "SIDR_REP:1"),
                                       message(Kind::SidrRep),
                                       message(Kind::Lap),
                                       message(Kind::Apr),
                                       {"withdrawal", "", withdraw},
                                       {"other QP", "DREP", dreq_for_another_qp},
                                       {"third party", "", rej_of_a_third_party}};
  constexpr auto kRejected = "rejected:28! >closed", kWithdrawn = "rejected:4! >closed",
                 kAnswered = "DREP disconnected! >closed", kEnded = "disconnected! >closed";
  check_table(
      GetParam(), messages,
      {{Stage::Idle, {}},
       {Stage::Bound, {}},
       {Stage::Listening, {{"REQ", "request"}}},
       {Stage::Resolved, {}},
       {Stage::Connecting, {{"REP", "response >responded"}, {"REJ", kRejected}}},
       {Stage::Responded,
        {{"REP", "MRA"}, {"REJ", kRejected}, {"DREQ", kAnswered}, {"other QP", ""}, {"DREP", ""}}},
       {Stage::Requested, {{"REQ", "MRA"}, {"REJ", kRejected}, {"withdrawal", kWithdrawn}}},
       {Stage::Accepted,
        {{"REQ", "REP"},
         {"RTU", "established >established"},
         {"REJ", kRejected},
         {"withdrawal", kWithdrawn},
         {"DREQ", kAnswered},
         {"other QP", ""},
         {"DREP", ""}}},
       {Stage::Established,
        {{"REP", "RTU"}, {"REJ", kRejected}, {"DREQ", kAnswered}, {"other QP", ""}, {"DREP", ""}}},
       {Stage::Served,
        {{"REQ", ""},
         {"REJ", kRejected},
         {"withdrawal", kWithdrawn},
         {"DREQ", kAnswered},
         {"other QP", ""},
         {"DREP", ""}}},
       // The router takes any DREQ for a closing route as its own, and after a restart the CM believes it.
       {Stage::Disconnecting,
        {{"REJ", kEnded},
         {"DREQ", kAnswered},
         {"other QP", GetParam() ? kUnspecified : ""},
         {"DREP", kEnded}}},
       {Stage::PeerClosed, {{"REJ", ">timewait"}, {"DREQ", ""}, {"other QP", ""}, {"DREP", ">timewait"}}},
       {Stage::Timewait, {}},
       {Stage::Closed, {}},
       {Stage::SidrSent, {{"SIDR_REP", "sidr_response! >closed"}}},
       {Stage::SidrRequested, {{"SIDR_REQ", ""}}}});
}

TEST_P(States, AgainstEachCall) {
  const std::vector<Stimulus> calls{
      {"bind", "E_STATE", [](Scene& s) { return s.after(bind_to(s.id, kHost, 9000)); }},
      {"resolve", "E_STATE", [](Scene& s) { return s.after(resolve_to(s.id)); }},
      call("listen", "E_STATE", Listen{}),
      call("connect", "E_STATE", Connect{}),
      call("accept", "E_STATE", Accept{}),
      call("reject", "E_STATE", Reject{}),
      call("establish", "E_STATE", Establish{}),
      call("quietly", "E_STATE", Establish{.without_event = 1}),
      call("disconnect", "E_STATE", Disconnect{}),
      call("add channel", "E_STATE", AddChannel{.count = 1}),
      call("get channel", "E_STATE", GetChannel{}),
      call("register", "E_STATE", RawRegister{}),
      call("unregister", "E_STATE", RawUnregister{}),
      call("send", "E_STATE", RawSend{}),
      call("destroy", ">gone", Destroy{}),
      {"unknown", "E_VERSION", [](Scene& s) { return s.after(request(Op{99}, s.id)); }}};
  constexpr auto kRejects = "REJ:28 closed! >closed", kDisconnects = "DREQ >disconnecting";
  const Row established{Stage::Established,
                        {{"establish", "E_ALREADY"},
                         {"quietly", "E_ALREADY"},
                         {"disconnect", kDisconnects},
                         {"destroy", "DREQ >gone"}}};
  check_table(
      GetParam(), calls,
      {{Stage::Idle, {{"bind", ">bound"}, {"resolve", ">resolved"}, {"listen", ">listening"}}},
       {Stage::Bound, {{"resolve", ">resolved"}, {"listen", ">listening"}}},
       {Stage::Listening, {{"listen", ""}}},
       {Stage::Resolved, {{"connect", "REQ >connecting"}, {"add channel", "REQ >connecting"}}},
       {Stage::Connecting, {{"destroy", "REJ:4 >gone"}}},
       {Stage::Responded,
        {{"reject", kRejects},
         {"establish", "RTU established >established"},
         {"quietly", "RTU >established"},
         {"destroy", "REJ:28 >gone"}}},
       {Stage::Requested, {{"accept", "REP >accepted"}, {"reject", kRejects}, {"destroy", "REJ:28 >gone"}}},
       {Stage::Accepted,
        {{"reject", kRejects},
         {"establish", "established >established"},
         {"quietly", ">established"},
         {"disconnect", kDisconnects},
         {"destroy", "REJ:28 >gone"}}},
       established,
       {Stage::Served, established.outcomes},
       {Stage::Disconnecting, {{"disconnect", ""}, {"destroy", "DREQ >gone"}}},
       {Stage::PeerClosed, {{"disconnect", "DREP >timewait"}, {"destroy", "DREP >gone"}}},
       {Stage::Timewait, {{"disconnect", ""}}},
       {Stage::Closed, {{"disconnect", ""}}},
       {Stage::SidrSent, {}},
       {Stage::SidrRequested,
        {{"accept", "SIDR_REP:0 closed! >closed"},
         {"reject", "SIDR_REP:2 closed! >closed"},
         {"destroy", "SIDR_REP:2 >gone"}}},
       {Stage::SessionConnecting,
        {{"get channel", ""},
         {"destroy", "REJ:4 REJ:4 >gone"},
         {"disconnect", "REJ:4 REJ:4 session_failed(closed)! c0.closed! c1.closed! >closed"}}},
       {Stage::SessionHalfAnswered,
        {{"get channel", ""},
         {"destroy", "REJ:28 REJ:4 >gone"},
         {"disconnect", "REJ:28 REJ:4 session_failed(closed)! c0.closed! c1.closed! >closed"}}},
       {Stage::SessionResponded,
        {{"get channel", ""},
         {"destroy", "REJ:28 REJ:28 >gone"},
         {"establish", "RTU RTU session_up >established"},
         {"quietly", "RTU RTU session_up >established"},
         {"disconnect", "REJ:28 REJ:28 session_failed(closed)! c0.closed! c1.closed! >closed"}}},
       {Stage::SessionUp,
        {{"get channel", ""},
         {"destroy", "DREQ DREQ >gone"},
         {"establish", "E_ALREADY"},
         {"quietly", "E_ALREADY"},
         {"add channel", "REQ >connecting"},
         {"disconnect", "DREQ DREQ >disconnecting"}}},
       {Stage::SessionGrowing,
        {{"get channel", ""},
         {"destroy", "DREQ DREQ REJ:4 REJ:4 >gone"},
         {"disconnect",
          "DREQ DREQ REJ:4 REJ:4 session_failed(closed) c2.closed! c3.closed! >disconnecting"}}},
       {Stage::SessionDisconnecting,
        {{"get channel", ""}, {"destroy", "DREQ DREQ >gone"}, {"disconnect", ""}}}});
}

// One letter for each call that succeeds: the QP's attributes for INIT, RTR and RTS, then an option's
// initial.
TEST_P(States, AllowQpAttributesAndOptions) {
  constexpr std::array<std::pair<char, madmux_option>, 10> kOptions{{{'u', MADMUX_OPT_USER_DATA},
                                                                     {'r', MADMUX_OPT_REUSEADDR},
                                                                     {'a', MADMUX_OPT_AFONLY},
                                                                     {'e', MADMUX_OPT_EXCLUSIVE},
                                                                     {'t', MADMUX_OPT_TOS},
                                                                     {'k', MADMUX_OPT_ACK_TIMEOUT},
                                                                     {'c', MADMUX_OPT_CM_TIMEOUT},
                                                                     {'n', MADMUX_OPT_CM_RETRIES},
                                                                     {'w', MADMUX_OPT_TIMEWAIT_EVENT},
                                                                     {'m', MADMUX_OPT_MANUAL_DREP}}};
  const std::vector<std::pair<Stage, std::string_view>> rows{
      {Stage::Idle, "uraetkcnwm"},      {Stage::Bound, "1uratkcnwm"},   {Stage::Listening, "1utkcnwm"},
      {Stage::Resolved, "1urtkcnwm"},   {Stage::Connecting, "1urtkwm"}, {Stage::Responded, "123urtkwm"},
      {Stage::Requested, "123urtkwm"},  {Stage::Accepted, "123urtkwm"}, {Stage::Established, "123urtkwm"},
      {Stage::Disconnecting, "urtkwm"}, {Stage::PeerClosed, "urtkwm"},  {Stage::Timewait, "urtkwm"},
      {Stage::Closed, "urtkwm"},        {Stage::SidrSent, "123urtkwm"}, {Stage::SessionUp, "1urtkcnwm"}};
  for (const auto& [stage, expected] : rows) {
    Scene s(GetParam(), stage);
    std::string allowed;
    for (const char state : {'1', '2', '3'}) {
      if (s.qp_attr(s.id, state - '0').mask != 0) allowed += state;
    }
    for (const auto& [letter, option] : kOptions) {
      if (s.call(SetOption{s.id, option, letter == 'c' ? 18U : 1U}).error == 0) allowed += letter;
    }
    EXPECT_EQ(allowed, expected) << "stage " << static_cast<int>(stage);
  }
}

// A CM timeout of 20 is 4.3 s, and the requester adds 2.1 s for the round trip. An end that waits for its own
// program gives up 2 s after its peer must have.
TEST_P(States, AgainstTime) {
  const std::vector<std::pair<Stage, std::string_view>> rows{
      {Stage::Idle, ""},
      {Stage::Bound, ""},
      {Stage::Listening, ""},
      {Stage::Resolved, ""},
      {Stage::Connecting, "6.4s REQ, 12.9s REQ, 19.3s unreachable:110! >closed"},
      {Stage::Responded, "8.4s unreachable:110! >closed"},
      {Stage::Requested, "21.3s unreachable:110! >closed"},
      {Stage::Accepted, "4.3s REP, 8.6s REP, 12.9s unreachable:110! >closed"},
      {Stage::Established, ""},
      {Stage::Served, ""},
      {Stage::Disconnecting, "6.4s DREQ, 12.9s DREQ, 19.3s disconnected:110! >closed"},
      {Stage::PeerClosed, "8.4s >timewait, 10.6s timewait_exit! >closed"},
      {Stage::Timewait, "2.1s timewait_exit! >closed"},
      {Stage::Closed, ""},
      {Stage::SidrSent, "4.3s SIDR_REQ, 8.6s SIDR_REQ, 12.9s unreachable:110! >closed"},
      {Stage::SidrRequested, "70.7s unreachable:110! >closed"},
      {Stage::SessionHalfAnswered,
       "6.4s REQ, 8.4s session_failed(c0.unreachable):110! c0.closed! c1.closed! >closed"},
      {Stage::SessionUp, ""}};
  for (const auto& [stage, expected] : rows) EXPECT_EQ(Scene(GetParam(), stage).timeline(), expected);
}

TEST_P(States, AnEndThatGivesUpTellsItsPeer) {
  Scene active(GetParam(), Stage::Connecting);
  active.pass(20s);
  EXPECT_EQ(active.news(), "REQ REQ REJ:4 unreachable:110! >closed");
  Scene passive(GetParam(), Stage::Accepted);
  passive.pass(13s);
  EXPECT_EQ(passive.news(), "REP REP REJ:28 unreachable:110! >closed");
}

// An MRA's 24 is 68.7 s.
TEST_P(States, OnlyTheFirstMraStretchesTheRetries) {
  Scene active(GetParam(), Stage::Connecting);
  EXPECT_EQ(active.after(active.peer, Kind::Mra), "");
  active.pass(60s);
  EXPECT_EQ(active.after(active.peer, Kind::Mra), "");
  EXPECT_EQ(active.timeline(), "10.9s REQ, 81.7s REQ, 152.6s unreachable:110! >closed");

  Scene passive(GetParam(), Stage::Accepted);
  Mad mra = passive.peer.message(Kind::Mra);
  mra.set(mra::answered, static_cast<uint8_t>(Answered::Rep));
  EXPECT_EQ(passive.after(passive.peer, mra), "");
  EXPECT_EQ(passive.timeline(), "70.9s REP, 141.7s REP, 212.6s unreachable:110! >closed");
}

TEST_P(States, AnMraForAnotherMessageChangesNoTimer) {
  for (const auto& [stage, own] : {std::pair(Stage::Connecting, 0U), std::pair(Stage::Accepted, 1U)}) {
    for (unsigned answered = 0; answered < 4; ++answered) {
      Scene s(GetParam(), stage);
      Mad mra = s.peer.message(Kind::Mra);
      mra.set(mra::answered, answered);
      EXPECT_EQ(s.after(s.peer, mra), "");
      s.pass(7s);
      EXPECT_EQ(s.news(), answered == own ? "" : stage == Stage::Connecting ? "REQ" : "REP") << answered;
    }
  }
}

TEST_P(States, ARequestMayUseTheIdOfOneThatEndsInTheSameRead) {
  for (const Stage stage : {Stage::Requested, Stage::Accepted, Stage::Served}) {
    Scene s(GetParam(), stage);
    const auto from_peer = [&](const Mad& mad) { s.host.send(kFabric, {s.peer.gid, s.peer.host, {}, mad}); };
    s.host.send_together([&] {
      from_peer(make_timeout_rej(0x7ead, s.peer.id, s.peer.guid));
      from_peer(s.peer.message(Kind::Req));
    });
    EXPECT_NE(s.news().find("request"), std::string::npos);
    EXPECT_EQ(s.after(s.peer, Kind::Req), "MRA");
  }
}

TEST_P(States, OurMraBuysTheProgramTime) {
  Scene s(GetParam(), Stage::Requested);
  EXPECT_EQ(s.after(s.peer, Kind::Req), "MRA");
  EXPECT_EQ(s.timeline(), "143.7s unreachable:110! >closed");
}

TEST_P(States, TheDefaultIsSixteenRequests) {
  Scene s(GetParam());
  s.id = s.must(Create{.port_space = MADMUX_PS_TCP}).id;
  s.must(resolve_to(s.id));
  s.must(Connect{s.id});
  s.pass(103s);
  EXPECT_EQ(s.take_mads().size(), 16U);
  EXPECT_EQ(s.timeline(), "0.1s unreachable:110! >closed");
}

TEST_P(States, AConnectionThatDataEstablishedStays) {
  Scene s(GetParam(), Stage::Accepted);
  EXPECT_EQ(s.after(Establish{s.id}), "established >established");
  EXPECT_EQ(s.timeline(), "");
  EXPECT_EQ(s.after(s.peer, Kind::Rtu), "");
  EXPECT_EQ(s.after(s.peer, Kind::Dreq), "DREP disconnected! >closed");
}

TEST_P(States, AgainstTheEndOfTheProgramOrThePort) {
  const auto close = [](Scene& s) {
    s.host.close_context(s.program->context);
    EXPECT_FALSE(s.host.is_open(s.program->context));
    return s.news();
  };
  const auto unplug = [](Scene& s) {
    s.host.set_port(false, {});
    return s.news();
  };
  check_table(
      GetParam(), {{"close", ">gone", close}, {"unplug", "device_gone! >closed", unplug}},
      {{Stage::Idle, {{"unplug", ""}}},
       {Stage::Bound, {}},
       {Stage::Listening, {}},
       {Stage::Resolved, {}},
       {Stage::Connecting, {{"close", "REJ:4 >gone"}}},
       {Stage::Responded, {{"close", "REJ:28 >gone"}}},
       {Stage::Requested, {{"close", "REJ:28 >gone"}, {"unplug", "device_gone! device_gone! >closed"}}},
       {Stage::Accepted, {{"close", "REJ:28 >gone"}, {"unplug", "device_gone! device_gone! >closed"}}},
       {Stage::Established, {{"close", "DREQ >gone"}}},
       {Stage::Disconnecting, {{"close", "DREQ >gone"}}},
       {Stage::PeerClosed, {{"close", "DREP >gone"}}},
       {Stage::Timewait, {}},
       {Stage::Closed, {{"unplug", ""}}},
       {Stage::SidrSent, {}},
       {Stage::SessionHalfAnswered,
        {{"close", "REJ:28 REJ:4 >gone"},
         {"unplug", "device_gone! c0.device_gone! c1.device_gone! >closed"}}},
       {Stage::SessionUp,
        {{"close", "DREQ DREQ >gone"}, {"unplug", "device_gone! c0.device_gone! c1.device_gone! >closed"}}}});
}

TEST_P(States, AnAddressThatGoesForGoodEndsOnlyItsOwnIds) {
  for (const Stage stage : {Stage::Bound, Stage::Listening, Stage::Resolved, Stage::Established}) {
    Scene s(GetParam(), stage);
    const madmux_id elsewhere = s.create(), anywhere = s.create();
    s.must(bind_to(elsewhere, kSecondAddress));
    s.must(Listen{anywhere});
    s.host.set_port(true, {kSecondAddress});
    s.pass(1h);
    s.take_mads();
    EXPECT_EQ(s.news(), "address_gone! >closed");
    EXPECT_EQ(s.state_of(elsewhere), "bound");
    EXPECT_EQ(s.state_of(anywhere), "listening");
  }
}

}  // namespace
}  // namespace madmux::cm_test
