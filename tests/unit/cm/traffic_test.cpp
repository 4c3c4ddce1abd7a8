// What is in the MADs, and who gets them: listeners, other programs, guests and raw endpoints.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(Traffic);
CM_SUITE(Raw);

using Numbers = std::vector<uint64_t>;

Numbers fields(const Mad& mad, std::initializer_list<Field> wanted) {
  Numbers values;
  for (const Field field : wanted) values.push_back(mad.get(field));
  return values;
}

template <typename Body>
Body with_params(Body result) {
  result.params = madmux_conn_params{.qp_num = kQpn,
                                     .qkey = 0,
                                     .ece_vendor_id = 0,
                                     .ece_options = 0,
                                     .responder_resources = 3,
                                     .initiator_depth = 4,
                                     .flow_control = 1,
                                     .retry_count = 9,
                                     .rnr_retry_count = 5,
                                     .srq = 1,
                                     .private_data_len = 1,
                                     .reserved = 0,
                                     .private_data = {0xda}};
  return result;
}

TEST_P(Traffic, OfTheActiveEnd) {
  Scene s(GetParam(), Stage::Resolved);
  s.must(SetOption{s.id, MADMUX_OPT_TOS, 0x68});
  s.must(with_params(Connect{s.id}));
  const Mad sent = s.take_mad();
  EXPECT_EQ(fields(sent, {req::service_id,
                          req::ca_guid,
                          req::qpn,
                          req::responder_resources,
                          req::initiator_depth,
                          req::retry_count,
                          req::rnr_retry_count,
                          req::mtu,
                          req::hop_limit,
                          req::traffic_class,
                          req::ack_timeout,
                          req::max_cm_retries,
                          {200, 8}}),
            (Numbers{0x1061d2f, kHostGuid, kQpn, 3, 4, 7, 5, 3, 64, 0x68, 19, 2, 0xda}));
  EXPECT_EQ(sent.get(req::local_gid), kHost);
  EXPECT_EQ(read_ip_header(sent).value_or(IpHeader{}).destination, kPeer);
  s.pass(7s);
  EXPECT_EQ(s.take_mad(), sent);

  s.peer.learn(sent);
  Mad answer = s.peer.message(Kind::Rep);
  answer.set(rep::psn, 0x123456);
  answer.set(rep::responder_resources, 2);
  answer.set(rep::initiator_depth, 1);
  s.send(s.peer, answer);
  EXPECT_EQ(s.take_event().conn.qp_num, 0x77U);
  const auto [init, rtr, rts] = s.must(Query{s.id}).qp_attrs;
  EXPECT_EQ((Numbers{init.mask, init.qp_access_flags, rtr.mask, rtr.dest_qp_num, rtr.rq_psn,
                     rtr.max_dest_rd_atomic, rts.mask, rts.sq_psn, rts.max_rd_atomic, rts.timeout}),
            (Numbers{0x39, 0xe, 0x129181, 0x77, sent.get(req::psn), 1, 0x12e01, 0x123456, 2, 19}));
  s.must(Establish{s.id});
  EXPECT_EQ(fields(s.take_mad(), {header::tid, header::local_id, header::remote_id}),
            (Numbers{sent.get(header::tid), s.peer.host_id, 0x1111}));
  s.must(Disconnect{s.id});
  EXPECT_EQ(fields(s.take_mad(), {header::local_id, header::remote_id, dreq::remote_qpn}),
            (Numbers{s.peer.host_id, 0x1111, 0x77}));
}

