// Who gets which MAD, under which IDs, and what a client may send.

#include <set>

#include "tests/unit/router/router_fixture.hpp"

namespace madmux {
namespace {

using Exchange = AnyEnds;
INSTANTIATE_TEST_SUITE_P(Ends, Exchange, AnyEnds::all(), AnyEnds::name);

TEST_P(Exchange, EveryKindPassesWithOnlyItsIdsChanged) {
  request(requester, listener);
  pass(listener, requester, Kind::Mra);
  pass(listener, requester, Kind::Rep);
  pass(requester, listener, Kind::Mra);
  pass(requester, listener, Kind::Rtu);
  pass(requester, listener, Kind::Lap);
  pass(listener, requester, Kind::Mra);
  pass(listener, requester, Kind::Apr);
  disconnect(listener, requester);
  request(requester, listener, Kind::SidrReq);
  pass(listener, requester, Kind::SidrRep);
  request(requester, listener);
  pass(listener, requester, Kind::Rej);
  expect_empty_tables();
}

TEST_P(Exchange, MessagesOutOfTurnAreDropped) {
  request(requester, listener);
  pass(listener, requester, Kind::Mra);
  for (const Kind kind : {Kind::Rep, Kind::Rtu, Kind::Dreq, Kind::Drep, Kind::Mra, Kind::Lap, Kind::Apr}) {
    expect_drop(requester, kind, Reason::WrongState);
  }
  pass(listener, requester, Kind::Rep);
  expect_drop(listener, Kind::Rtu, Reason::WrongState);
  pass(requester, listener, Kind::Rtu);
}

TEST_P(Exchange, CommIdZeroWorks) {
  requester.id = listener.id = 0;
  connect(requester, listener);
  disconnect(requester, listener);
  expect_empty_tables();
}

TEST_P(Exchange, SidrAndCommIdsAreSeparateSpaces) {
  End asker = requester, answerer = listener;
  request(requester, listener);
  request(asker, answerer, Kind::SidrReq);
  pass(listener, requester, Kind::Rep);
  pass(answerer, asker, Kind::SidrRep);
  pass(requester, listener, Kind::Rtu);
}

TEST_F(RouterTest, Ipv4Ipv6AndLinkLocalGidsAllRoute) {
  for (const std::string prefix : {"192.0.2.", "2001:db8::", "fe80::"}) {
    End a = guest(prefix + "1"), b = peer(prefix + "2");
    connect(a, b);
    disconnect(a, b);
    connect(b, a);
    disconnect(a, b);
    request(a, b, Kind::SidrReq);
    pass(b, a, Kind::SidrRep);
  }
  expect_empty_tables();
}

TEST_F(RouterTest, GidsThatDifferOnlyInPrefixAreDifferent) {
  End a = guest("fe80::1"), b = guest("2001:db8::1"), remote = peer("2001:db8::9");
  End second = remote.with_id(2), third = remote.with_id(3);
  connect(remote, a);
  connect(second, b);
  third.peer = gid("2001:db8:1::1");
  send(third, Kind::Req);
  expect(third, Kind::Rej);
}

TEST_F(RouterTest, TwoLocalEndsKeepOffTheFabric) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2");
  connect(a, b);
  End spoof = a;
  spoof.client = kFabric;
  expect_drop(spoof, Kind::Rej, Reason::WrongPeer);
  disconnect(a, b);
  EXPECT_EQ(router.counters().transmitted, Counters::ByKind{});
}

TEST_F(RouterTest, AGuestReachesItselfAndAProgram) {
  router.set_port(0, {.device = "rxe0", .gids = {{gid("192.0.2.1")}, {gid("192.0.2.2")}}});
  admission = Admission::Accept;
  End a = guest("192.0.2.1"), self = a.with_id(2), other = a.with_id(3), host = program("192.0.2.2");
  connect(a, self);
  connect(other, host);
  disconnect(host, other);
  disconnect(self, a);
  expect_empty_tables();
}

TEST_F(RouterTest, RegisteringAnotherHostsAddressDrawsNoLocalTraffic) {
  router.set_port(0, {.device = "rxe0", .gids = {{gid("192.0.2.1")}}});
  End a = guest("192.0.2.1"), remote = peer("192.0.2.9");
  guest("192.0.2.9");
  connect(a, remote);
}

TEST_F(RouterTest, PortsHaveTheirOwnGidsAndWireIds) {
  router.set_port(1, wired_port());
  End a = guest("192.0.2.1"), b = guest("192.0.2.1", 0, 1), x = peer("192.0.2.9"), y = x;
  y.port = 1;
  connect(a, x);
  connect(b, y);
  EXPECT_EQ(x.peer_id, y.peer_id);
  disconnect(y, b);
  disconnect(x, a);
}

TEST_F(RouterTest, GuestsThatPickOneIdAreKeptApart) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2"), c = guest("192.0.2.3");
  End x = peer("192.0.2.9"), y = x.with_id(2), z = x.with_id(3);
  connect(a, x);
  connect(b, y);
  connect(z, c);
  EXPECT_EQ(x.peer_id, a.id) << "a free ID is kept";
  EXPECT_EQ((std::set{x.peer_id, y.peer_id, z.peer_id}).size(), 3U);
  pass(y, b, Kind::Lap);
  pass(b, y, Kind::Apr);
  disconnect(y, b);
  disconnect(c, z);
  pass(x, a, Kind::Rej);
  expect_empty_tables();
}

