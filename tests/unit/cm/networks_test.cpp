// Netdevs, traffic classes and RoCE versions, on a port with an adapter's GID table.

#include <set>

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

using enum RoceVersion;

constexpr uint32_t kBond = 7, kVlan = 9;
constexpr Gid kLinkLocal{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
constexpr Gid kPeerLinkLocal{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}};
constexpr Gid kOnVlan = kSecondAddress, kInContainer = ipv4(50);

// Each address as v1 and then v2: 0 and 2 on the bond, and 4, 6 and the guest's 8 on the VLAN.
PortInfo adapter() {
  PortInfo port{.device = "rxe0", .open = true, .active = true, .node_guid = kHostGuid};
  for (const auto& [gid, netdev] : {std::pair(kLinkLocal, kBond),
                                    {kHost, kBond},
                                    {kLinkLocal, kVlan},
                                    {kOnVlan, kVlan},
                                    {kGuest, kVlan},
                                    {kInContainer, 0}}) {
    for (const RoceVersion roce : {V1, V2}) {
      GidEntry entry{gid, static_cast<uint8_t>(port.gids.size()), roce, "netdev", 9000, netdev, netdev == 0};
      if (netdev == kVlan) entry.service_levels = {1, 3, 6, 4};
      if (netdev == kBond) entry.bond_mac = 1;
      port.gids.push_back(entry);
    }
  }
  return port;
}

madmux_address scoped(const Gid& gid, uint32_t scope, uint16_t port = kPort, uint32_t flow_label = 0) {
  madmux_address address{.in6 = {AF_INET6, htons(port), htonl(flow_label), {}, scope}};
  std::ranges::copy(gid.bytes, address.in6.sin6_addr.s6_addr);
  return address;
}

// What the program's routing table says.
struct Via {
  uint32_t netdev = 0;
  uint8_t hop_limit = 0, from_source = 0, has_gateway = 0;
};

struct Network : Scene {
  explicit Network(bool restarts, const PortInfo& port = adapter(), HostLimits limits = {})
      : Scene(restarts, limits) {
    host.set_port(port);
  }

  static Resolve routed(madmux_id which, const Gid& source, Via route, const Gid& to = kPeer) {
    Resolve resolve{which};
    resolve.wish.destination = scoped(to, to.is_link_local() ? route.netdev : 0);
    resolve.wish.routed_source = scoped(source, 0, 0);
    resolve.wish.route = {route.netdev, route.hop_limit, 1, route.from_source, route.has_gateway};
    return resolve;
  }
  madmux_info resolve(const Gid& source, Via route, const Gid& to = kPeer) {
    return must(routed(id = create(), source, route, to)).info;
  }
  madmux_info query(madmux_id which) { return must(Query{which}).info; }
  int bind_scoped(madmux_id which, const madmux_address& local) {
    Bind bind{which};
    bind.wish.local = local;
    return call(bind).error;
  }
  void arrive(const Peer& from, const Mad& mad, const Path& path) {
    host.send(from.sender, {from.gid, from.host, path, mad});
  }
  Path path_of_next_mad() { return take_mads().at(0).envelope.path; }
};

auto class_of(const Path& path) {
  return std::tuple(+path.traffic_class, +path.service_level, path.flow_label);
}

CM_SUITE(Networks);

TEST_P(Networks, ALinkLocalConnectStaysOnItsVlan) {
  Network s(GetParam());
  EXPECT_EQ(s.resolve(kLinkLocal, {kBond}, kPeerLinkLocal).gid_index, 1);
  EXPECT_EQ(s.resolve(kLinkLocal, {kVlan}, kPeerLinkLocal).gid_index, 5);
  s.must(with_qp(Connect{s.id}));
  const Path path = s.path_of_next_mad();
  EXPECT_EQ(std::pair(path.netdev, path.roce), std::pair(kVlan, V2));
  EXPECT_EQ(s.call(s.routed(s.create(), kLinkLocal, {99}, kPeerLinkLocal)).error, MADMUX_E_NO_DEVICE);
  EXPECT_EQ(s.call(s.routed(s.create(), kOnVlan, {99})).error, MADMUX_E_NO_DEVICE)
      << "the route leaves by another netdev";
}