TEST_P(Traffic, OfThePassiveEnd) {
  Scene s(GetParam(), Stage::Requested);
  const madmux_info info = s.must(Query{s.id}).info;
  EXPECT_EQ((Numbers{info.passive, info.peer_guid, info.peer.qp_num, ntohs(info.local.in.sin_port),
                     ntohs(info.remote.in.sin_port)}),
            (Numbers{1, 0xbeef, 0x77, kPort, 4000}));
  s.send(s.peer, s.peer.message(Kind::Req));
  EXPECT_EQ(fields(s.take_mad(), {header::remote_id, mra::answered, mra::service_timeout}),
            (Numbers{0x1111, 0, 24}));
  s.must(SetOption{s.id, MADMUX_OPT_MANUAL_DREP, 1});
  s.must(with_params(Accept{s.id}));
  const Mad sent = s.take_mad();
  EXPECT_EQ(fields(sent, {header::tid,
                          header::remote_id,
                          rep::ca_guid,
                          rep::qpn,
                          rep::responder_resources,
                          rep::initiator_depth,
                          rep::rnr_retry_count,
                          {60, 8}}),
            (Numbers{0x7ead, 0x1111, kHostGuid, kQpn, 3, 4, 5, 0xda}));
  EXPECT_EQ(s.qp_attr(s.id, MADMUX_QPS_RTR).rq_psn, sent.get(rep::psn));
  s.peer.learn(sent);
  EXPECT_EQ(s.after(s.peer, make_dreq(0xd1ed, s.peer.id, s.peer.host_id, kQpn)),
            "disconnected! >peer_closed");
  EXPECT_EQ(s.call(Disconnect{s.id}).error, 0);
  EXPECT_EQ(s.take_mad(), make_message(Kind::Drep, 0xd1ed, s.peer.host_id, 0x1111));
  EXPECT_EQ(s.news(), ">closed");
}

TEST_P(Traffic, BadParametersSendNothing) {
  Scene s(GetParam(), Stage::Requested);
  Accept accept{s.id};
  Reject reject{s.id};
  accept.params.private_data_len = 197;
  EXPECT_EQ(s.after(accept), "E_TOO_LONG");
  EXPECT_EQ(s.after(with_qp(Accept{s.id}, 0x1000000)), "E_INVALID");
  reject.params.reason = 4;
  EXPECT_EQ(s.after(reject), "E_INVALID");
  reject.params.reason = 9;
  reject.params.info_len = 73;
  EXPECT_EQ(s.after(reject), "E_TOO_LONG");
  reject.params.info_len = 72;
  EXPECT_EQ(s.after(reject), "REJ:9 closed! >closed");
}

TEST_P(Traffic, AQpInANewHandshakeHasLeftItsOldConnection) {
  Scene s(GetParam(), Stage::Served);
  EXPECT_EQ(s.after(Peer{.id = 0x2222}, Kind::Req), "DREQ REJ:10 >disconnecting");

  Scene active(GetParam(), Stage::Established);
  const madmux_id old = active.id;
  active.peer.id = 0x2222;
  active.reach(Stage::Connecting);
  EXPECT_EQ(active.after(active.peer, Kind::Rep), "DREQ REJ:10 rejected:10! >closed");
  EXPECT_EQ(active.state_of(old), "disconnecting");
}

TEST_P(Traffic, NobodyButRootNamesAnotherUsersQpOrALowPort) {
  Scene s(GetParam(), Stage::Established);
  for (const uint32_t uid : {kBob, 0U}) {
    s.program = &s.open(uid);
    s.reach(Stage::Resolved);
    EXPECT_EQ(s.after(with_qp(Connect{s.id})), uid == 0 ? "REQ >connecting" : "E_IN_USE");
    EXPECT_EQ(s.after(bind_to(s.create(), kHost, 1023)), uid == 0 ? "" : "E_DENIED");
  }
}