TEST_F(RouterTest, PeersThatPickOneIdAreKeptApart) {
  End a = guest("192.0.2.1"), b = a.with_id(2), c = a.with_id(3);
  End x = peer("192.0.2.7"), y = peer("192.0.2.8"), z = peer("192.0.2.9");
  request(x, a);
  request(y, b);
  connect(c, z);
  EXPECT_EQ((std::set{a.peer_id, b.peer_id, c.peer_id}).size(), 3U);
  pass(b, y, Kind::Rep);
  pass(a, x, Kind::Rej);
  pass(y, b, Kind::Rtu);
  disconnect(c, z);
  disconnect(b, y);
  expect_empty_tables();
}

TEST_F(RouterTest, SidrRequestIdsAreKeptApart) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2"), x = peer("192.0.2.8"), y = x;
  request(a, x, Kind::SidrReq);
  request(b, y, Kind::SidrReq);
  EXPECT_NE(x.peer_id, y.peer_id);
  pass(y, b, Kind::SidrRep);
  pass(x, a, Kind::SidrRep);

  End again = a, z = peer("192.0.2.9");
  request(x, a, Kind::SidrReq);
  request(z, again, Kind::SidrReq);
  EXPECT_NE(a.peer_id, again.peer_id);
  pass(a, x, Kind::SidrRep);
  pass(again, z, Kind::SidrRep);
  expect_empty_tables();
}

TEST_F(RouterTest, ARetryKeepsItsTranslatedId) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2"), x = peer("192.0.2.8"), y = peer("192.0.2.9");
  for (const Kind kind : {Kind::Req, Kind::SidrReq}) {
    const Kind refusal = kind == Kind::Req ? Kind::Rej : Kind::SidrRep;
    End a2 = a.with_id(2);
    // The second requester is translated, and stays so when the ID that it wanted falls free.
    for (const auto& [first, first_to, second, second_to] : {std::tie(a, x, b, y), std::tie(x, a, y, a2)}) {
      request(first, first_to, kind);
      request(second, second_to, kind);
      const uint32_t translated = second_to.peer_id;
      EXPECT_NE(translated, second.id);
      pass(first_to, first, refusal);
      wait(kRequesterRetry);
      pass(second, second_to, kind);
      EXPECT_EQ(second_to.peer_id, translated);
      pass(second_to, second, refusal);
    }
  }
  expect_empty_tables();
}

TEST_F(RouterTest, ARejForTimeoutReachesTheRightGuest) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2"), b2 = b.with_id(2);
  End x = peer("192.0.2.7"), y = peer("192.0.2.8"), z = peer("192.0.2.9");
  request(x, a);
  request(y, b);
  request(z, b2);
  expect_drop(z, make_timeout_rej(1, z.id, y.guid), Reason::UnknownConnection);
  EXPECT_EQ(pass(z, b2, make_timeout_rej(1, z.id, z.guid)).get(header::remote_id), 0U);
  pass(b, y, Kind::Mra);
  pass(y, b, make_timeout_rej(1, y.id, y.guid));
  pass(a, x, Kind::Rep);
  EXPECT_EQ(routes(), 1U);
}

