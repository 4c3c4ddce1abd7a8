// How long routes live, and what the router says for a client that has gone.

#include "tests/unit/router/router_fixture.hpp"

namespace madmux {
namespace {

using Lifetime = AnyEnds;
INSTANTIATE_TEST_SUITE_P(Ends, Lifetime, AnyEnds::all(), AnyEnds::name);

TEST_P(Lifetime, AConnectionIdleForAWeekStillGetsItsDreq) {
  connect(requester, listener);
  EXPECT_EQ(router.next_deadline(), Instant::max());
  wait(7 * 24h);
  disconnect(listener, requester);
  expect_empty_tables();
}

TEST_P(Lifetime, AHandshakeOutlastsEveryRetryEvenIfNoneArrives) {
  request(requester, listener);
  wait(kSends * kRequesterRetry);
  pass(listener, requester, Kind::Rep);
  wait(kSends * kListenerRetry);
  pass(requester, listener, Kind::Rtu);
}

TEST_P(Lifetime, AnMraExtendsAHandshake) {
  request(requester, listener);
  pass(listener, requester, Kind::Mra);
  wait(kSends * kRetryAfterMra);
  pass(listener, requester, Kind::Rep);
  pass(requester, listener, Kind::Mra);
  wait(kSends * kRetryAfterMra);
  pass(requester, listener, Kind::Rtu);
}

TEST_P(Lifetime, AnMraAndThenSilenceEnds) {
  request(requester, listener);
  pass(listener, requester, Kind::Mra);
  wait((kSends + 1) * kRetryAfterMra);
  expect_empty_tables();
}

TEST_P(Lifetime, AClosingRouteOutlastsEveryDreqRetry) {
  for (const bool by_requester : {true, false}) {
    End& closer = by_requester ? requester : listener;
    End& other = by_requester ? listener : requester;
    connect(requester, listener);
    for (int sent = 0; sent < kSends; ++sent) {
      pass(closer, other, Kind::Dreq);
      wait(by_requester ? kRequesterRetry : kListenerRetry);
    }
    pass(other, closer, Kind::Drep);
    expect_empty_tables();
  }
}

TEST_P(Lifetime, SilenceEndsEveryExchange) {
  request(requester, listener);
  wait(2min);
  expect_empty_tables();

  request(requester, listener);
  for (int sent = 0; sent < kSends; ++sent) pass(listener, requester, Kind::Rep);
  wait(4min);
  // Either end may be established by now, so both are told. A program hears it from the handshake.
  for (const End& end : {requester, listener}) {
    const auto tells = [&](const Output& out) {
      return out.envelope.destination == end.gid && kind_of(out.envelope.mad) == Kind::Rej;
    };
    EXPECT_EQ(std::ranges::any_of(outputs, tells), end.client != kHostClient);
  }
  outputs.clear();
  expect_empty_tables();

  connect(requester, listener);
  pass(requester, listener, Kind::Dreq);
  wait(2min);
  expect_empty_tables();

  request(requester, listener, Kind::SidrReq);
  wait(2min);
  expect_empty_tables();
}

TEST_P(Lifetime, AnMraAndThenARejEnds) {
  request(requester, listener);
  pass(listener, requester, Kind::Mra);
  pass(listener, requester, Kind::Rej);
  expect_empty_tables();
}

TEST_P(Lifetime, ARejWithSenderIdZeroEnds) {
  request(requester, listener);
  EXPECT_EQ(pass(listener.with_id(0), requester, Kind::Rej).get(header::local_id), 0U);
  expect_empty_tables();
}

TEST_P(Lifetime, ARejOfARepEnds) {
  request(requester, listener);
  pass(listener, requester, Kind::Rep);
  pass(requester, listener, Kind::Rej);
  expect_empty_tables();
}

TEST_P(Lifetime, TheRequestSaysWhichFieldOfTheRepHasTheQpn) {
  request(requester, listener);
  Mad reply = listener.message(Kind::Rep);
  reply.set(rep::qpn, 0);
  reply.set(rep::xrc_qpn, 0x40);
  pass(listener, requester, reply);
  pass(requester, listener, Kind::Rtu);
  pass(requester, listener, Kind::Dreq);
  wait(4min);
  expect_empty_tables();
}

TEST_P(Lifetime, CrossingDreqsAreBothAnswered) {
  connect(requester, listener);
  pass(requester, listener, Kind::Dreq);
  pass(listener, requester, Kind::Dreq);
  pass(listener, requester, Kind::Drep);
  pass(requester, listener, Kind::Drep);
  expect_empty_tables();
}

TEST_P(Lifetime, ALateRtuRevivesNothing) {
  request(requester, listener);
  pass(listener, requester, Kind::Rep);
  pass(listener, requester, Kind::Dreq);
  pass(requester, listener, Kind::Rtu);
  wait(2min);
  expect_empty_tables();
  expect_drop(requester, Kind::Rtu, Reason::UnknownConnection);
}

TEST_P(Lifetime, LateCopiesLeaveAConnectionEstablished) {
  connect(requester, listener);
  pass(requester, listener, Kind::Req);
  pass(listener, requester, Kind::Rep);
  pass(requester, listener, Kind::Rtu);
  Mad wrong_qpn = requester.message(Kind::Dreq);
  wrong_qpn.set(dreq::remote_qpn, 1);
  pass(requester, listener, wrong_qpn);
  wait(24h);
  disconnect(requester, listener);
  expect_empty_tables();
}

TEST_P(Lifetime, AnIdReusedAfterACloseSurvivesTheOldTimer) {
  connect(requester, listener);
  disconnect(requester, listener);
  connect(requester, listener);
  wait(1h);
  disconnect(requester, listener);
}

TEST_F(RouterTest, ARejThatNamesNoRecipientDoesNotReachAGuestsIdZero) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  request(x, a);
  Mad rej = x.message(Kind::Rej);
  rej.set(rej::reason, static_cast<uint16_t>(RejectReason::ConsumerDefined));
  ASSERT_EQ(rej.get(header::remote_id), 0U);
  expect_drop(x, rej, Reason::UnknownConnection);
}

TEST_F(RouterTest, ALateAnswerDoesNotReachAnotherPeerThatHasTheSameId) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9"), y = peer("192.0.2.10").with_id(x.id);
  connect(a, x);
  const Mad late = a.message(Kind::Drep);
  disconnect(x, a);
  connect(a, y);
  expect_drop(a, late, Reason::UnknownConnection);
  disconnect(a, y);
}