TEST_P(Traffic, ARequestGoesToTheNarrowestListener) {
  Scene s(GetParam());
  std::vector<madmux_id> narrowest_first;
  for (const auto& [local, remote] : {std::pair(kHost, kPeer), {Gid{}, kPeer}, {kHost, {}}, {{}, {}}}) {
    narrowest_first.push_back(s.create());
    s.must(bind_to(narrowest_first.back(), local, kPort, remote));
    s.must(Listen{narrowest_first.back()});
  }
  EXPECT_EQ(s.after(bind_to(s.create(), kHost)), "E_IN_USE");
  EXPECT_EQ(s.after(bind_to(s.create(), kPeer, 9000)), "E_NO_ADDRESS");
  Program& bob = s.open(kBob);
  const madmux_id intruder = s.call(bob, Create{.port_space = MADMUX_PS_TCP}).id;
  EXPECT_EQ(s.call(bob, bind_to(intruder, kSecondAddress)).error, MADMUX_E_IN_USE);
  for (const madmux_id listener : narrowest_first) {
    s.peer.qpn = ++s.peer.id;
    s.send(s.peer, s.peer.message(Kind::Req));
    EXPECT_EQ(s.take_event().listener, listener);
    s.must(Destroy{listener});
  }
  EXPECT_EQ(s.call(bob, bind_to(intruder, kSecondAddress)).error, 0);
}

TEST_P(Traffic, BetweenTwoProgramsStaysOffTheFabric) {
  Scene s(GetParam(), Stage::Listening);
  Program &server = *s.program, &client = s.open(kBob);
  s.program = &client;
  const madmux_id active = s.create();
  s.must(resolve_to(active, kHost));
  s.must(with_qp(Connect{active}, 0x99));
  s.program = &server;
  const madmux_event asked = s.take_event();
  EXPECT_EQ(asked.conn.qp_num, 0x99U);
  s.id = asked.id;
  EXPECT_EQ(s.after(with_qp(Accept{s.id})), ">accepted");
  EXPECT_EQ(s.host.socket(client.context).events.at(0).event.conn.qp_num, kQpn);
  EXPECT_EQ(s.call(client, Establish{active}).error, 0);
  EXPECT_EQ(s.news(), "established >established");
  s.host.close_context(client.context);
  EXPECT_EQ(s.news(), "disconnected! >closed");
}

TEST_P(Traffic, BetweenAProgramAndAGuest) {
  for (const Stage stage : {Stage::Established, Stage::Served}) {
    Scene s(GetParam());
    s.peer = {.gid = kGuest, .sender = s.add_guest(kGuest)};
    s.reach(stage);
    EXPECT_EQ(s.state_of(s.id), "established");
    EXPECT_FALSE(s.host.register_gid(s.peer.sender, kHost));
    EXPECT_EQ(s.after(bind_to(s.create(), kGuest)), "E_NO_ADDRESS");
    if (stage == Stage::Served) {
      EXPECT_EQ(s.after(s.peer, Kind::Dreq), "guest.DREP disconnected! >closed");
    } else {
      s.host.remove_guest(s.peer.sender);
      EXPECT_EQ(s.news(), "disconnected! >closed");
    }
  }
}

TEST(Restart, GoesOnTellingThePeerOfADestroyedConnection) {
  Scene s(false, Stage::Established);
  EXPECT_EQ(s.after(Destroy{s.id}), "DREQ >gone");
  s.host.restart();
  s.pass(7s);
  EXPECT_TRUE(s.news().starts_with("DREQ"));
  EXPECT_GT(s.create(), s.id);
}

RawSend raw_send(madmux_id id, const Peer& from, Kind kind) {
  RawSend send{id};
  std::ranges::copy(from.gid.bytes, send.datagram.source.raw);
  std::ranges::copy(from.host.bytes, send.datagram.destination.raw);
  std::ranges::copy(from.message(kind).bytes, send.datagram.mad);
  return send;
}

void open_raw(Scene& s) {
  s.id = s.must(RawCreate{.user_data = 42}).id;
  EXPECT_EQ(s.after(with_gid(RawRegister{s.id}, kGuest)), ">established");
}

