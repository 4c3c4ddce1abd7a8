// What a rude peer can cost a program, and the order and number of last words.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(Rude);

size_t count(const std::vector<Output>& outputs, Kind kind) {
  return std::ranges::count(outputs, kind, [](const Output& out) { return known_kind(out.envelope.mad); });
}

std::string kinds_of(const std::vector<Output>& outputs) {
  std::string kinds;
  for (const Output& out : outputs) kinds += std::string(name_of(known_kind(out.envelope.mad))) + " ";
  return kinds;
}

// Accepts a request of `from`.
madmux_id accept_from(Scene& s, Peer& from) {
  s.send(from, from.message(Kind::Req));
  const madmux_id id = s.take_event().id;
  s.must(with_qp(Accept{id}, from.host_qpn = from.id));
  from.learn(s.take_mad());
  return id;
}

TEST(Closing, ASmallContextDoesNotWaitForLargeOnes) {
  Scene s(false);
  const auto open_large = [&] {
    s.program = &s.open();
    for (int i = 0; i < 900; ++i) s.create();
    return s.program->context;
  };
  const uint64_t older = open_large();
  s.program = &s.open();
  s.listen();
  const uint64_t small = s.program->context, newer = open_large();
  s.program = &s.open();
  const madmux_id heir = s.create();

  for (const uint64_t context : {older, newer, small}) s.host.begin_to_close(context);
  EXPECT_EQ(s.call(bind_to(heir, kHost)).error, 0);
}

void serve_five_and_destroy_them(Scene& s) {
  std::vector<madmux_id> ids;
  for (uint32_t id = 1; id <= 5; ++id) {
    Peer peer{.id = id, .qpn = id};
    ids.push_back(accept_from(s, peer));
    s.send(peer, peer.message(Kind::Rtu));
    s.take_event();
  }
  for (const madmux_id id : ids) s.must(Destroy{id});
}

TEST_P(Rude, APeerThatSendsNoRtuTakesNoneOfAProgramsRoom) {
  Scene s(GetParam(), HostLimits{.ids_per_context = 5});
  s.listen();
  for (uint32_t id = 1; id <= 4; ++id) {
    Peer rude{.id = id, .qpn = id};
    accept_from(s, rude);
  }
  EXPECT_EQ(s.after({.id = 5, .qpn = 5}, Kind::Req), "REJ:3");
  EXPECT_EQ(s.room(), 4U);
  Peer polite{.id = 6, .gid = ipv4(3), .guid = 3};
  accept_from(s, polite);
  s.send(polite, polite.message(Kind::Rtu));
  EXPECT_EQ(s.room(), 3U);
  s.pass(15s);  // the REPs have timed out, and the peer is being told
  EXPECT_TRUE(s.host.has_orphans());
  EXPECT_EQ(s.room(), 3U);
}

TEST_P(Rude, ARequestIsNotEstablishedPastTheLimit) {
  Scene s(GetParam(), HostLimits{.ids_per_context = 2});
  s.listen();
  const madmux_id id = accept_from(s, s.peer);
  s.create();
  EXPECT_EQ(s.call(Establish{id}).error, MADMUX_E_LIMIT);
  s.send(s.peer, s.peer.message(Kind::Rtu));
  EXPECT_EQ(known_kind(s.take_mad()), Kind::Dreq);
  const madmux_event event = s.take_event();
  EXPECT_EQ(std::tuple(event.type, event.status, event.is_final),
            std::tuple(MADMUX_EVENT_UNREACHABLE, ENOBUFS, 1));
  EXPECT_EQ(s.host.refusals("connection_limit"), 2U);
}

TEST_P(Rude, RequestsDroppedForAFullBacklogLeaveNothingBehind) {
  Scene s(GetParam(), HostLimits{.ids = 16});
  s.listen(1);
  s.host.send_together([&] {
    for (uint32_t id = 1; id <= 8; ++id)
      s.host.send(kFabric, {kPeer, kHost, {}, Peer{id, id}.message(Kind::Req)});
  });
  EXPECT_EQ(s.host.drops("backlog_full"), 7U);
  EXPECT_EQ(s.host.routes(), 1U);
  s.host.send(kFabric, {kPeer, kHost, {}, make_timeout_rej(0x7ead, 1, s.peer.guid)});
  s.pass(1h);
  EXPECT_EQ(s.host.routes(), 0U);
}

