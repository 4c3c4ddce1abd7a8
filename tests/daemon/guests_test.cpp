// What guests and peers may and may not do to each other through the real daemon.

#include <sys/socket.h>

#include <filesystem>
#include <set>

#include "proto/wire.hpp"
#include "tests/daemon/common.hpp"

namespace madmux::test {
namespace {

class Guests : public testing::Test {
 protected:
  // Bob can still open and close a connection, and has received nothing else.
  void expect_bob_is_served() {
    Connection connection(kBob, next_id_, next_id_ + 1);
    next_id_ += 2;
    establish(bob, connection.guest, wire, connection.peer);
    disconnect(wire, connection.peer, bob, connection.guest);
  }

  std::set<std::string> daemon_sockets() {
    std::set<std::string> numbers;
    for (const auto& fd :
         std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", daemon.process().pid()))) {
      if (std::error_code gone; fd.is_socket(gone)) numbers.insert(fd.path().filename());
    }
    return numbers;
  }

  TestDaemon daemon{{.wire = true}};
  WireLink& wire = daemon.wire();
  GuestLink alice = daemon.guest(kAlice), bob = daemon.guest(kBob);

 private:
  uint32_t next_id_ = 0x70000;
};

TEST_F(Guests, WithOneCommIdAreKeptApartInEveryMessage) {
  Connection first(kAlice, 7, 100), second(kBob, 7, 101);
  const Envelope first_req = pass(Kind::Req, alice, first.guest, wire, first.peer);
  const Envelope second_req = pass(Kind::Req, bob, second.guest, wire, second.peer);
  EXPECT_EQ(first.peer.peer_id, 7U);
  EXPECT_NE(second.peer.peer_id, 7U);
  EXPECT_EQ(pass(Kind::Req, bob, second.guest, wire, second.peer).mad, second_req.mad) << "a retry";
  EXPECT_EQ(pass(Kind::Req, alice, first.guest, wire, first.peer).mad, first_req.mad) << "a retry";

  for (const Kind kind : {Kind::Mra, Kind::Rep, Kind::Rtu, Kind::Lap, Kind::Apr, Kind::Dreq, Kind::Drep}) {
    const bool outbound = kind == Kind::Rtu || kind == Kind::Lap || kind == Kind::Drep;
    for (const auto& [link, ends] : {std::pair(&bob, &second), std::pair(&alice, &first)}) {
      if (outbound) pass(kind, *link, ends->guest, wire, ends->peer);
      if (!outbound) pass(kind, wire, ends->peer, *link, ends->guest);
    }
  }
  expect_nothing_waiting(alice, kAlice);
  expect_nothing_waiting(bob, kBob);
  EXPECT_EQ(daemon.figure("status", "connections"), 0U);
}

TEST_F(Guests, TellPeersWithOneCommIdApart) {
  Connection first(kAlice, 1, 7), second(kAlice, 2, 7, kOtherPeer), third(kAlice, 3, 7, gid("192.0.2.4"));
  for (Connection* ends : {&first, &second, &third}) pass(Kind::Req, wire, ends->peer, alice, ends->guest);
  EXPECT_EQ((std::set{first.guest.peer_id, second.guest.peer_id, third.guest.peer_id}).size(), 3U);

  send(wire, third.peer.make_timeout_rej());
  expect(alice, third.guest, Kind::Rej);
  pass(Kind::Rep, alice, second.guest, wire, second.peer);
  pass(Kind::Rej, alice, first.guest, wire, first.peer);
  pass(Kind::Rtu, wire, second.peer, alice, second.guest);
  disconnect(alice, second.guest, wire, second.peer);
}

TEST_F(Guests, WithOneSidrRequestIdGetTheirOwnAnswers) {
  Connection first(kAlice, 7, 100), second(kBob, 7, 101);
  first.guest.service_id = second.guest.service_id = kSidrService;
  pass(Kind::SidrReq, alice, first.guest, wire, first.peer);
  pass(Kind::SidrReq, bob, second.guest, wire, second.peer);
  EXPECT_NE(first.peer.peer_id, second.peer.peer_id);
  EXPECT_EQ(pass(Kind::SidrRep, wire, second.peer, bob, second.guest).mad.get(sidr_rep::qpn), 101U);
  EXPECT_EQ(pass(Kind::SidrRep, wire, first.peer, alice, first.guest).mad.get(sidr_rep::qpn), 100U);
}

TEST_F(Guests, WithOneCommIdConnectToEachOtherOffTheWire) {
  End active{.gid = kAlice, .id = 7, .peer_gid = kBob}, passive{.gid = kBob, .id = 7};
  establish(alice, active, bob, passive);
  disconnect(bob, passive, alice, active);
  expect_nothing_waiting(wire);
}

TEST_F(Guests, OwnWholeGids) {
  const Gid one = gid("2001:db8:1::5"), other = gid("2001:db8:2::5"), local = gid("fe80::5");
  ASSERT_EQ(alice.register_gid(one), FrameError::Ok);
  ASSERT_EQ(bob.register_gid(other), FrameError::Ok);
  EXPECT_EQ(alice.register_gid(Gid{}), FrameError::Invalid);
  Connection first(one, 1, 2, gid("2001:db8::2")), second(other, 3, 4, gid("2001:db8::2"));
  establish(wire, second.peer, bob, second.guest);
  establish(wire, first.peer, alice, first.guest);

  End asker{.gid = gid("fe80::2"), .id = 5, .peer_gid = local};
  send(wire, asker, Kind::Req);
  EXPECT_EQ(expect(wire, asker, Kind::Rej).mad.get(rej::reason), 8U);
}

TEST_F(Guests, KeepTheirPrivateDataOutOfTheLog) {
  Envelope forged = End{.gid = kAlice, .id = 1, .peer_gid = kPeer}.make(Kind::Req);
  std::fill(forged.mad.bytes.end() - 92, forged.mad.bytes.end(), 'z');
  EXPECT_EQ(bob.send(forged), FrameError::Access);
  daemon.await_log("gid_not_owned");
  EXPECT_NE(daemon.log().find("[REQ "), std::string::npos);
  for (const char* data : {"zzzz", "7a7a7a7a"}) EXPECT_EQ(daemon.log().find(data), std::string::npos);
}

TEST_F(Guests, CannotUseAnothersGid) {
  EXPECT_EQ(bob.register_gid(kAlice), FrameError::Access);
  EXPECT_EQ(bob.unregister_gid(kAlice), FrameError::Access);
  EXPECT_EQ(bob.unregister_gid(kCarol), FrameError::NotFound);
  Envelope forged = End{.gid = kAlice, .id = 1, .peer_gid = kPeer}.make(Kind::Req);
  EXPECT_EQ(bob.send(forged), FrameError::Access);
  forged.source = kBob;
  EXPECT_EQ(bob.send(forged), FrameError::Access) << "Alice's GID is in the body";
  daemon.await_log("gid_taken");
  daemon.await_log("gid_not_owned");
  expect_nothing_waiting(wire);

  EXPECT_EQ(alice.register_gid(kAlice), FrameError::Ok) << "a repeat";
  Connection connection(kAlice, 1, 2);
  establish(alice, connection.guest, wire, connection.peer);
  ASSERT_EQ(alice.unregister_gid(kAlice), FrameError::Ok);
  expect(wire, connection.peer, Kind::Dreq);
  EXPECT_EQ(bob.register_gid(kAlice), FrameError::Ok) << "REGs are not counted";
}

TEST_F(Guests, KeepTheirConnectionsFromStrangers) {
  Connection connection(kAlice, 1, 2);
  establish(alice, connection.guest, wire, connection.peer);
  End other_guest = connection.guest, other_peer = connection.peer;
  other_guest.gid = kBob;
  other_peer.gid = kOtherPeer;
  for (const Kind kind : {Kind::Rej, Kind::Mra, Kind::Rtu, Kind::Drep, Kind::Apr}) {
    EXPECT_EQ(bob.send(other_guest.make(kind)), FrameError::NotFound) << name_of(kind);
    send(wire, other_peer, kind);
  }
  // Each gets the DREP that any DREQ for an unknown connection gets.
  send(wire, other_peer, Kind::Dreq);
  expect(wire, other_peer, Kind::Drep);
  bob.send(other_guest.make(Kind::Dreq));
  daemon.await_log("wrong_peer");
  expect_nothing_waiting(wire);
  expect_nothing_waiting(alice, kAlice);
  disconnect(wire, connection.peer, alice, connection.guest);
}

TEST_F(Guests, ThatDieHaveEveryPeerTold) {
  Connection established(kAlice, 1, 101), asking(kAlice, 2, 102), asked(kAlice, 3, 103),
      lookup(kAlice, 4, 104);
  End to_bob{.gid = kAlice, .id = 5, .peer_gid = kBob}, of_bob{.gid = kBob, .id = 5};
  lookup.peer.service_id = kSidrService;
  establish(alice, established.guest, wire, established.peer);
  establish(alice, to_bob, bob, of_bob);
  pass(Kind::Req, alice, asking.guest, wire, asking.peer);
  pass(Kind::Req, wire, asked.peer, alice, asked.guest);
  pass(Kind::SidrReq, wire, lookup.peer, alice, lookup.guest);
  alice.close();

  expect(bob, of_bob, Kind::Dreq);
  std::multiset<std::string> told;
  while (told.size() < 4) {
    const Mad mad = wire.receive(sim::kTimeout).value().mad;
    const Kind kind = kind_of(mad).value();
    told.insert(fmt::format("{} {} {}", name_of(kind), mad.get(header::local_id),
                            kind == Kind::SidrRep ? mad.get(sidr_rep::status) : mad.get(header::remote_id)));
  }
  EXPECT_EQ(told, (std::multiset<std::string>{"DREQ 1 101", "REJ 2 0", "REJ 0 103", "SIDR_REP 104 2"}));
}

TEST_F(Guests, ThatDieHaveTheirDreqRepeatedUntilItIsAnswered) {
  Connection connection(kAlice, 1, 2);
  Envelope request = connection.peer.make(Kind::Req);
  request.mad.set(req::local_cm_timeout, 15);  // 134 ms
  send(wire, request);
  expect(alice, connection.guest, Kind::Req);
  pass(Kind::Rep, alice, connection.guest, wire, connection.peer);
  pass(Kind::Rtu, wire, connection.peer, alice, connection.guest);
  alice.close();
  const Mad first = expect(wire, connection.peer, Kind::Dreq).mad;
  EXPECT_EQ(first.get(dreq::remote_qpn), connection.peer.qpn);
  EXPECT_EQ(expect(wire, connection.peer, Kind::Dreq).mad, first);
}

TEST_F(Guests, LeaveNothingToTheNextHolderOfTheirDescriptor) {
  Connection old(kAlice, 1, 2);
  establish(alice, old.guest, wire, old.peer);
  for (int i = 0; i < 10; ++i) send(wire, old.peer, Kind::Lap);  // Alice reads none
  expect_nothing_waiting(wire);
  const auto sockets = daemon_sockets();
  alice.close();
  expect(wire, old.peer, Kind::Dreq);

  GuestLink heir = daemon.guest(kAlice);
  ASSERT_EQ(daemon_sockets(), sockets) << "the descriptor's number was not reused";
  send(wire, old.peer, Kind::Lap);
  send(wire, old.peer, Kind::Drep);
  expect_nothing_waiting(wire);
  expect_nothing_waiting(heir, kAlice);
}

TEST_F(Guests, KeepTheirConnectionsWhileTheWireIsGone) {
  Connection connection(kAlice, 1, 2);
  establish(alice, connection.guest, wire, connection.peer);
  ::shutdown(wire.fd(), SHUT_RDWR);
  wire.drain_to_end();
  daemon.await_log("the wire is gone");
  disconnect(wire, connection.peer, alice, connection.guest);
}

TEST_F(Guests, MaySendFramesInPieces) {
  for (const size_t piece : {1, 7, 359, 361}) {
    Connection first(kAlice, 1000 + piece, 1), second(kAlice, 2000 + piece, 2);
    const auto bytes =
        joined({frame_of(first.guest.make(Kind::Req)), frame_of(second.guest.make(Kind::Req))});
    for (size_t at = 0; at < bytes.size(); at += piece) {
      alice.write(std::span(bytes).subspan(at, std::min(piece, bytes.size() - at)));
      ASSERT_EQ(bob.unregister_gid(kCarol), FrameError::NotFound);  // a turn of the daemon's loop
    }
    for (Connection* ends : {&first, &second}) {
      EXPECT_EQ(alice.await_reply(), FrameError::Ok);
      EXPECT_EQ(expect(wire, Kind::Req).mad, ends->guest.make(Kind::Req).mad);
    }
  }
}

TEST_F(Guests, MaySendManyFramesAtOnce) {
  constexpr uint32_t kCount = 100;
  const auto request = [](uint32_t id) {
    return End{.gid = id % 3 == 0 ? kBob : kAlice, .id = id, .peer_gid = kPeer}.make(Kind::Req);
  };
  std::vector<QemuFrameBytes> frames;
  for (uint32_t id = 1; id <= kCount; ++id) frames.push_back(frame_of(request(id)));
  alice.write(joined(frames));
  for (uint32_t id = 1; id <= kCount; ++id) {
    ASSERT_EQ(alice.await_reply(), id % 3 == 0 ? FrameError::Access : FrameError::Ok) << id;
    if (id % 3 == 0) continue;
    ASSERT_EQ(expect(wire, Kind::Req).mad, request(id).mad) << id;
  }
}

TEST_F(Guests, ThatDieInMidWriteAreHeardUpToTheirLastWholeFrame) {
  Connection whole(kAlice, 1, 2), cut(kAlice, 3, 4);
  const auto bytes = joined({frame_of(whole.guest.make(Kind::Req)), frame_of(cut.guest.make(Kind::Req))});
  alice.write(std::span(bytes).first(bytes.size() - 1));
  alice.close();
  expect(wire, whole.peer, Kind::Req);
  expect(wire, whole.peer, Kind::Rej);
  daemon.await_log("bad_frame");
  expect_bob_is_served();
}

TEST_F(Guests, ThatStallInMidFrameHarmNoOther) {
  Connection connection(kAlice, 1, 2), inbound(kAlice, 3, 4);
  const QemuFrameBytes frame = frame_of(connection.guest.make(Kind::Req));
  alice.write(std::span(frame).first(100));
  send(wire, inbound.peer, Kind::Req);
  expect_bob_is_served();
  alice.write(std::span(frame).subspan(100));
  EXPECT_EQ(alice.await_reply(), FrameError::Ok);
  expect(wire, connection.peer, Kind::Req);
  expect(alice, inbound.guest, Kind::Req);
}

TEST_F(Guests, ThatNeverReadTheirRepliesAreMadeToWaitAndCanStillDie) {
  Connection connection(kAlice, 1, 2);
  establish(alice, connection.guest, wire, connection.peer);
  const auto batch =
      joined(std::vector(50, QemuFrame{.op = FrameOp::Unregister, .guest_gid = kCarol}.encode()));
  size_t written = 0;
  for (; written < 5000 * kQemuFrameSize; written += batch.size()) alice.write(batch);
  // A socket that stays full while the daemon takes many turns is one that it has stopped reading.
  for (int full_turns = 0; full_turns < 200 && written < 100'000 * kQemuFrameSize;) {
    const size_t at = written % batch.size();
    const ssize_t sent = ::send(alice.fd(), &batch[at], batch.size() - at, MSG_NOSIGNAL);
    written += std::max<ssize_t>(sent, 0);
    full_turns = sent > 0 ? 0 : full_turns + 1;
    if (sent > 0) continue;
    ASSERT_EQ(daemon.figure("status", "connections"), 1U);
  }
  EXPECT_LT(written, 100'000 * kQemuFrameSize);
  expect_bob_is_served();
  alice.close();
  expect(wire, connection.peer, Kind::Dreq);
}

TEST_F(Guests, ThatFloodHarmNoOther) {
  Child flooder([&]() -> int {
    GuestLink carol = daemon.guest(kCarol);
    const auto batch =
        joined(std::vector(64, frame_of(End{.gid = kCarol, .id = 1, .peer_gid = kAlice}.make(Kind::Req))));
    for (;;) {
      carol.write(batch);
      for (int i = 0; i < 64; ++i) carol.await_reply();
    }
  });
  daemon.await_log("client_queue_full");
  for (int i = 0; i < 10; ++i) expect_bob_is_served();

  // Even the target of the flood hears from others, long before it has read all of that.
  Connection connection(kAlice, 1, 2);
  send(wire, connection.peer, Kind::Req);
  expect_nothing_waiting(wire);
  size_t ahead = 0;
  while (ahead < 1000 && expect(alice, Kind::Req).source != kPeer) ++ahead;
  EXPECT_LT(ahead, 1000U);
  EXPECT_TRUE(flooder.is_running()) << flooder.err();
}

TEST_F(Guests, HaveBadFramesRefusedAndGoOn) {
  Connection connection(kAlice, 1, 2);
  const QemuFrame good = QemuFrame::carrying(kAlice, kAlice, connection.guest.make(Kind::Req).mad);
  const auto reply_to = [&](const std::function<void(QemuFrame&)>& spoil) {
    QemuFrame frame = good;
    spoil(frame);
    return alice.request(frame.encode());
  };
  for (const int32_t length : {0, 24, 255, 257, -1, INT32_MAX, INT32_MIN})
    EXPECT_EQ(reply_to([&](QemuFrame& frame) { frame.mad_length = length; }), FrameError::Invalid) << length;
  for (const uint32_t code : {3U, UINT32_MAX}) {
    EXPECT_EQ(reply_to([&](QemuFrame& frame) { frame.op = FrameOp{code}; }), FrameError::Invalid);
    EXPECT_EQ(reply_to([&](QemuFrame& frame) { frame.type = FrameType{code}; }), FrameError::Invalid);
  }
  EXPECT_EQ(reply_to([](QemuFrame& frame) { frame.type = FrameType::Reply; }), FrameError::Invalid);
  for (const Field field : {header::base_version, header::management_class, header::class_version,
                            header::method, header::attribute})
    EXPECT_EQ(reply_to([&](QemuFrame& frame) { frame.mad.set(field, 0x81); }), FrameError::Invalid);
  for (const char* reason : {"bad_length", "bad_frame", "not_cm"}) daemon.await_log(reason);
  EXPECT_EQ(daemon.figure("stats", "bad_length"), 7U);
  EXPECT_EQ(daemon.figure("stats", "bad_frame"), 5U);
  EXPECT_EQ(daemon.figure("stats", "not_cm"), 5U);
  expect_nothing_waiting(wire);
  establish(alice, connection.guest, wire, connection.peer);
}

TEST_F(Guests, SeeNoBadDatagramFromTheWire) {
  Connection connection(kAlice, 1, 2);
  Envelope request = connection.peer.make(Kind::Req);
  const WireDatagram good = encode_wire(request);
  std::vector<uint8_t> bytes(good.begin(), good.end());
  bytes.resize(4096);
  for (const size_t size : {0, 1, 32, 56, 287, 289, 4096}) wire.send_datagram(std::span(bytes).first(size));
  request.mad.set(header::management_class, 0x03);
  send(wire, request);
  daemon.await_log("bad_length");
  daemon.await_log("not_cm");
  EXPECT_EQ(daemon.figure("stats", "bad_length"), 7U);
  EXPECT_EQ(daemon.figure("stats", "not_cm"), 1U);
  expect_nothing_waiting(wire);
  expect_nothing_waiting(alice, kAlice);
  establish(wire, connection.peer, alice, connection.guest);
}

}  // namespace
}  // namespace madmux::test