TEST_P(Raw, OwnsGidsAsAGuestDoes) {
  Scene s(GetParam());
  open_raw(s);
  s.listen();
  s.add_guest(ipv4(102));
  const auto with = [&](auto body, const Gid& gid) { return s.after(with_gid(body, gid)); };
  EXPECT_EQ(s.must(Query{s.id}).info.kind, MADMUX_KIND_RAW);
  EXPECT_EQ(with(RawRegister{s.id}, kGuest), "");
  EXPECT_EQ(with(RawRegister{s.id}, {}), "E_INVALID");
  EXPECT_EQ(with(RawRegister{s.id}, kHost), "E_IN_USE");
  EXPECT_EQ(with(RawRegister{s.id}, ipv4(102)), "E_IN_USE");
  EXPECT_EQ(with(RawUnregister{s.id}, ipv4(102)), "E_NO_ADDRESS");
  EXPECT_EQ(s.after(raw_send(s.id, {.gid = ipv4(102), .host = kPeer}, Kind::Req)), "E_REFUSED");
  EXPECT_EQ(s.host.drops("gid_not_owned"), 1U);
  EXPECT_EQ(s.after(raw_send(s.id, {.gid = kGuest, .host = kPeer}, Kind::Req)), "REQ");
  s.host.set_port(false, {});
  EXPECT_EQ(s.state_of(s.id), "established");
  s.host.set_port(true, {kHost, kGuest});
  s.news();
  EXPECT_EQ(with(RawUnregister{s.id}, kGuest), "REJ:4");
}

TEST_P(Raw, TakesNoCallOfTheCm) {
  Scene s(GetParam());
  open_raw(s);
  for (const Op op : {Op::Bind, Op::Listen, Op::Resolve, Op::Connect, Op::Accept, Op::Reject, Op::Establish,
                      Op::Disconnect, Op::GetChannel}) {
    EXPECT_EQ(s.after(request(op, s.id)), "E_STATE") << static_cast<int>(op);
  }
  EXPECT_EQ(s.after(export_of(s.id)), "E_STATE");
  EXPECT_EQ(s.after(AddChannel{s.id, 1, 2}), "E_STATE");
  EXPECT_EQ(s.qp_attr(s.id, MADMUX_QPS_INIT).mask, 0U);
  EXPECT_EQ(s.after(RawCreate{.port_num = 2}), "E_NO_DEVICE");
  for (int more = 0; more < 15; ++more) s.must(RawCreate{});
  EXPECT_EQ(s.after(RawCreate{}), "E_LIMIT");
  EXPECT_EQ(s.after(Destroy{s.id}), ">gone");
  EXPECT_EQ(s.after(RawCreate{}), "");
}

// Waiting MADs are not saved, so these restart only where they say.
TEST(RawMads, AreEventsAndTheirConnectionOutlivesARestart) {
  Scene s(false);
  open_raw(s);
  s.peer.host = kGuest;
  s.send(s.peer, s.peer.message(Kind::Req));
  const madmux_event event = s.take_event();
  EXPECT_EQ((Numbers{event.type, event.id, event.user_data}), (Numbers{MADMUX_EVENT_MAD, s.id, 42}));
  EXPECT_EQ(Gid::from_bytes(event.datagram.source.raw), kPeer);
  EXPECT_TRUE(std::ranges::equal(event.datagram.mad, s.peer.message(Kind::Req).bytes));
  s.host.restart();
  s.must(
      raw_send(s.id, {.id = 9, .gid = kGuest, .guid = 0x9e57, .host = kPeer, .host_id = 0x1111}, Kind::Rep));
  s.peer.learn(s.take_mad());
  EXPECT_EQ(s.after(s.peer, Kind::Rtu), "mad");
  s.host.restart();
  EXPECT_EQ(s.after(Destroy{s.id}), "DREQ >gone");
}

TEST(RawMads, AreBoundedAndCountedWhenLost) {
  Scene s(false, HostLimits{.queued_mads = 2});
  open_raw(s);
  s.peer.host = kGuest;
  for (s.peer.id = 1; s.peer.id <= 3; ++s.peer.id) s.send(s.peer, s.peer.message(Kind::SidrReq));
  EXPECT_EQ(s.host.drops("client_queue_full"), 1U);
  s.take_event();
  EXPECT_EQ(s.after(Destroy{s.id}), "SIDR_REP:2 SIDR_REP:2 >gone");
  EXPECT_EQ(s.host.drops("client_gone"), 1U);
}

}  // namespace
}  // namespace madmux::cm_test