TEST_P(Rude, AnUnansweredDreqIsSentOnceAndThenAsOftenAsTheRetriesSay) {
  for (const Stage stage : {Stage::Established, Stage::Served}) {
    for (const Time destroyed_after : {0s, 7s, 3600s}) {
      Scene s(GetParam(), stage);
      s.must(Disconnect{s.id});
      s.pass(destroyed_after);
      s.must(Destroy{s.id});
      s.pass(1h);
      EXPECT_EQ(count(s.take_mads(), Kind::Dreq), 3U);
    }
  }
}

TEST_P(Rude, ARequestFollowsItsProgramsEarlierDreqsAndNoOthers) {
  Scene s(GetParam());
  const madmux_id listener = s.listen(), next = s.create();
  s.must(resolve_to(next));
  serve_five_and_destroy_them(s);
  s.must(Destroy{listener});
  s.must(with_qp(Connect{next}, 0x999));
  s.program = &s.open(kBob);
  const madmux_id bobs = s.create();
  s.must(resolve_to(bobs));
  s.must(with_qp(Connect{bobs}, 0x998));
  s.pass(1s);
  EXPECT_EQ(kinds_of(s.take_mads()), "DREQ REQ DREQ DREQ DREQ DREQ REQ ");
}

TEST(Lingering, ADestroyedConnectionIsChargedToItsProgramAfterARestart) {
  Scene s(false, HostLimits{.ids_per_context = 5});
  s.reach(Stage::Established);
  s.must(Destroy{s.id});
  EXPECT_EQ(s.room(), 4U);
  s.host.send_together([&] {  // with no DREQ in between, which would use up the retries
    s.host.restart();
    s.host.restart();  // from the records that the first has written anew
  });
  EXPECT_EQ(s.room(), 4U);
  s.send(s.peer, s.peer.message(Kind::Drep));
  EXPECT_EQ(s.room(), 5U);
  s.host.restart();
  EXPECT_EQ(s.room(), 5U);
}

TEST(Lingering, AClosedContextsConnectionIsChargedToItsUserAfterARestart) {
  Scene s(false, Stage::Established);
  s.host.set_quota(kAlice, 5);
  s.host.close_context(s.program->context);
  s.host.restart();
  s.program = &s.open(kAlice);
  EXPECT_EQ(s.room(), 4U);
  s.pass(1h);
  EXPECT_EQ(s.room(), 5U);
}

TEST(Lingering, APeerStillPaysForItsUnfinishedRequestsAfterARestart) {
  Scene s(false, HostLimits{.ids_per_context = 5});
  s.listen();
  for (uint32_t id = 1; id <= 4; ++id) {
    Peer rude{.id = id, .qpn = id};
    s.must(Destroy{accept_from(s, rude)});
    s.take_mads();
  }
  s.host.restart();
  s.take_mads();
  EXPECT_EQ(s.after({.id = 5, .qpn = 5}, Kind::Req), "REJ:3");
  EXPECT_EQ(s.room(), 4U);
}

TEST(Lingering, ARequestFollowsItsProgramsEarlierDreqsAfterARestart) {
  Scene s(false);
  s.listen();
  const madmux_id next = s.create();
  s.must(resolve_to(next));
  serve_five_and_destroy_them(s);
  s.must(with_qp(Connect{next}, 0x999));
  s.host.take_outputs();
  s.host.restart(1s);  // by when the request would have been due
  EXPECT_EQ(kinds_of(s.take_mads()), "DREQ DREQ DREQ DREQ DREQ REQ ");
}

TEST_P(Rude, AStalledDaemonMakesItsRetriesBeforeItsRoutesExpire) {
  Scene s(GetParam(), Stage::Accepted);
  s.host.stall(1h);
  EXPECT_EQ(known_kind(s.take_mad()), Kind::Rep);
  EXPECT_EQ(s.after(s.peer, Kind::Rtu), "established >established");
}

}  // namespace
}  // namespace madmux::cm_test