TEST_P(Networks, ARequestHasTheEntryAtWhichItArrived) {
  Network s(GetParam());
  const madmux_id on_bond = s.create(), on_vlan = s.create();
  ASSERT_EQ(s.bind_scoped(on_bond, scoped(kLinkLocal, kBond)), 0);
  ASSERT_EQ(s.bind_scoped(on_vlan, scoped(kLinkLocal, kVlan)), 0);
  EXPECT_EQ(s.bind_scoped(s.create(), scoped(kLinkLocal, kVlan)), MADMUX_E_IN_USE);
  EXPECT_EQ(s.bind_scoped(s.create(), scoped(kLinkLocal, 99)), MADMUX_E_NO_ADDRESS);
  s.must(Listen{on_vlan});
  Peer peer{.gid = kPeerLinkLocal, .host = kLinkLocal};
  s.arrive(peer, peer.message(Kind::Req), {.roce = V1, .netdev = kBond});
  EXPECT_EQ(s.news(), "REJ:8");
  s.arrive(peer, peer.message(Kind::Req), {.roce = V1, .hop_limit = 47, .netdev = kVlan});
  const madmux_event event = s.take_event();
  EXPECT_EQ(event.listener, on_vlan);
  const madmux_ah_attr way = s.qp_attr(event.id, MADMUX_QPS_RTR).ah_attr;
  EXPECT_EQ(std::pair(+way.sgid_index, +way.hop_limit), std::pair(4, 47));
  s.must(with_qp(Accept{event.id}));
  const Path path = s.path_of_next_mad();
  EXPECT_EQ(std::pair(path.netdev, path.roce), std::pair(kVlan, V1));
}

TEST_P(Networks, ABoundIdNeedsTheRouteFromItsSource) {
  Network s(GetParam());
  s.must(bind_to(s.id = s.create(), kOnVlan, 0));
  EXPECT_EQ(s.call(s.routed(s.id, kHost, {kBond})).error, MADMUX_E_NO_ROUTE);
  EXPECT_EQ(s.call(s.routed(s.id, kOnVlan, {kVlan})).error, MADMUX_E_NO_ROUTE);
  const madmux_info info =
      s.must(s.routed(s.id, kOnVlan, {.netdev = kVlan, .hop_limit = 33, .from_source = 1})).info;
  EXPECT_EQ(std::pair(+info.gid_index, +info.path.hop_limit), std::pair(7, 33));

  s.must(bind_to(s.id = s.create(), kOnVlan, 0));
  EXPECT_EQ(s.call(resolve_to(s.id)).error, 0) << "a caller that has not looked gets the defaults";
}

TEST_P(Networks, TheTosGivesTheClassAndSlOfThePathAndItsMads) {
  PortInfo port = adapter();
  port.default_tos = 106;
  Network s(GetParam(), port);
  const madmux_info info = s.resolve(kOnVlan, {kVlan});
  const uint32_t label = ntohs(info.local.in6.sin6_port) * 31U + kPort;
  EXPECT_EQ(std::tuple(info.path.traffic_class, info.path.sl, info.path.flow_label),
            std::tuple(106, 3, label & 0xfffff));
  s.must(SetOption{s.id, MADMUX_OPT_TOS, 16});
  s.must(with_qp(Connect{s.id}));
  EXPECT_EQ(class_of(s.path_of_next_mad()), std::tuple(16, 6, label & 0xfffff));
  s.must(Destroy{s.id});
  EXPECT_EQ(class_of(s.path_of_next_mad()), std::tuple(16, 6, label & 0xfffff))
      << "the daemon's own farewell";

  s.must(SetOption{s.id = s.create(), MADMUX_OPT_TOS, 0});
  ASSERT_EQ(s.bind_scoped(s.id, scoped(kLinkLocal, kVlan, 0, 0xabcde)), 0);
  const madmux_path path =
      s.must(s.routed(s.id, kLinkLocal, {.netdev = kVlan, .from_source = 1}, kPeerLinkLocal)).info.path;
  EXPECT_EQ(std::tuple(path.traffic_class, path.sl, path.flow_label), std::tuple(0, 1, 0xabcdeU));
}

