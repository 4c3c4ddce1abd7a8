// Who pays for a handshake, and how one ends when its last message is lost.

#include "tests/unit/router/router_fixture.hpp"

namespace madmux {
namespace {

class Fairness : public RouterTest {
 protected:
  // How many requests of `from` reach `to` before one is refused.
  unsigned flood(const End& from, const End& to, Kind kind = Kind::Req) {
    for (unsigned taken = 0;; ++taken) {
      End next = from.with_id(++last_id);
      next.peer = to.gid;
      send(next, kind);
      const Kind outcome = known_kind(outputs.back().envelope.mad);
      outputs.clear();
      if (outcome != kind) return taken;
    }
  }
  void drain() {
    wait(1h);
    outputs.clear();
    expect_empty_tables();
  }

  End victim = guest("192.0.2.1"), x = peer("192.0.2.9"), y = peer("192.0.2.8"), z = peer("192.0.2.7");
  uint32_t last_id = 0x5000;
};

TEST_F(Fairness, APeerPaysForItsOwnRequests) {
  router.set_limits({.connections_per_client = 8});
  EXPECT_EQ(flood(x, victim), 8U);
  EXPECT_EQ(flood(x, victim, Kind::SidrReq), 0U);
  EXPECT_EQ(router.connections_of(victim.client), 0U);
  connect(victim, y);
  End second = victim.with_id(2);
  connect(z, second);
  EXPECT_EQ(router.connections_of(victim.client), 2U);
  disconnect(victim, y);
  disconnect(z, second);
  drain();
}

TEST_F(Fairness, SoDoesAGuestThatAsksAnother) {
  router.set_limits({.connections_per_client = 8});
  EXPECT_EQ(flood(guest("192.0.2.2", 1), victim), 8U);
  connect(victim, y);
}

TEST_F(Fairness, EachPeerGetsHalfOfWhatIsLeft) {
  router.set_limits({.connections_per_client = 8});
  EXPECT_EQ(flood(x, victim), 8U);
  EXPECT_EQ(flood(y, victim), 4U);
  EXPECT_EQ(flood(z, victim), 2U);
  EXPECT_EQ(router.counters().refusals(Reason::PeerLimit), 2U);
  drain();
}

TEST_F(Fairness, OnePeerTakesAQuarterOfTheTableHoweverManyItAsks) {
  router.set_limits({.connections_per_client = 8, .connections = 40});
  End other = guest("192.0.2.2");
  EXPECT_EQ(flood(x, victim), 8U);
  EXPECT_EQ(flood(x, other), 2U);
  connect(y, other);
}

TEST_F(Fairness, TheRequestsOfADeadGuestStayTheirSendersToPayFor) {
  request(x, victim);
  pass(victim, x, Kind::Rep);
  router.remove_client(victim.client, now);
  EXPECT_EQ(router.accounts().quota(0).used, 0U);
  drain();
}

TEST_F(Fairness, AnRtuPastTheLimitEndsTheConnectionAtBothEnds) {
  router.set_limits({.connections_per_client = 1});
  End second = victim.with_id(2);
  request(x, victim);
  pass(victim, x, Kind::Rep);
  connect(second, y);
  send(x, Kind::Rtu);
  EXPECT_EQ(router.counters().drops(Reason::ConnectionLimit), 1U);
  expect(victim, Kind::Rej);
  wait(0s);
  expect(x, Kind::Rej);
  EXPECT_EQ(router.connections_of(victim.client), 1U);
}

TEST_F(Fairness, AConnectionThatDataEstablishedKeepsItsRoute) {
  for (const int reps : {1, kSends - 1}) {
    request(x, victim);
    for (int sent = 0; sent < reps; ++sent) pass(victim, x, Kind::Rep);
    wait(24h);
    EXPECT_EQ(router.connections_of(victim.client), 0U)
        << "a peer could otherwise fill the limit without RTUs";
    disconnect(x, victim);
    expect_empty_tables();
  }
}

TEST_F(Fairness, AGuestThatWasOnlyPausedGoesOnWithItsHandshake) {
  request(x, victim);
  pass(victim, x, Kind::Rep);
  wait(1h);
  for (int sent = 1; sent < kSends; ++sent) pass(victim, x, Kind::Rep);
  wait(1h);
  expect(victim, Kind::Rej);
  expect(x, Kind::Rej);
  drain();
}

TEST_F(Fairness, ALateRtuMovesTheChargeToTheGuest) {
  request(x, victim);
  pass(victim, x, Kind::Rep);
  wait(1h);
  pass(x, victim, Kind::Rtu);
  EXPECT_EQ(router.connections_of(victim.client), 1U);
}

TEST_F(Fairness, AGuestsDreqsAndThoseSentInItsNameAddUpToItsRetries) {
  for (const int own : {1, 5, kSends}) {
    End dying = guest("192.0.2.2");
    connect(dying, x);
    for (int sent = 0; sent < own; ++sent) pass(dying, x, Kind::Dreq);
    router.remove_client(dying.client, now);
    wait(1h);
    EXPECT_EQ(std::ssize(std::exchange(outputs, {})), kSends - own);
  }
}

TEST_F(Fairness, TeardownsAreSpacedForAClientOverAllOfItsGids) {
  End second = victim.with_id(2);
  second.gid = gid("192.0.2.4");
  router.register_gid(second.client, second.gid);
  connect(victim, x);
  connect(second, y);
  router.remove_client(victim.client, now);
  wait(99us);
  EXPECT_EQ(outputs.size(), 1U);
  wait(1us);
  EXPECT_EQ(outputs.size(), 2U);
  drain();
}

TEST_F(Fairness, AReusedQpFollowsItsOldConnectionsDreq) {
  for (const Kind reuse : {Kind::Req, Kind::Rep}) {
    End dying = guest("192.0.2.2"), oldest = dying.with_id(1);
    connect(oldest, x);
    End other = dying.with_id(2), x2 = x.with_id(2);
    connect(other, x2);
    router.remove_client(dying.client, now);
    End heir = guest("192.0.2.2").with_id(1), x3 = x.with_id(3);
    heir.guid = dying.guid;
    heir.peer = x.gid;
    if (reuse == Kind::Rep) request(x3, heir);
    send(heir, reuse);
    expect(x, Kind::Dreq);
    expect(x3, reuse);
    router.remove_client(heir.client, now);
    drain();
  }
}

}  // namespace
}  // namespace madmux