TEST_F(RouterTest, AGuestsRejForTimeoutCarriesItsWireId) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2"), x = peer("192.0.2.9"), y = x.with_id(2);
  request(a, x);
  request(b, y);
  pass(y, b, Kind::Mra);
  EXPECT_EQ(pass(b, y, make_timeout_rej(1, b.id, b.guid)).get(header::remote_id), 0U);
  pass(x, a, Kind::Rep);
}

TEST_F(RouterTest, ALateAnswerDoesNotReachTheNextPeerWithThatId) {
  End slow = guest("192.0.2.1"), next = slow.with_id(2), x = peer("192.0.2.8"), y = peer("192.0.2.9");
  request(x, slow);
  pass(x, slow, make_timeout_rej(1, x.id, x.guid));
  request(y, next);
  expect_drop(slow, Kind::Rep, Reason::UnknownConnection);
  pass(next, y, Kind::Rep);

  request(x, slow, Kind::SidrReq);
  pass(slow, x, Kind::SidrRep);
  request(y, next, Kind::SidrReq);
  expect_drop(slow, Kind::SidrRep, Reason::UnknownConnection);
  pass(next, y, Kind::SidrRep);
}

TEST_F(RouterTest, ALateRefusalDoesNotWithdrawARequestWithTheSameId) {
  End own = guest("192.0.2.1"), refuser = own, x = peer("192.0.2.8"), y = peer("192.0.2.9");
  request(own, x);
  request(y, refuser);
  pass(y, refuser, make_timeout_rej(1, y.id, y.guid));
  expect_drop(refuser, make_rej(1, own.id, y.id, Answered::Req, RejectReason::ConsumerDefined),
              Reason::UnknownConnection);
  pass(x, own, Kind::Rep);
}

TEST_F(RouterTest, ALateAnonymousRefusalDoesNotEndTheGuestsOwnIdZero) {
  End own = guest("192.0.2.1").with_id(0), refuser = own, x = peer("192.0.2.8"), y = peer("192.0.2.9");
  request(own, x);
  request(y, refuser);
  pass(refuser, y, Kind::Rej);
  expect_drop(refuser, Kind::Rej, Reason::UnknownConnection);
  pass(x, own, Kind::Rep);
}

TEST_F(RouterTest, NobodyMeansARefusal) {
  for (End asker : {peer("192.0.2.9"), guest("192.0.2.1")}) {
    asker.peer = gid("192.0.2.5");
    PortInfo port = wired_port();
    port.has_fabric = asker.client == kFabric;
    router.set_port(0, port);
    send(asker, Kind::Req);
    EXPECT_EQ(expect(asker, Kind::Rej).get(rej::reason), 8U);
    send(asker, Kind::SidrReq);
    EXPECT_EQ(expect(asker, Kind::SidrRep).get(sidr_rep::status), 1U);
  }
  expect_empty_tables();
}

TEST_F(RouterTest, RefusalsAreRateLimitedForEachRequester) {
  End flood = peer("192.0.2.9"), quiet = peer("192.0.2.8");
  flood.peer = quiet.peer = gid("192.0.2.5");
  for (int i = 0; i < 1000; ++i) send(flood, Kind::Req);
  EXPECT_EQ(std::exchange(outputs, {}).size(), 256U);
  EXPECT_EQ(router.counters().drops(Reason::RefusalRate), 744U);
  send(quiet, Kind::Req);
  expect(quiet, Kind::Rej);
  wait(1s);
  send(flood, Kind::Req);
  expect(flood, Kind::Rej);
}

TEST_F(RouterTest, AnOwnerThatIsAwayOrFullLetsThePeerRetry) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9"), y = x.with_id(2);
  x.peer = a.gid;
  router.set_away(a.client, true);
  expect_drop(x, Kind::Req, Reason::OwnerAway);
  router.set_away(a.client, false);
  output_refusal = Reason::ClientQueueFull;
  expect_drop(x, Kind::Req, Reason::ClientQueueFull);
  output_refusal = {};
  y.peer = gid("192.0.2.5");
  admission = Admission::Full;
  expect_drop(y, Kind::Req, Reason::BacklogFull);
  expect_empty_tables();
  connect(x, a);
}

