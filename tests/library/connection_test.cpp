// Connections, SIDR and raw mode: between programs, with guests, and with a peer on the wire.

#include <set>
#include <thread>

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

constexpr uint64_t kPlainService = 0x1122334455667788;

class TwoPrograms : public testing::Test {
 protected:
  TestDaemon daemon;
  Program client{daemon}, server{daemon};
};

TEST_F(TwoPrograms, ConnectAndDisconnectWithFullPrivateData) {
  const madmux_id listener = server.listen();
  must(madmux_set_option(server, listener, MADMUX_OPT_USER_DATA, 42));
  const madmux_id active = client.connect(client.resolve(kHost), conn(pattern(MADMUX_REQ_PRIVATE_DATA)));
  const madmux_event request = server.expect(MADMUX_EVENT_REQUEST);
  EXPECT_EQ(request.listener, listener);
  EXPECT_EQ(request.user_data, 42U);
  EXPECT_STREQ(request.device, "sim0");
  EXPECT_EQ(request.port_num, 1);
  EXPECT_EQ(data_of(request), pattern(MADMUX_REQ_PRIVATE_DATA));
  EXPECT_EQ(server.query(request.id).remote.in.sin_port, client.query(active).local.in.sin_port);

  server.accept(request.id, conn(pattern(MADMUX_REP_PRIVATE_DATA, 9)));
  EXPECT_EQ(data_of(client.expect(MADMUX_EVENT_RESPONSE, active)), pattern(MADMUX_REP_PRIVATE_DATA, 9));
  client.establish(active);
  EXPECT_FALSE(server.expect(MADMUX_EVENT_ESTABLISHED, request.id).is_final);

  must(madmux_disconnect(server, request.id));
  EXPECT_EQ(client.expect_final(MADMUX_EVENT_DISCONNECTED, active).status, 0U);
  EXPECT_EQ(server.expect_final(MADMUX_EVENT_DISCONNECTED, request.id).status, 0U);
  EXPECT_EQ(madmux_disconnect(client, active), 0);
  EXPECT_TRUE(client.has_no_event());
  EXPECT_TRUE(server.has_no_event());
}

TEST_F(TwoPrograms, TheirQpAttributesMatch) {
  server.listen();
  madmux_conn_params asked = conn(), granted = conn();
  asked.responder_resources = granted.initiator_depth = 4;
  asked.initiator_depth = granted.responder_resources = 2;
  asked.retry_count = 5;
  const madmux_id active = client.connect(client.resolve(kHost), asked);
  const madmux_event request = server.expect(MADMUX_EVENT_REQUEST);
  EXPECT_EQ(request.conn.initiator_depth, 4);
  EXPECT_EQ(request.conn.responder_resources, 2);
  server.accept(request.id, granted);
  client.expect(MADMUX_EVENT_RESPONSE);

  const auto client_rtr = client.qp_attr(active, MADMUX_QPS_RTR),
             client_rts = client.qp_attr(active, MADMUX_QPS_RTS);
  const auto server_rtr = server.qp_attr(request.id, MADMUX_QPS_RTR);
  const auto server_rts = server.qp_attr(request.id, MADMUX_QPS_RTS);
  EXPECT_EQ(client_rtr.dest_qp_num, granted.qp_num);
  EXPECT_EQ(server_rtr.dest_qp_num, asked.qp_num);
  EXPECT_EQ(client_rtr.rq_psn, server_rts.sq_psn);
  EXPECT_EQ(server_rtr.rq_psn, client_rts.sq_psn);
  EXPECT_EQ(client_rtr.path_mtu, server_rtr.path_mtu);
  EXPECT_EQ(client_rtr.max_dest_rd_atomic, 4);
  EXPECT_EQ(client_rts.max_rd_atomic, 2);
  EXPECT_EQ(server_rts.retry_cnt, 5);
  EXPECT_EQ(gid_of(client_rtr.ah_attr.dgid), gid(kHost));
}