Mad req_in_class(const Peer& peer) {
  Mad mad = peer.message(Kind::Req);
  mad.set(req::traffic_class, 104);
  mad.set(req::service_level, 3);
  mad.set(req::flow_label, 77);
  return mad;
}

TEST_P(Networks, AnAcceptedIdHasTheRequestsClassAndTimeout) {
  Network s(GetParam());
  const madmux_id listener = s.listen();
  s.must(SetOption{listener, MADMUX_OPT_TOS, 32});
  s.must(SetOption{listener, MADMUX_OPT_ACK_TIMEOUT, 8});
  s.send(s.peer, req_in_class(s.peer));
  const madmux_id id = s.take_event().id;
  EXPECT_EQ(s.qp_attr(id, MADMUX_QPS_RTS).timeout, 19);
  EXPECT_EQ(s.qp_attr(id, MADMUX_QPS_RTR).ah_attr.traffic_class, 104);
  s.must(with_qp(Accept{id}));
  EXPECT_EQ(class_of(s.path_of_next_mad()), std::tuple(104, 3, 77U));
}

TEST_P(Networks, AGuestsMadsTravelInTheirConnectionsClass) {
  PortInfo port = adapter();
  port.default_tos = 16;
  Network s(GetParam(), port);
  Peer guest{.gid = kGuest, .guid = 0x6e57, .sender = s.add_guest(kGuest), .host = kPeer};
  s.send(guest, req_in_class(guest));
  EXPECT_EQ(class_of(s.path_of_next_mad()), std::tuple(104, 3, 77U));
  s.send(guest, guest.message(Kind::SidrReq));
  EXPECT_EQ(class_of(s.path_of_next_mad()), std::tuple(16, 6, 0U));

  const Peer caller{.id = 0x2222, .host = kGuest};
  s.send(caller, req_in_class(caller));
  guest.learn(s.take_mad());
  guest.id = 0x3333;
  s.send(guest, guest.message(Kind::Rep));
  EXPECT_EQ(class_of(s.path_of_next_mad()), std::tuple(104, 3, 77U));
}

TEST_P(Networks, AProgramAndAGuestAgreeOnTheVersionThatQemuUses) {
  for (const RoceVersion first : {V1, V2}) {
    PortInfo port = adapter();
    if (first == V2) std::swap(port.gids[8].roce, port.gids[9].roce);
    Network s(GetParam(), port);
    const Peer guest{.gid = kGuest, .guid = 0x6e57, .sender = s.add_guest(kGuest), .host = kOnVlan};
    const int index = first == V1 ? 6 : 7;
    EXPECT_EQ(s.resolve(kGuest, {}, kGuest).gid_index, index);
    s.must(bind_to(s.listener = s.create(), kOnVlan));
    s.must(Listen{s.listener});
    s.arrive(guest, guest.message(Kind::Req), {});  // QEMU's frame has no version
    EXPECT_EQ(s.qp_attr(s.take_event().id, MADMUX_QPS_RTR).ah_attr.sgid_index, index);
  }
}

TEST_P(Networks, OtherPeersGetThePortsVersionUnlessThereIsAGateway) {
  PortInfo port = adapter();
  Network s(GetParam(), port);
  EXPECT_EQ(s.resolve(kHost, {kBond}).gid_index, 3);
  port.default_roce = V1;
  s.host.set_port(port);
  EXPECT_EQ(s.resolve(kHost, {kBond}).gid_index, 2);
  EXPECT_EQ(s.resolve(kHost, {.netdev = kBond, .has_gateway = 1}).gid_index, 3);
}