TEST_F(RouterTest, ARepThatCrossesARejDoesNotAnswerAStaleCopyOfTheReq) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  request(x, a);
  pass(a, x, Kind::Rep);
  const Mad crossing = a.message(Kind::Rep);
  pass(x, a, Kind::Rej);
  request(x, a);
  expect_drop(a, crossing, Reason::UnknownConnection);
  wait(1h);
  expect_empty_tables();
}

TEST_F(RouterTest, AnRtuThatCrossesARejDoesNotConfirmAStaleCopyOfTheRep) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  request(a, x);
  pass(x, a, Kind::Rep);
  const Mad crossing = a.message(Kind::Rtu);
  pass(x, a, Kind::Rej);
  request(a, x);
  pass(x, a, Kind::Rep);
  expect_drop(a, crossing, Reason::UnknownConnection);
  pass(a, x, Kind::Rej);
  expect_empty_tables();
}

TEST_F(RouterTest, AWithdrawalDoesNotReachAPeerThatTheSameIdHasAnswered) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  request(x, a);
  pass(a, x, Kind::Rep);
  expect_drop(a, make_timeout_rej(1, a.id, a.guid), Reason::UnknownConnection);
}

TEST_F(RouterTest, APeerThatReusesAnIdBeforeTheDrepGetsANewRoute) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9"), a2 = a.with_id(2);
  connect(x, a);
  pass(x, a, Kind::Dreq);
  connect(x, a2);
  EXPECT_NE(a2.peer_id, a.peer_id);
  wait(1h);
  disconnect(x, a2);
  expect_empty_tables();
}

TEST_F(RouterTest, AGuestThatReusesALiveIdHasTheOldPeerTold) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.8"), y = peer("192.0.2.9");
  connect(a, x);
  connect(a, y);
  wait(0s);
  expect(x, Kind::Dreq);
  send(x, Kind::Drep);
  wait(1h);
  disconnect(y, a);
  expect_empty_tables();
}

TEST_F(RouterTest, APeerWhoseRtusWereAllLostStillGetsItsDrep) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  request(x, a);
  for (int sent = 0; sent < kSends; ++sent) {
    pass(a, x, Kind::Rep);
    wait(kListenerRetry);
  }
  wait(10min);
  outputs.clear();  // the notices, which are lost too
  expect_empty_tables();
  send(x, Kind::Dreq);
  expect(x, Kind::Drep);
}

// The first end is a guest that dies; the second is on the fabric, or else another guest.
class Death : public RouterTest, public testing::WithParamInterface<bool> {
 protected:
  void die() {
    router.remove_client(dying.client, now);
    wait(0s);
  }
  void TearDown() override {
    wait(3min);
    outputs.clear();  // repeats
    expect_empty_tables();
    RouterTest::TearDown();
  }