TEST_F(TwoPrograms, APlainServiceIdCarriesAllPrivateDataAndRejectInformation) {
  server.listen_for_service(kPlainService);
  const Bytes login = pattern(MADMUX_REQ_PRIVATE_DATA + IpHeader::kSize);
  const madmux_id active =
      client.connect(client.resolve(kHost, MADMUX_PS_SERVICE, kPlainService), conn(login));
  const madmux_event request = server.expect(MADMUX_EVENT_REQUEST);
  EXPECT_EQ(data_of(request), login);
  EXPECT_EQ(server.query(request.id).service_id, kPlainService);

  const Bytes redirect = pattern(MADMUX_MAX_REJECT_INFO, 50), data = pattern(MADMUX_REJ_PRIVATE_DATA, 7);
  const madmux_reject_params params = refusal(24, redirect, data);
  must(madmux_reject(server, request.id, &params));
  server.expect_final(MADMUX_EVENT_CLOSED, request.id);
  const madmux_event rejected = client.expect_final(MADMUX_EVENT_REJECTED, active);
  EXPECT_EQ(rejected.status, 24U);
  EXPECT_EQ(info_of(rejected), redirect);
  EXPECT_EQ(data_of(rejected), data);
}

TEST_F(TwoPrograms, TheRequesterCanRefuseTheResponse) {
  server.listen();
  const madmux_id active = client.connect_to(kHost), passive = server.expect(MADMUX_EVENT_REQUEST).id;
  server.accept(passive);
  client.expect(MADMUX_EVENT_RESPONSE);
  must(madmux_reject(client, active, nullptr));
  client.expect_final(MADMUX_EVENT_CLOSED, active);
  EXPECT_EQ(server.expect_final(MADMUX_EVENT_REJECTED, passive).status, 28U);
}

TEST_F(TwoPrograms, NoListenerMeansRejectedForRcAndUd) {
  EXPECT_EQ(client.expect_final(MADMUX_EVENT_REJECTED, client.connect_to(kHost)).status, 8U);
  const madmux_id datagram = client.connect(client.resolve(kHost, MADMUX_PS_UDP));
  EXPECT_EQ(client.expect_final(MADMUX_EVENT_REJECTED, datagram).status, 1U);
}

TEST_F(TwoPrograms, SidrIsAnsweredOrRefused) {
  server.listen(kHost, nullptr, 0, MADMUX_PS_UDP);
  const Bytes question = pattern(MADMUX_SIDR_REQ_PRIVATE_DATA),
              answer = pattern(MADMUX_SIDR_REP_PRIVATE_DATA, 3);
  madmux_id active = client.connect(client.resolve(kHost, MADMUX_PS_UDP), conn(question));
  const madmux_event request = server.expect(MADMUX_EVENT_REQUEST);
  EXPECT_EQ(data_of(request), question);
  const madmux_conn_params params = conn(answer);
  server.accept(request.id, params);
  server.expect_final(MADMUX_EVENT_CLOSED, request.id);
  const madmux_event response = client.expect_final(MADMUX_EVENT_SIDR_RESPONSE, active);
  EXPECT_EQ(data_of(response), answer);
  EXPECT_EQ(response.conn.qp_num, params.qp_num);
  EXPECT_EQ(response.conn.qkey, 0x01234567U);
  EXPECT_EQ(gid_of(response.ah_attr.dgid), gid(kHost));

  active = client.connect(client.resolve(kHost, MADMUX_PS_UDP));
  must(madmux_reject(server, server.expect(MADMUX_EVENT_REQUEST).id, nullptr));
  EXPECT_EQ(client.expect_final(MADMUX_EVENT_REJECTED, active).status, 2U);
}

TEST_F(TwoPrograms, TheDescriptorIsReadableExactlyWhileAnEventWaits) {
  server.listen();
  EXPECT_FALSE(server.is_readable(0));
  client.connect_to(kHost);
  client.connect_to(kHost);
  for (int i = 0; i < 2; ++i) {
    ASSERT_TRUE(server.is_readable());
    madmux_event event{};
    EXPECT_EQ(madmux_get_event(server, &event, 0), 0);
  }
  EXPECT_FALSE(server.is_readable(0));
}

TEST_F(TwoPrograms, TenThousandConnectsBeforeThePollLoseNothing) {
  constexpr size_t kCount = 10'000;
  server.listen(kHost, nullptr, kCount);
  std::set<madmux_id> waiting;
  while (waiting.size() < kCount) waiting.insert(client.connect_to(kHost));
  for (size_t i = 0; i < kCount; ++i) server.accept(server.expect(MADMUX_EVENT_REQUEST).id);
  for (size_t i = 0; i < kCount; ++i) ASSERT_EQ(waiting.erase(client.expect(MADMUX_EVENT_RESPONSE).id), 1U);
  EXPECT_TRUE(client.has_no_event());
}