TEST_P(Networks, AnIpHeaderMustNameTheGidsInBothVersions) {
  Network s(GetParam());
  s.listen();
  for (const RoceVersion roce : {V1, V2}) {
    Mad mad = s.peer.message(Kind::Req);
    write_ip_header(mad, {ipv4(77), kHost, 4000});
    s.arrive(s.peer, mad, {.roce = roce});
    EXPECT_EQ(s.news(), "REJ:8");
  }
}

TEST_P(Networks, AContainersAddressIsRefusedByName) {
  Network s(GetParam());
  EXPECT_EQ(s.call(bind_to(s.create(), kInContainer)).error, MADMUX_E_NAMESPACE);
  EXPECT_EQ(s.call(s.routed(s.create(), kInContainer, {2})).error, MADMUX_E_NAMESPACE);
  s.must(Listen{s.listener = s.create()});
  const Peer caller{.host = kInContainer, .port = ntohs(s.query(s.listener).local.in.sin_port)};
  EXPECT_EQ(s.after(caller, Kind::Req), "REJ:8");
  EXPECT_EQ(s.host.refusals("foreign_address"), 3U);
}

PortInfo without(PortInfo port, const Gid& gid, uint32_t netdev) {
  std::erase_if(port.gids,
                [&](const GidEntry& entry) { return entry.gid == gid && entry.netdev_index == netdev; });
  return port;
}

TEST_P(Networks, IdsOutlastShortAbsencesOfTheirAddress) {
  for (const Stage stage : {Stage::Listening, Stage::Requested, Stage::Established}) {
    Network s(GetParam());
    s.reach(stage);
    for (int round = 0; round < 2; ++round) {
      s.host.set_port(without(adapter(), kHost, kBond));
      if (stage == Stage::Requested) {
        EXPECT_EQ(s.qp_attr(s.id, MADMUX_QPS_RTR).mask, 0U);
      }
      s.pass(stage == Stage::Requested ? 1s : 29s);
      s.host.set_port(adapter());
    }
    if (stage != Stage::Requested) s.pass(1h);
    EXPECT_EQ(s.news(), "");
  }
}

TEST_P(Networks, ALongAbsenceEndsIdsOfThatNetdevThatDoNotKeepTheirAddress) {
  Network s(GetParam());
  const madmux_id keeps = s.create(), on_bond = s.create();
  s.id = s.create();
  s.must(SetOption{keeps, MADMUX_OPT_KEEP_ADDRESS, 1});
  ASSERT_EQ(s.bind_scoped(s.id, scoped(kLinkLocal, kVlan, 0)) |
                s.bind_scoped(keeps, scoped(kLinkLocal, kVlan, 0)) |
                s.bind_scoped(on_bond, scoped(kLinkLocal, kBond, 0)),
            0);
  s.host.set_port(without(adapter(), kLinkLocal, kVlan));
  s.pass(31s);
  EXPECT_EQ(s.news(), "address_gone! >closed");
  s.pass(1h);
  EXPECT_EQ(s.state_of(keeps) + " " + s.state_of(on_bond), "bound bound");
}

// A restart forgets the MACs, so this has none.
TEST(Failover, IsReportedOnceToThoseOnTheBondThatAsk) {
  Network s(false);
  const madmux_id on_vlan = s.create();
  s.id = s.create();
  for (const madmux_id id : {s.id, on_vlan}) s.must(SetOption{id, MADMUX_OPT_KEEP_ADDRESS, 1});
  s.must(bind_to(s.id, kHost));
  s.must(bind_to(on_vlan, kOnVlan));
  s.must(bind_to(s.create(), kHost, 0));
  PortInfo port = adapter();
  for (const uint64_t mac : {2, 3}) {
    s.host.set_port(without(port, kHost, kBond));
    for (GidEntry& entry : port.gids) entry.bond_mac = entry.bond_mac != 0 ? mac : 0;
    s.host.set_port(port);
  }
  EXPECT_EQ(s.news(), "address_changed >bound");
}