TEST_F(RouterTest, AGuestComesBeforeAListener) {
  admission = Admission::Accept;
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  connect(x, a);
}

TEST_F(RouterTest, ADreqForNothingGetsADrep) {
  for (End end : {peer("192.0.2.9"), guest("192.0.2.1")}) {
    end.peer = end.client == kFabric ? gid("192.0.2.5") : end.gid;
    end.peer_id = 5;
    send(end, Kind::Dreq);
    EXPECT_EQ(expect(end, Kind::Drep).get(header::tid), 0x7eadU);
    for (const Kind kind :
         {Kind::Mra, Kind::Rej, Kind::Rep, Kind::Rtu, Kind::Drep, Kind::SidrRep, Kind::Lap, Kind::Apr}) {
      expect_drop(end, kind, Reason::UnknownConnection);
    }
  }
}

TEST_F(RouterTest, AGidHasOneOwner) {
  const End a = guest("192.0.2.1"), b = guest("192.0.2.2");
  EXPECT_EQ(router.register_gid(a.client, a.gid), std::nullopt);
  EXPECT_EQ(router.gids_of(a.client).size(), 1U);
  EXPECT_EQ(router.register_gid(b.client, a.gid), Reason::GidTaken);
  EXPECT_EQ(router.unregister_gid(b.client, a.gid, now), Reason::GidNotOwned);
  EXPECT_EQ(router.owner_of(0, a.gid), a.client);
  EXPECT_EQ(router.register_gid(b.client, Gid{}), Reason::InvalidGid);
  EXPECT_EQ(router.register_gid(b.client, gid("ff02::1")), Reason::InvalidGid);
  EXPECT_EQ(router.unregister_gid(a.client, a.gid, now), std::nullopt);
  EXPECT_EQ(router.register_gid(b.client, a.gid), std::nullopt);

  End host = program("192.0.2.3"), x = peer("192.0.2.9");
  connect(host, x);
  EXPECT_EQ(router.register_gid(b.client, host.gid), Reason::GidOfHost);
  host.gid = b.gid;
  expect_drop(host, Kind::Req, Reason::GidNotOwned);
}

TEST_F(RouterTest, AGuestSendsOnlyFromItsOwnGids) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2"), x = peer("192.0.2.9");
  connect(b, x);
  End impostor = b;
  impostor.gid = a.gid;
  expect_drop(impostor, b.message(Kind::Dreq), Reason::GidNotOwned);
  for (const GidField field : {req::local_gid, req::alternate_local_gid}) {
    Mad mad = b.message(Kind::Req);
    mad.set(field, a.gid);
    expect_drop(b, mad, Reason::GidNotOwned);
  }
  for (const Kind kind : {Kind::Req, Kind::SidrReq}) {
    Mad mad = b.message(kind);
    write_ip_header(mad, {a.gid, x.gid, 1});
    expect_drop(b, mad, Reason::GidNotOwned);
  }
  expect_drop(b, impostor.message(Kind::Lap), Reason::GidNotOwned);
  disconnect(b, x);
}

TEST_F(RouterTest, NoThirdPartyTouchesAConnection) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9"), other_guest = guest("192.0.2.2");
  End other_peer = peer("192.0.2.8");
  const auto meddle = [&] {
    other_guest.peer_id = x.id;
    other_peer.peer = a.gid;
    other_peer.peer_id = x.peer_id;
    for (const Kind kind : {Kind::Mra, Kind::Rej, Kind::Rep}) {
      expect_drop(other_guest, kind, Reason::UnknownConnection);
      expect_drop(other_peer, kind, Reason::WrongPeer);
    }
  };
  request(a, x);
  meddle();
  pass(x, a, Kind::Rep);
  pass(a, x, Kind::Rtu);
  meddle();
  other_guest.peer = other_guest.gid;
  for (End* stranger : {&other_guest, &other_peer}) {
    stranger->peer_qpn = a.qpn;
    send(*stranger, Kind::Dreq);
    expect(*stranger, Kind::Drep);
  }
  expect_drop(x.with_id(5), Kind::Rej, Reason::UnknownConnection);
  End misdirected = x;
  misdirected.peer = other_guest.gid;
  expect_drop(misdirected, Kind::Rej, Reason::WrongPeer);
  disconnect(x, a);
}