TEST_F(TwoPrograms, ThreadsShareAContextWhileOneWaitsForEvents) {
  constexpr size_t kThreads = 4, kEach = 25;
  server.listen();
  std::set<madmux_id> refused;
  std::thread reader([&] {
    while (refused.size() < kThreads * kEach) refused.insert(client.expect(MADMUX_EVENT_REJECTED).id);
  });
  std::vector<std::thread> callers(kThreads);
  for (std::thread& thread : callers) {
    thread = std::thread([&] {
      for (size_t i = 0; i < kEach; ++i) client.connect_to(kHost);
    });
  }
  for (size_t i = 0; i < kThreads * kEach; ++i)
    must(madmux_destroy(server, server.expect(MADMUX_EVENT_REQUEST).id));
  for (std::thread& thread : callers) thread.join();
  reader.join();
  EXPECT_TRUE(client.has_no_event());
}

class WithAGuest : public testing::Test {
 protected:
  TestDaemon daemon;
  GuestLink guest = daemon.guest(gid(kGuest));
  Program program{daemon};
};

TEST_F(WithAGuest, AProgramConnectsToIt) {
  End vm = callee(7, kGuest);
  const madmux_id id = program.connect(program.resolve(kGuest), conn(pattern(MADMUX_REQ_PRIVATE_DATA)));
  const Mad req = expect(guest, vm, Kind::Req).mad;
  EXPECT_EQ(bytes_of(req.get(private_data_of(Kind::Req)).subspan(IpHeader::kSize)),
            pattern(MADMUX_REQ_PRIVATE_DATA));
  EXPECT_EQ(read_ip_header(req).value().destination, gid(kGuest));
  Envelope rep = vm.make(Kind::Rep);
  rep.mad.set(private_data_of(Kind::Rep), pattern(MADMUX_REP_PRIVATE_DATA));
  send(guest, rep);
  EXPECT_EQ(data_of(program.expect(MADMUX_EVENT_RESPONSE, id)), pattern(MADMUX_REP_PRIVATE_DATA));
  program.establish(id);
  expect(guest, vm, Kind::Rtu);
  must(madmux_disconnect(program, id));
  EXPECT_EQ(expect(guest, vm, Kind::Dreq).mad.get(dreq::remote_qpn), vm.qpn);
  send(guest, vm, Kind::Drep);
  program.expect_final(MADMUX_EVENT_DISCONNECTED, id);
}

TEST_F(WithAGuest, ItConnectsToAProgramAndThenDies) {
  program.listen();
  End vm = caller(7, kGuest);
  send(guest, vm, Kind::Req);
  const madmux_id id = program.expect(MADMUX_EVENT_REQUEST).id;
  EXPECT_EQ(gid_of(program.query(id).path.dgid), gid(kGuest));
  program.accept(id);
  expect(guest, vm, Kind::Rep);
  send(guest, vm, Kind::Rtu);
  program.expect(MADMUX_EVENT_ESTABLISHED, id);
  guest.close();
  program.expect_final(MADMUX_EVENT_DISCONNECTED, id);
}

TEST_F(WithAGuest, ItsRejectInformationArrivesIntact) {
  End vm = callee(7, kGuest);
  const Bytes login = pattern(MADMUX_REQ_PRIVATE_DATA + IpHeader::kSize),
              info = pattern(MADMUX_MAX_REJECT_INFO, 5);
  const madmux_id id =
      program.connect(program.resolve(kGuest, MADMUX_PS_SERVICE, kPlainService), conn(login));
  EXPECT_EQ(bytes_of(expect(guest, vm, Kind::Req).mad.get(private_data_of(Kind::Req))), login);
  EXPECT_EQ(vm.service_id, kPlainService);
  Envelope rej = vm.make(Kind::Rej);
  rej.mad.set(rej::reason, 24);
  rej.mad.set(rej::info_length, info.size());
  rej.mad.set(rej::info, info);
  rej.mad.set(private_data_of(Kind::Rej), pattern(MADMUX_REJ_PRIVATE_DATA));
  send(guest, rej);
  const madmux_event rejected = program.expect_final(MADMUX_EVENT_REJECTED, id);
  EXPECT_EQ(rejected.status, 24U);
  EXPECT_EQ(info_of(rejected), info);
  EXPECT_EQ(data_of(rejected), pattern(MADMUX_REJ_PRIVATE_DATA));
}