TEST_P(Networks, ASourcePortIsHeldUntilItsIdHasGone) {
  Network s(GetParam());
  const uint16_t port = ntohs(s.resolve(kHost, {kBond}).local.in.sin_port);
  EXPECT_EQ(s.call(bind_to(s.create(), kHost, port)).error, MADMUX_E_IN_USE);
  EXPECT_EQ(s.bind_scoped(s.create(), scoped({}, 0, port)), MADMUX_E_IN_USE);
  EXPECT_EQ(s.call(bind_to(s.create(), kOnVlan, port)).error, 0);
  s.must(Destroy{s.id});
  EXPECT_EQ(s.call(bind_to(s.create(), kHost, port)).error, 0);
}

TEST(SourcePorts, AreSharedOnlyOnceAllAreTakenAndNeverWithABind) {
  constexpr size_t kFree = 28'232 - 1;
  constexpr uint16_t kBound = 40'000;
  Network s(false, adapter(), {.ids_per_context = 30'000, .ids = 30'000});
  s.must(bind_to(s.create(), kOnVlan, kBound));
  std::set<uint16_t> ports;
  for (size_t count = 1; count <= kFree + 100; ++count) {
    const madmux_id id = s.must(Create{.port_space = MADMUX_PS_TCP}).id;
    ports.insert(ntohs(s.must(resolve_to(id)).info.local.in.sin_port));
    ASSERT_EQ(ports.size(), std::min(count, kFree));
  }
  EXPECT_FALSE(ports.contains(kBound));
}

TEST_P(Networks, TheKernelsDefaultClassCountsUnlessTheIdHasATos) {
  Network s(GetParam());
  s.host.answer_paths([](const kernel::PathQuery& query) {
    EXPECT_EQ(query.remote, query.local) << "nothing is sent";
    kernel::PathAnswer answer{kernel::PathAnswer::Found};
    answer.path.traffic_class = query.tos.value_or(106);
    answer.path.sl = answer.path.traffic_class == 106 ? 3 : 1;
    return answer;
  });
  const madmux_path path = s.resolve(kOnVlan, {kVlan}).path;
  EXPECT_EQ(std::pair(+path.traffic_class, +path.sl), std::pair(106, 3));
  s.must(SetOption{s.id = s.create(), MADMUX_OPT_TOS, 0});
  EXPECT_EQ(s.must(Network::routed(s.id, kOnVlan, {kVlan})).info.path.traffic_class, 0);
}

TEST_P(Networks, TheKernelsSlCountsOverTheNetdevsMap) {
  Network s(GetParam());
  s.host.answer_paths([](const kernel::PathQuery& query) {
    kernel::PathAnswer answer{kernel::PathAnswer::Found};
    answer.path.sl = query.tos == 104 ? 7 : 5;
    return answer;
  });
  EXPECT_EQ(s.resolve(kOnVlan, {kVlan}).path.sl, 5);
  s.must(SetOption{s.id, MADMUX_OPT_TOS, 104});
  const madmux_path path = s.must(Query{s.id}).info.path;
  EXPECT_EQ(std::pair(+path.traffic_class, +path.sl), std::pair(104, 7));
  s.must(SetOption{s.id = s.create(), MADMUX_OPT_TOS, 104});
  EXPECT_EQ(s.must(Network::routed(s.id, kOnVlan, {kVlan})).info.path.sl, 7);
}

TEST_P(Networks, TheConfiguredClassGetsTheKernelsSl) {
  PortInfo port = adapter();
  port.default_tos = 104;
  Network s(GetParam(), port);
  s.host.answer_paths([](const kernel::PathQuery& query) {
    kernel::PathAnswer answer{kernel::PathAnswer::Found};
    answer.path.sl = query.tos == 104 ? 7 : 5;
    return answer;
  });
  const madmux_path path = s.resolve(kOnVlan, {kVlan}).path;
  EXPECT_EQ(std::pair(+path.traffic_class, +path.sl), std::pair(104, 7));
}

TEST_P(Networks, AProgramThatStartsAfterAChangeOfTheDefaultClassGetsTheNewOne) {
  Network s(GetParam());
  kernel::PathAnswer answer{kernel::PathAnswer::Found};
  s.host.answer_paths([&answer](const kernel::PathQuery&) { return answer; });
  for (const uint8_t tos : {104, 0, 106}) {
    answer.path.traffic_class = tos;
    s.program = &s.open();
    EXPECT_EQ(s.resolve(kOnVlan, {kVlan}).path.traffic_class, tos);
  }
}

