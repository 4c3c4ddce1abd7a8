// A daemon that is killed may leave the datagram that it has carried out at the head of its socket.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

Reply twice(Scene& s, const Call& call) {
  const Reply first = s.call(call);
  s.host.restart();
  const Reply second = s.host.repeat(s.program->context);
  EXPECT_EQ(std::tuple(first.error, first.id, first.info.state),
            std::tuple(second.error, second.id, second.info.state));
  return second;
}

TEST(Repeats, AreCarriedOutOnceAndAnsweredAlike) {
  Scene s(false, HostLimits{.ids_per_context = 5});
  s.reach(Stage::Listening);
  const madmux_id made = twice(s, Create{.port_space = MADMUX_PS_TCP}).id;
  EXPECT_EQ(s.room(), 3U);
  EXPECT_EQ(twice(s, bind_to(made, kHost)).error, MADMUX_E_IN_USE);
  EXPECT_EQ(twice(s, resolve_to(made)).info.state, MADMUX_STATE_RESOLVED);
  for (const Peer& peer : {Peer{1, 1}, Peer{2, 2}}) s.send(peer, peer.message(Kind::Req));
  const test::HeardEvent request = s.waiting_events().at(0);
  EXPECT_EQ(twice(s, Take{request.number}).error, 0);
  EXPECT_EQ(twice(s, with_qp(Accept{request.event.id})).error, 0);
  EXPECT_EQ(twice(s, Note{s.id, 7}).error, 0);
  EXPECT_EQ(s.news(), "REP note(7) request");
}

TEST(Repeats, OfAFullDatagramKeepEveryOutcome) {
  Scene s(false);
  std::vector<Call> calls(kCallsPerDatagramMax, Create{.port_space = MADMUX_PS_TCP});
  calls[1] = Destroy{1};
  const auto outcomes = [&] {
    std::vector<std::pair<int, madmux_id>> all;
    for (const auto& [call, reply] : s.host.socket(s.program->context).replies)
      all.emplace_back(reply.error, reply.id);
    return all;
  };
  s.host.call(s.program->context, calls);
  const auto first = outcomes();
  ASSERT_EQ(first.size(), calls.size());
  EXPECT_EQ(first[1].first, MADMUX_E_UNKNOWN_ID);
  s.host.restart();
  s.host.repeat(s.program->context);
  EXPECT_EQ(outcomes(), first);
}

TEST(Repeats, AdoptTheirSocketAgainForTheSameContext) {
  for (const Op op : {Op::Export, Op::OpenEventChannel, Op::OpenDoor}) {
    Scene s(false, Stage::Established);
    const Reply reply = twice(s, op == Op::Export     ? export_of(s.id)
                                 : op == Op::OpenDoor ? with_socket(OpenDoor{})
                                                      : with_socket(OpenEventChannel{}));
    EXPECT_EQ(reply.error, 0);
    EXPECT_EQ(s.host.take_adoptions(), (std::vector{reply.id, reply.id}));
  }
}

TEST(Repeats, AdoptNothingForAHandOffThatHasBeenTaken) {
  Scene s(false, Stage::Established);
  const Descriptor parcel = s.give(s.id);
  EXPECT_EQ(s.call(s.open(kBob), import_from(parcel)).id, s.id);
  s.host.take_adoptions();
  s.host.restart();
  EXPECT_EQ(s.host.repeat(s.program->context).id, parcel.context);
  EXPECT_TRUE(s.host.take_adoptions().empty());
}

TEST(Repeats, OfAnImportSucceedAlthoughItsHandOffHasEnded) {
  Scene s(false, Stage::Established);
  const Descriptor parcel = s.give(s.id);
  s.program = &s.open(kBob);
  const Reply reply = twice(s, import_from(parcel));
  EXPECT_EQ(std::tuple(reply.error, reply.id, +reply.info.state),
            std::tuple(0, s.id, +MADMUX_STATE_ESTABLISHED));
}

TEST(Repeats, WithinOneRunAreMalformed) {
  Scene s(false, Stage::Idle);
  EXPECT_EQ(s.host.repeat(s.program->context).error, MADMUX_E_PROTOCOL);
}

}  // namespace
}  // namespace madmux::cm_test