TEST_F(RouterTest, AReqMustNameTheAddressesThatItTravelledBetween) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  x.peer = a.gid;
  for (const GidField field : {req::local_gid, req::remote_gid}) {
    Mad mad = x.message(Kind::Req);
    mad.set(field, gid("192.0.2.8"));
    expect_drop(x, mad, Reason::AddressMismatch);
  }
  expect_drop(a, Kind::Req, Reason::NoDestination);
  a.peer = gid("ff02::1");
  expect_drop(a, Kind::SidrReq, Reason::NoDestination);
  expect_drop(a, make_message(Kind::SidrReq, 1, 1), Reason::NoDestination);
}

TEST_F(RouterTest, ACaGuidIsOneClientsWhileItIsInUse) {
  End a = guest("192.0.2.1"), b = guest("192.0.2.2"), x = peer("192.0.2.9"), y = x.with_id(2);
  connect(a, x);
  request(y, b);
  for (const uint64_t guid : {kHostGuid, a.guid}) {
    b.guid = guid;
    expect_drop(b, Kind::Rep, Reason::GuidInUse);
    expect_drop(b.with_id(7), Kind::Req, Reason::GuidInUse);
    expect_drop(b, make_timeout_rej(1, b.id, guid), Reason::GuidInUse);
  }
  disconnect(a, x);
  pass(b, y, Kind::Rep);
  expect_drop(a, Kind::Req, Reason::GuidInUse);
}

TEST_F(RouterTest, OnlyCmSendsAreCarried) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  a.peer = x.gid;
  x.peer = a.gid;
  for (const End& end : {a, x}) {
    for (const Field field : {header::base_version, header::management_class, header::class_version,
                              header::method, header::attribute}) {
      Mad mad = end.message(Kind::Req);
      mad.set(field, 0x1b);
      expect_drop(end, mad, Reason::NotCm);
    }
  }
}

TEST_F(RouterTest, EachConnectionLimitRefusesAtItsBoundary) {
  End a = guest("192.0.2.1", 7), x = peer("192.0.2.9"), a2 = a.with_id(2), x2 = x.with_id(2);
  End a3 = a.with_id(3), x3 = x.with_id(3);
  a3.peer = x.gid;
  x3.peer = a.gid;
  connect(a, x);
  for (int limit = 0; limit < 3; ++limit) {
    router.set_limits({.connections_per_client = limit == 0 ? 2U : 9U, .connections = limit == 1 ? 2U : 9U});
    router.accounts().quota(7).limit = limit == 2 ? 2 : 9;
    connect(x2, a2);
    EXPECT_EQ(send(a3, Kind::Req), Reason::ConnectionLimit);
    EXPECT_EQ(expect(a3, Kind::Rej).get(rej::reason), 3U);
    send(x3, Kind::Req);
    EXPECT_EQ(expect(x3, Kind::Rej).get(rej::reason), 3U);
    send(x3, Kind::SidrReq);
    EXPECT_EQ(expect(x3, Kind::SidrRep).get(sidr_rep::status), 3U);
    disconnect(a2, x2);
  }
  EXPECT_EQ(router.counters().refusals(Reason::ConnectionLimit), 9U);
}

TEST_F(RouterTest, AbandonedConnectionsCountAgainstTheirGuest) {
  End a = guest("192.0.2.1");
  a.peer = gid("192.0.2.9");
  router.set_limits({.connections_per_client = 3});
  for (a.qpn = 1; a.qpn <= 5; ++a.qpn) EXPECT_EQ(send(a, Kind::Req).has_value(), a.qpn > 3);
  EXPECT_EQ(router.connections_of(a.client), 3U);
  wait(10min);
  EXPECT_EQ(router.connections_of(a.client), 0U);
  outputs.clear();
}

TEST_F(RouterTest, AGuestCannotPoseAsAnotherGuestsPeer) {
  End victim = guest("192.0.2.1"), x = peer("192.0.2.9"), poser = guest("192.0.2.2"),
      second = victim.with_id(2);
  connect(victim, x);
  poser.guid = x.guid;
  poser.peer = victim.gid;
  send(poser, Kind::Req);
  End answerer = poser.with_id(3);
  request(second, answerer);
  send(answerer, Kind::Rep);
  EXPECT_TRUE(outputs.empty());
  EXPECT_EQ(router.counters().drops(Reason::GuidInUse), 2U);
  disconnect(victim, x);
  pass(answerer, second, Kind::Rep);
}