TEST_P(Networks, ANewDefaultClassCountsAsSoonAsThePortShowsIt) {
  PortInfo port = adapter();
  Network s(GetParam(), port);
  s.host.answer_paths([&port](const kernel::PathQuery&) {
    kernel::PathAnswer answer{kernel::PathAnswer::Found};
    answer.path.traffic_class = port.default_tos;
    return answer;
  });
  for (const uint8_t tos : {104, 0, 106}) {
    port.default_tos = tos;
    s.host.set_port(port);
    EXPECT_EQ(s.resolve(kOnVlan, {kVlan}).path.traffic_class, tos);
  }
}

TEST_P(Networks, InfiniBandHasAGrhFromOneHopAndPathBitsFromItsLid) {
  PortInfo port{.device = "rxe0",
                .link_layer = LinkLayer::InfiniBand,
                .open = true,
                .node_guid = kHostGuid,
                .lid = 0x10,
                .lmc = 2,
                .gids = {{kLinkLocal, 0, V1}}};
  Network s(GetParam(), port);
  for (const uint8_t hops : {0, 1}) {
    Resolve resolve = resolve_to(s.id = s.create());
    madmux_path& given = resolve.wish.path;
    std::tie(given.slid, given.dlid, given.mtu, given.hop_limit) = std::tuple(0x13, 0x20, 3, hops);
    std::ranges::copy(kLinkLocal.bytes, given.sgid.raw);
    std::ranges::copy(kPeerLinkLocal.bytes, given.dgid.raw);
    resolve.wish.has_path = 1;
    s.must(resolve);
    s.must(with_qp(Connect{s.id}, kQpn + hops));
    const Envelope sent = s.take_mads().at(0).envelope;
    EXPECT_EQ(std::tuple(sent.path.global, +sent.path.path_bits, sent.mad.get(req::subnet_local)),
              std::tuple(hops == 1, 3, 1U));
    Peer peer{.qpn = 0x77U + hops, .gid = kPeerLinkLocal, .host = kLinkLocal};
    peer.learn(sent.mad);
    s.arrive(peer, peer.message(Kind::Rep), {.lid = 0x20});
    const madmux_ah_attr way = s.qp_attr(s.id, MADMUX_QPS_RTR).ah_attr;
    EXPECT_EQ(std::pair(+way.is_global, +way.src_path_bits), std::pair(+hops, 3));
  }
}

TEST_P(Networks, AnXrcTargetIsDisconnectedByTheQpInItsEeContext) {
  Network s(GetParam());
  s.id = s.must(Create{.port_space = MADMUX_PS_TCP, .qp_type = MADMUX_QP_XRC_SEND}).id;
  s.must(resolve_to(s.id));
  s.must(with_qp(Connect{s.id}));
  s.peer.learn(s.take_mad());
  Mad reply = s.peer.message(Kind::Rep);
  reply.set(rep::qpn, 0);
  reply.set(Field{40, 24}, 0x123456);
  s.send(s.peer, reply);
  s.must(Establish{s.id});
  s.take_mads();
  s.must(Destroy{s.id});
  EXPECT_EQ(s.take_mad().get(dreq::remote_qpn), 0x123456U);
}

TEST_P(Networks, ASidrRepHasItsVendorIdWhereLinuxPutsIt) {
  Network s(GetParam());
  s.reach(Stage::SidrRequested);
  Accept accept = with_qp(Accept{s.id});
  accept.params.ece_vendor_id = 0x0102c9;
  s.must(accept);
  const Mad mad = s.take_mad();
  EXPECT_EQ(std::tuple(mad.bytes[30], mad.bytes[31], mad.bytes[35]), std::tuple(0x01, 0x02, 0xc9));
}

}  // namespace
}  // namespace madmux::cm_test