  End dying = guest("192.0.2.1"), other = GetParam() ? guest("192.0.2.2") : peer("192.0.2.2");
};
INSTANTIATE_TEST_SUITE_P(PeerIsLocal, Death, testing::Bool());

TEST_P(Death, AnEstablishedPeerGetsADreqUntilItAnswers) {
  connect(dying, other);
  die();
  EXPECT_EQ(expect(other, Kind::Dreq).get(dreq::remote_qpn), other.qpn);
  wait(kRequesterRetry);
  expect(other, Kind::Dreq);
  send(other, Kind::Drep);
  expect_empty_tables();
}

TEST_P(Death, ASilentPeerGetsEveryRetry) {
  connect(other, dying);
  die();
  wait(1h);
  for (int sent = 0; sent < kSends; ++sent) expect(other, Kind::Dreq);
  expect_silence();
}

TEST_P(Death, AReqIsWithdrawn) {
  request(dying, other);
  die();
  const Mad mad = expect(other, Kind::Rej);
  EXPECT_TRUE(is_timeout_rej(mad));
  EXPECT_EQ(mad.get(rej::timeout_ca_guid), dying.guid);
}

TEST_P(Death, AReceivedReqIsRefused) {
  request(other, dying);
  die();
  EXPECT_EQ(expect(other, Kind::Rej).get(rej::answered), static_cast<uint8_t>(Answered::Req));
}

TEST_P(Death, AReceivedRepIsRefused) {
  request(dying, other);
  pass(other, dying, Kind::Rep);
  die();
  EXPECT_EQ(expect(other, Kind::Rej).get(rej::answered), static_cast<uint8_t>(Answered::Rep));
}

TEST_P(Death, ASentRepIsTakenBackWhetherOrNotItArrived) {
  request(other, dying);
  pass(dying, other, Kind::Rep);
  die();
  expect(other, Kind::Rej);
  wait(kListenerRetry);
  if (!GetParam()) expect(other, Kind::Dreq);
}

TEST_P(Death, AnOwedDrepIsSent) {
  connect(dying, other);
  pass(other, dying, Kind::Dreq);
  die();
  expect(other, Kind::Drep);
}

TEST_P(Death, ASidrRequestIsRefused) {
  request(other, dying, Kind::SidrReq);
  die();
  EXPECT_EQ(expect(other, Kind::SidrRep).get(sidr_rep::status), 2U);
}

TEST_P(Death, TheNextOwnerOfTheGidReceivesNothingOfIt) {
  connect(dying, other);
  router.remove_client(dying.client, now);
  End heir = guest("192.0.2.1"), third = peer("192.0.2.3");
  connect(heir, third);
  EXPECT_NE(third.peer_id, other.peer_id);
  expect_drop(other, Kind::Lap, Reason::ClientGone);
  expect_drop(dying, Kind::Dreq, Reason::GidNotOwned);
  send(other, Kind::Dreq);
  expect(other, Kind::Drep);
  disconnect(third, heir);
  expect_silence();
}

TEST_P(Death, UnregisteringEndsThatGidsConnectionsOnly) {
  End second = dying.with_id(2), third = peer("192.0.2.3");
  second.gid = gid("192.0.2.4");
  router.register_gid(second.client, second.gid);
  connect(dying, other);
  connect(second, third);
  router.unregister_gid(dying.client, dying.gid, now);
  wait(0s);
  expect(other, Kind::Dreq);
  disconnect(second, third);
}

TEST_P(Death, TheOperatorsDisconnectTellsBothEnds) {
  connect(dying, other);
  EXPECT_FALSE(router.disconnect(99, now));
  EXPECT_TRUE(router.disconnect(0, now));
  wait(0s);
  EXPECT_EQ(expect(dying, Kind::Dreq).get(dreq::remote_qpn), dying.qpn);
  expect(other, Kind::Dreq);
}

TEST_F(RouterTest, ADeadGuestsPeersAreToldAtAPaceAndItsUserPaysMeanwhile) {
  const End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  for (uint32_t id = 1; id <= 100; ++id) {
    End from = a.with_id(id), to = x.with_id(id);
    connect(from, to);
  }
  router.remove_client(a.client, now);
  wait(0s);
  EXPECT_EQ(outputs.size(), 1U);
  wait(1s);
  EXPECT_EQ(outputs.size(), 100U);
  EXPECT_EQ(router.accounts().quota(0).used, 100U);
  wait(2min);
  outputs.clear();
  expect_empty_tables();
}

}  // namespace
}  // namespace madmux