TEST_F(WithAGuest, SidrGoesBothWays) {
  End answerer = callee(7, kGuest), asker = caller(8, kGuest);
  const madmux_id id = program.connect(program.resolve(kGuest, MADMUX_PS_UDP));
  expect(guest, answerer, Kind::SidrReq);
  send(guest, answerer, Kind::SidrRep);
  EXPECT_EQ(program.expect_final(MADMUX_EVENT_SIDR_RESPONSE, id).conn.qp_num, answerer.qpn);

  program.listen(kHost, nullptr, 0, MADMUX_PS_UDP);
  asker.service_id = ip_service_id(PortSpace::Udp, kPort);
  send(guest, asker, Kind::SidrReq);
  const madmux_conn_params params = conn();
  program.accept(program.expect(MADMUX_EVENT_REQUEST).id, params);
  EXPECT_EQ(expect(guest, asker, Kind::SidrRep).mad.get(sidr_rep::qpn), params.qp_num);
}

using Peer = OnTheWire;

TEST_F(Peer, ASilentOneGetsEveryRetryAndIsThenUnreachable) {
  const madmux_id id = program.resolve(kPeer);
  must(madmux_set_option(program, id, MADMUX_OPT_CM_TIMEOUT, 8));
  must(madmux_set_option(program, id, MADMUX_OPT_CM_RETRIES, 1));
  program.connect(id);
  const Mad first = expect(wire, Kind::Req).mad;
  EXPECT_EQ(expect(wire, Kind::Req).mad, first);
  program.expect_final(MADMUX_EVENT_UNREACHABLE, id);
  EXPECT_TRUE(program.has_no_event());
}

TEST_F(Peer, ItsRepeatsAreAnsweredAndMakeNoSecondEvent) {
  program.listen();
  End active = caller(7), passive = callee(8);
  const madmux_id id = request_from(active);
  send(wire, active, Kind::Req);
  expect(wire, active, Kind::Mra);
  complete(program, id, active);
  send(wire, active, Kind::Rtu);

  connect_to(passive);
  send(wire, passive, Kind::Rep);
  expect(wire, passive, Kind::Rtu);
  EXPECT_TRUE(is_quiet(program));

  for (int i = 0; i < 2; ++i) {
    send(wire, active, Kind::Dreq);
    expect(wire, active, Kind::Drep);
  }
  send(wire, active, Kind::Rej);
  program.expect_final(MADMUX_EVENT_DISCONNECTED, id);
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Peer, CrossingDreqsGiveOneFinalEvent) {
  End peer = callee(7);
  const madmux_id id = connect_to(peer);
  must(madmux_disconnect(program, id));
  expect(wire, peer, Kind::Dreq);
  send(wire, peer, Kind::Dreq);
  expect(wire, peer, Kind::Drep);
  send(wire, peer, Kind::Drep);
  program.expect_final(MADMUX_EVENT_DISCONNECTED, id);
  EXPECT_TRUE(is_quiet(program));
}

TEST_F(Peer, TheEndOfTimeWaitIsTheFinalEventIfAskedFor) {
  must(madmux_set_option(program, program.listen(), MADMUX_OPT_TIMEWAIT_EVENT, 1));
  End peer = caller(7);
  Envelope req = peer.make(Kind::Req);
  req.mad.set(req::ack_timeout, 8);
  send(wire, req);
  const madmux_id id = program.expect(MADMUX_EVENT_REQUEST).id;
  complete(program, id, peer);
  send(wire, peer, Kind::Dreq);
  EXPECT_FALSE(program.expect(MADMUX_EVENT_DISCONNECTED, id).is_final);
  program.expect_final(MADMUX_EVENT_TIMEWAIT_EXIT, id);
}

TEST_F(Peer, AStaleConnectionGetsRej10AndTheOldOneADreq) {
  program.listen();
  End before_reboot = caller(7), after_reboot = caller(8);
  after_reboot.qpn = before_reboot.qpn;
  const madmux_id old = accept_from(before_reboot);
  send(wire, after_reboot, Kind::Req);
  Mad rej = wire.receive(sim::kTimeout).value().mad, dreq = wire.receive(sim::kTimeout).value().mad;
  if (kind_of(rej) != Kind::Rej) std::swap(rej, dreq);
  EXPECT_EQ(kind_of(rej), Kind::Rej);
  EXPECT_EQ(rej.get(rej::reason), 10U);
  EXPECT_EQ(rej.get(header::remote_id), after_reboot.id);
  EXPECT_EQ(kind_of(dreq), Kind::Dreq);
  EXPECT_EQ(dreq.get(header::remote_id), before_reboot.id);
  send(wire, {.source = gid(kPeer), .destination = gid(kHost), .mad = make_drep_for(dreq)});
  program.expect_final(MADMUX_EVENT_DISCONNECTED, old);

  End third_try = caller(9);
  third_try.qpn = before_reboot.qpn;
  accept_from(third_try);
}