TEST_F(RouterTest, AGuestHasALimitOfGids) {
  router.set_limits({.gids_per_client = 2});
  const End a = guest("192.0.2.1");
  EXPECT_EQ(router.register_gid(a.client, gid("fe80::1")), std::nullopt);
  EXPECT_EQ(router.register_gid(a.client, gid("fe80::2")), Reason::GidLimit);
  EXPECT_EQ(router.register_gid(a.client, a.gid), std::nullopt);
}

TEST_F(RouterTest, AGuestHolds65536ConnectionsByDefault) {
  End a = guest("192.0.2.1");
  a.peer = gid("192.0.2.9");
  Mad mad = a.message(Kind::Req);
  for (uint32_t id = 1; id <= 65'537; ++id) {
    outputs.clear();
    mad.set(header::local_id, id);
    ASSERT_EQ(send(a, mad).has_value(), id > 65'536) << id;
  }
  outputs.clear();
  wait(2min);
  expect_empty_tables();
}

class InfiniBand : public RouterTest {
 protected:
  InfiniBand() {
    router.set_port(0, {.device = "ib0", .link_layer = LinkLayer::InfiniBand, .gids = {{gid("fe80::1")}}});
  }
  void arrive_without_grh(uint16_t lid, const Mad& mad) {
    router.receive(0, {{}, {}, {.lid = lid}, mad}, now);
  }

  End a = guest("fe80::1"), x = peer("fe80::9");
};

TEST_F(InfiniBand, AGuestsMadsGoToTheLidInItsReq) {
  a.peer = x.gid;
  Mad mad = a.message(Kind::Req);
  expect_drop(a, mad, Reason::NoDestination);
  mad.set(req::remote_lid, 0xffff);
  expect_drop(a, mad, Reason::NoDestination);
  mad.set(req::remote_lid, 9);
  mad.set(req::service_level, 3);
  pass(a, x, mad);
  EXPECT_EQ(last.path, (Path{.lid = 9, .service_level = 3}));

  arrive_without_grh(8, x.message(Kind::Rep));
  EXPECT_EQ(router.counters().drops(Reason::WrongPeer), 1U);
  arrive_without_grh(9, x.message(Kind::Rep));
  expect(a, Kind::Rep);
  pass(a, x, Kind::Rtu);
  EXPECT_EQ(last.path.lid, 9);
}

TEST_F(InfiniBand, AnswersGoToTheLidThatAsked) {
  End y = peer("fe80::8"), a2 = a.with_id(2);
  x.peer = y.peer = a.gid;
  arrive_without_grh(9, x.message(Kind::Req));
  expect(a, Kind::Req);
  arrive_without_grh(8, y.message(Kind::Req));
  expect(a2, Kind::Req);
  arrive_without_grh(9, x.message(Kind::Req));
  expect(a, Kind::Req);
  EXPECT_EQ(routes(), 2U);
  pass(a, x, Kind::Rep);
  EXPECT_EQ(last.path.lid, 9);
  arrive_without_grh(8, make_timeout_rej(1, y.id, y.guid));
  expect(a2, Kind::Rej);
}

TEST_F(InfiniBand, ASidrRequestWithoutAGrhIsForThePortsGid) {
  arrive_without_grh(9, x.message(Kind::SidrReq));
  expect(a, Kind::SidrReq);
  x.gid = {};
  x.peer = a.gid;
  pass(a, x, Kind::SidrRep);
  EXPECT_EQ(last.path.lid, 9);
}

TEST_F(RouterTest, RoceIgnoresLidsAndAnswersInTheVersionThatAsked) {
  End a = guest("192.0.2.1"), x = peer("192.0.2.9");
  x.path = {.lid = 0xffff, .roce = RoceVersion::V2};
  request(x, a);
  pass(a, x, Kind::Rep);
  EXPECT_EQ(last.path, Path{.roce = RoceVersion::V2});
}

}  // namespace
}  // namespace madmux