TEST_F(Peer, ItIsToldWhenAnIdIsDestroyedInAnyState) {
  program.listen();
  End asked = callee(7), asking = caller(8), established = callee(9);
  const madmux_id connecting = program.connect_to(kPeer);
  expect(wire, asked, Kind::Req);
  must(madmux_destroy(program, connecting));
  EXPECT_TRUE(is_timeout_rej(expect(wire, asked, Kind::Rej).mad));

  must(madmux_destroy(program, request_from(asking)));
  EXPECT_EQ(expect(wire, asking, Kind::Rej).mad.get(rej::reason), 28U);

  connect_to(established);
  program.close();
  expect(wire, established, Kind::Dreq);
}

// A raw endpoint, as a link for tests/support/exchange.hpp.
struct RawLink {
  Program& program;
  madmux_id id = 0;

  RawLink(Program& owner, const char* address) : program(owner) {
    must(madmux_raw_create(program, nullptr, 0, 0, &id));
    must(claim(address));
  }

  static madmux_gid raw_gid(const Gid& from) { return std::bit_cast<madmux_gid>(from.bytes); }

  int claim(const char* address) {
    const madmux_gid wanted = raw_gid(gid(address));
    return madmux_raw_register(program, id, &wanted);
  }

  int try_send(const Envelope& envelope) {
    madmux_datagram datagram{};
    datagram.source = raw_gid(envelope.source);
    datagram.destination = raw_gid(envelope.destination);
    std::copy(envelope.mad.bytes.begin(), envelope.mad.bytes.end(), datagram.mad);
    return madmux_raw_send(program, id, &datagram);
  }

  std::optional<Envelope> receive(sim::Wait) {
    const madmux_datagram datagram = program.expect(MADMUX_EVENT_MAD, id).datagram;
    return Envelope{.source = gid_of(datagram.source),
                    .destination = gid_of(datagram.destination),
                    .mad = std::bit_cast<Mad>(datagram.mad)};
  }

  friend void send(RawLink& link, const Envelope& envelope) { must(link.try_send(envelope)); }
};

using RawMode = OnTheWire;

TEST_F(RawMode, ExchangesMadsWithTheWireBothWays) {
  RawLink raw(program, kGuest);
  End ours = caller(7, kGuest, kPeer), theirs = callee(8);
  EXPECT_EQ(pass(Kind::Req, raw, ours, wire, theirs).mad, ours.make(Kind::Req).mad);
  pass(Kind::Rep, wire, theirs, raw, ours);
  pass(Kind::Rtu, raw, ours, wire, theirs);
  disconnect(wire, theirs, raw, ours);

  End asking = caller(9, kPeer, kGuest), asked = callee(10, kGuest);
  establish(wire, asking, raw, asked);
  must(madmux_destroy(program, raw.id));
  expect(wire, asking, Kind::Dreq);
}

TEST_F(RawMode, ASidrRequestWithoutAnIpHeaderGoesToTheGivenDestination) {
  RawLink raw(program, kGuest);
  End ours = caller(7, kGuest, kPeer), theirs = callee(8);
  ours.service_id = kPlainService;
  pass(Kind::SidrReq, raw, ours, wire, theirs);
  pass(Kind::SidrRep, wire, theirs, raw, ours);
}

TEST_F(RawMode, KeepsToItsOwnGids) {
  const GuestLink guest = daemon.guest(gid("192.0.2.11"));
  RawLink raw(program, kGuest);
  EXPECT_EQ(raw.claim("192.0.2.11"), MADMUX_E_IN_USE);
  EXPECT_EQ(raw.try_send(caller(7, "192.0.2.11", kPeer).make(Kind::Req)), MADMUX_E_REFUSED);
  const madmux_gid own = RawLink::raw_gid(gid(kGuest));
  must(madmux_raw_unregister(program, raw.id, &own));
  EXPECT_EQ(raw.try_send(caller(8, kGuest, kPeer).make(Kind::Req)), MADMUX_E_REFUSED);
  EXPECT_TRUE(is_quiet(program));
}

}  // namespace
}  // namespace madmux::test
