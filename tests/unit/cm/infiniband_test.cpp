// Paths and partitions, on a port with two IPoIB netdevs and a kernel that knows the way to one peer.

#include "src/core/programs/views.hpp"
#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

using kernel::PathAnswer;
using kernel::PathQuery;

CM_SUITE(OnInfiniBand);

constexpr uint32_t kIb0 = 3, kChild = 4, kGroupsQkey = 0xb1b;
constexpr uint16_t kStorage = 0x8002, kOwnLid = 0x10, kPeersLid = 0x20;
constexpr Gid kPortGid{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
constexpr Gid kPeersGid{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}};

madmux_address address_of(const Gid& gid) { return cm::to_socket_address(cm::address_of(gid, 0)); }

// kHost is in the default partition. kSecondAddress is in another, which has the lower half of the subnet.
PortInfo ipoib_port(bool is_held) {
  PortInfo port{
      .device = "rxe0",
      .link_layer = LinkLayer::InfiniBand,
      .open = is_held,
      .by_kernel = !is_held,
      .active = true,
      .node_guid = kHostGuid,
      .lid = kOwnLid,
      .gids = {{kPortGid, 0, RoceVersion::V1},
               {.gid = kHost, .netdev_index = kIb0, .pkey = kDefaultPkey},
               {.gid = kSecondAddress, .netdev_index = kChild, .pkey = kStorage, .qkey = kGroupsQkey}}};
  port.pkeys = {kDefaultPkey, 0x0002, 0x8003, kStorage};
  port.ipoib_routes = {{kIb0, {ipv4(128), 121}}, {kChild, {ipv4(0), 121}}};
  return port;
}

struct Fabric : Scene {
  Fabric(bool restarts, bool is_held) : Scene(restarts) {
    if (!is_held) kernel = &host.use_kernel();
    host.set_port(ipoib_port(is_held));
    host.answer_paths([this](const PathQuery& query) {
      asked.push_back(query);
      PathAnswer answer{outcome};
      std::ranges::copy(kPortGid.bytes, answer.path.sgid.raw);
      std::ranges::copy(kPeersGid.bytes, answer.path.dgid.raw);
      answer.path.pkey = kStorage;
      if (outcome != PathAnswer::Found) return answer;
      std::tie(answer.path.slid, answer.path.dlid, answer.path.mtu) = std::tuple(kOwnLid, kPeersLid, 4);
      return answer;
    });
  }

  static Resolve to_peer(madmux_id which) {
    Resolve resolve = resolve_to(which);
    resolve.wish.routed_source = bind_to(which, kSecondAddress, 0).wish.local;
    return resolve;
  }
  std::string after_request(const Gid& from, const Gid& to, uint16_t pkey, uint16_t pkey_index) {
    const Peer sender{.id = ++last_id, .qpn = last_id, .gid = from, .host = to};
    Mad request = sender.message(Kind::Req);
    request.set(req::local_gid, kPeersGid);
    request.set(req::remote_gid, kPortGid);
    request.set(req::pkey, pkey);
    host.send(kFabric, {{}, {}, {.lid = kPeersLid, .pkey_index = pkey_index}, request});
    if (waiting_events().empty()) return news();
    return "in partition " + std::to_string(qp_attr(take_event().id, MADMUX_QPS_INIT).pkey_index);
  }

  FakeKernel* kernel = nullptr;
  PathAnswer::Outcome outcome = PathAnswer::Found;
  std::vector<PathQuery> asked;
  uint32_t last_id = 0x100;
};

TEST_P(OnInfiniBand, TheKernelGivesThePathBeforeAQpIsMade) {
  for (const bool is_held : {true, false}) {
    Fabric s(GetParam(), is_held);
    s.must(SetOption{s.id = s.create(), MADMUX_OPT_TOS, 32});
    const madmux_path path = s.must(Fabric::to_peer(s.id)).info.path;
    EXPECT_EQ(std::tuple(path.dlid, +path.mtu, path.pkey), std::tuple(kPeersLid, 4, kStorage));
    EXPECT_EQ(s.qp_attr(s.id, MADMUX_QPS_INIT).pkey_index, 3);
    const PathQuery& query = s.asked.at(0);
    EXPECT_EQ(std::tuple(query.local.gid, query.remote.gid, query.remote.port, query.tos),
              std::tuple(kSecondAddress, kPeer, kPort, std::optional<uint8_t>(32)));
    s.must(with_qp(Connect{s.id}));
    if (is_held) {
      const Envelope sent = s.take_mads().at(0).envelope;
      EXPECT_EQ(std::tuple(sent.path.lid, sent.path.pkey_index, sent.destination),
                std::tuple(kPeersLid, 3, kPeersGid));
    } else {  // which must not ask again, and perhaps fail, when the QP is there already
      s.host.from_kernel({1, CmEventType::AddressResolved, s.id});
      EXPECT_EQ(s.kernel->last.at(kernel::Verb::ResolveRoute).path.dlid, kPeersLid);
    }
  }
}

TEST_P(OnInfiniBand, AnIdOutlastsASubnetAdministratorThatDoesNotAnswer) {
  Fabric s(GetParam(), true);
  s.outcome = PathAnswer::NotFound;
  Resolve resolve = Fabric::to_peer(s.id = s.create());
  EXPECT_EQ(s.call(resolve).error, MADMUX_E_NO_ROUTE);
  resolve.wish.address_only = 1;
  EXPECT_EQ(s.must(resolve).info.path.dlid, 0);
  std::tie(resolve.wish.address_only, resolve.wish.again) = std::pair(0, ResolveBody::kAndWait);
  EXPECT_EQ(s.call(resolve).error, MADMUX_E_NO_ROUTE);
  s.outcome = PathAnswer::Found;
  EXPECT_EQ(s.must(resolve).info.path.dlid, kPeersLid);
}

TEST(OnInfiniBandRoute, ARestartWakesTheIdThatWaitsForIt) {
  Fabric s(false, true);
  s.must(Note{.id = s.create(), .token = 7, .timeout_ms = 1000, .netdev = Note::kPath});
  s.host.restart();
  const madmux_event event = s.take_event();
  EXPECT_EQ(std::pair(event.channel_index, event.status), std::pair(7U, 0U));
}

TEST(OnInfiniBandRoute, OneUserHasABoundedNumberOfQuestionsOpen) {
  Resolve resolve;
  resolve.wish.again = ResolveBody::kOrGiveAgain;
  const Instant now{};
  kernel::Paths paths(now);
  paths.start();
  Accounts accounts;
  std::array<cm::Endpoint, 2> ends;
  ends[0].charge = accounts.open(1, kAlice);
  ends[1].charge = accounts.open(2, kBob);
  const auto ask = [&](const cm::Endpoint& end, uint16_t port) {
    cm::Resolution way{.remote = {.port = port}};
    return paths.complete(end, resolve.wish, ipoib_port(true), way);
  };
  for (uint16_t port = 1; port <= 256; ++port) ASSERT_EQ(ask(ends[0], port), MADMUX_E_AGAIN);
  EXPECT_EQ(ask(ends[0], 300), cm::kLater);
  EXPECT_EQ(ask(ends[1], 301), MADMUX_E_AGAIN);
  paths.answered(paths.take_queries().front(), {PathAnswer::NotFound}, now);
  EXPECT_EQ(ask(ends[0], 300), MADMUX_E_AGAIN);
}

TEST(OnInfiniBandRoute, ANoteComesWithThePathThatNoCallWaitsFor) {
  Fabric s(false, true);
  Resolve resolve = Fabric::to_peer(s.id = s.create());
  resolve.wish.address_only = 1;
  const madmux_path path = s.must(resolve).info.path;
  EXPECT_EQ(std::tuple(path.pkey_index, Gid::from_bytes(path.dgid.raw), path.dlid),
            std::tuple(3, kPeersGid, 0));
  EXPECT_EQ(s.asked.back().step, PathQuery::Address);
  Note note{.id = s.id, .token = 7, .timeout_ms = 1000, .netdev = Note::kPath};
  s.must(note);
  EXPECT_TRUE(s.waiting_events().empty());
  s.outcome = PathAnswer::NotFound;
  EXPECT_EQ(s.call(Fabric::to_peer(s.create())).error, MADMUX_E_NO_ROUTE);
  EXPECT_TRUE(s.waiting_events().empty()) << "that failure is another ID's";
  s.outcome = PathAnswer::Found;
  std::tie(resolve.wish.address_only, resolve.wish.again) = std::pair(0, ResolveBody::kOrGiveAgain);
  EXPECT_EQ(s.call(resolve).error, MADMUX_E_AGAIN);
  const madmux_event event = s.take_event();
  EXPECT_EQ(std::pair(event.channel_index, event.status), std::pair(7U, 0U));
}

TEST_P(OnInfiniBand, WithoutTheKernelsCmAPathIsNeededAndItsKeyGivesTheIndex) {
  Fabric s(GetParam(), true);
  s.outcome = PathAnswer::NoKernelCm;
  Resolve resolve = Fabric::to_peer(s.id = s.create());
  EXPECT_EQ(s.call(resolve).error, MADMUX_E_NEED_PATH);
  madmux_path& given = resolve.wish.path;
  std::tie(resolve.wish.has_path, given.dlid, given.mtu, given.pkey) = std::tuple(1, kPeersLid, 3, 0x8009);
  std::ranges::copy(kPortGid.bytes, given.sgid.raw);
  std::ranges::copy(kPeersGid.bytes, given.dgid.raw);
  EXPECT_EQ(s.call(resolve).error, MADMUX_E_NO_ROUTE);
  given.pkey = 0x0003;
  EXPECT_EQ(s.must(resolve).info.path.pkey_index, 2);
}

TEST_P(OnInfiniBand, ARequestReachesAListenerOnlyInItsOwnPartition) {
  Fabric s(GetParam(), true);
  s.must(bind_to(s.listener = s.create(), cm::Address::kAnyIpv4));
  s.must(Listen{s.listener});
  EXPECT_EQ(s.after_request(kPeer, kSecondAddress, kStorage, 1), "in partition 3");
  EXPECT_EQ(s.after_request(ipv4(200), kHost, kDefaultPkey, 0), "in partition 0");
  EXPECT_EQ(s.after_request(kPeer, kSecondAddress, kDefaultPkey, 0), "REJ:8");
  EXPECT_EQ(s.after_request(kPeer, kSecondAddress, kStorage, 0), "REJ:8") << "the packet's key counts";
  EXPECT_EQ(s.after_request(ipv4(200), kSecondAddress, kStorage, 3), "REJ:8") << "no route leads back";
  EXPECT_EQ(s.after_request(kPeer, cm::Address::kLoopbackIpv4, kDefaultPkey, 0), "REJ:8");
}

TEST_P(OnInfiniBand, AnIdThatIsBoundToAnIpoibAddressHasItsPartitionAndItsGroupsQkey) {
  Fabric s(GetParam(), true);
  s.must(bind_to(s.id = s.create(MADMUX_PS_IPOIB), kSecondAddress));
  const madmux_qp_attr attr = s.qp_attr(s.id, MADMUX_QPS_INIT);
  EXPECT_EQ(std::pair(+attr.pkey_index, attr.qkey), std::pair(3, kGroupsQkey));
}

TEST_P(OnInfiniBand, APlainServiceIdNeedsOnlyThePeersGid) {
  constexpr uint64_t kService = 0x1234'5678'9abc;
  for (const bool is_held : {true, false}) {
    Fabric s(GetParam(), is_held);
    Resolve resolve{s.id = s.create(MADMUX_PS_SERVICE)};
    resolve.wish.destination = address_of(kPeersGid);
    resolve.wish.service_id = kService;
    EXPECT_EQ(s.must(resolve).info.path.dlid, kPeersLid);
    const PathQuery& query = s.asked.at(0);
    EXPECT_EQ(std::tuple(query.local.family, query.local.gid, query.remote.gid, query.service_id),
              std::tuple(AF_IB, kPortGid, kPeersGid, kService));
    Connect connect = with_qp(Connect{s.id});
    connect.params.private_data_len = MADMUX_REQ_PRIVATE_DATA + IpHeader::kSize;
    s.must(connect);
    EXPECT_EQ(is_held ? s.take_mad().get(req::service_id)
                      : s.kernel->last.at(kernel::Verb::ResolveAddress).service_id,
              kService);
  }
}

TEST_P(OnInfiniBand, AListenerOnAGidHearsARequestThatBeginsLikeAnIpHeader) {
  Fabric s(GetParam(), true);
  Bind bind{s.listener = s.create(MADMUX_PS_SERVICE), {address_of(kPortGid), {}, 0}};
  bind.wish.service_id = ip_service_id(PortSpace::Tcp, kPort);
  s.must(bind);
  s.must(Listen{s.listener});
  EXPECT_EQ(s.after_request(kPeer, kSecondAddress, kStorage, 1), "in partition 3");
}

TEST_P(OnInfiniBand, TheKernelsCmListensOnAPlainServiceIdOnlyIfItLooksLikeAPort) {
  Fabric s(GetParam(), false);
  Bind bind{s.create(MADMUX_PS_SERVICE), {address_of(kPortGid), {}, 0x1234}};
  EXPECT_EQ(s.call(bind).error, MADMUX_E_NO_DEVICE);
  bind.wish.service_id = ip_service_id(PortSpace::Ib, kPort);
  s.must(bind);
  s.must(Listen{bind.id});
  const kernel::Command& asked = s.kernel->last.at(kernel::Verb::Listen);
  EXPECT_EQ(std::tuple(asked.local.family, asked.local.gid, asked.service_id),
            std::tuple(AF_IB, kPortGid, bind.wish.service_id));
}

TEST_P(OnInfiniBand, AnAddressOfAfIbWithNoPortGetsAFreeOne) {
  for (const bool is_held : {false, true}) {
    Fabric s(GetParam(), is_held);
    std::set<uint64_t> picked;
    for (int i = 0; i < 5; ++i) {
      const Bind bind{s.create(MADMUX_PS_SERVICE),
                      {address_of(kPortGid), {}, ip_service_id(PortSpace::Udp, 0), {1, kStorage}}};
      picked.insert(s.must(bind).info.service_id);
    }
    EXPECT_EQ(picked.size(), 5U);
    EXPECT_GE(*picked.begin(), ip_service_id(PortSpace::Udp, 32768));
    EXPECT_LE(*picked.rbegin(), ip_service_id(PortSpace::Udp, 60999));
    EXPECT_EQ(s.call(Bind{s.create(MADMUX_PS_SERVICE), {address_of(kPortGid), {}, *picked.begin()}}).error,
              MADMUX_E_IN_USE);
  }
}

TEST_P(OnInfiniBand, TheKernelsCmSharesNoPortBetweenAGidAndAnIpAddress) {
  for (const bool gid_comes_first : {false, true}) {
    Fabric s(GetParam(), false);
    std::array binds{
        bind_to(s.create(), kHost),
        Bind{s.create(MADMUX_PS_SERVICE), {address_of(kPortGid), {}, ip_service_id(PortSpace::Tcp, kPort)}}};
    if (gid_comes_first) std::ranges::reverse(binds);
    s.must(binds[0]);
    EXPECT_EQ(s.call(binds[1]).error, MADMUX_E_IN_USE);
    s.must(Destroy{binds[0].id});
    s.must(binds[1]);
  }
}

TEST(OnInfiniBandPort, AGidListensAgainOnlyOnceItHasThePortForEveryAddress) {
  Fabric s(false, false);
  s.must(Bind{s.id = s.create(MADMUX_PS_SERVICE),
              {address_of(kPortGid), {}, ip_service_id(PortSpace::Tcp, kPort)}});
  s.must(Listen{s.id});
  EXPECT_EQ(s.host.take_kernel_commands(), "bind bind bind listen");
  s.kernel->remains.has_ids = false;
  s.kernel->ids.clear();
  s.kernel->errors[kernel::Verb::Bind] = EADDRINUSE;
  s.host.restart();
  EXPECT_EQ(s.host.take_kernel_commands(), "bind bind bind destroy");
  s.pass(2s);
  EXPECT_EQ(s.host.take_kernel_commands(), "bind listen");
}

// Both were bound while the device was held. Now the GID waits until the IP address has gone.
struct MixedPort : Fabric {
  explicit MixedPort(int failing_creates) : Fabric(false, true) {
    must(bind_to(on_ip = create(), kHost));
    must(Bind{id = create(MADMUX_PS_SERVICE),
              {address_of(kPortGid), {}, ip_service_id(PortSpace::Tcp, kPort)}});
    kernel = &host.use_kernel();
    kernel->failing_creates = failing_creates;
    host.set_port(ipoib_port(false));
    host.restart();
  }

  madmux_id on_ip = 0;
};

TEST(OnInfiniBandPort, AKernelWithNoIdsLeftIsAskedOnceASecond) {
  MixedPort s(100);
  const int before = s.kernel->failing_creates;
  s.pass(1500ms);
  EXPECT_EQ(s.kernel->failing_creates, before - 1);
}

TEST(OnInfiniBandPort, AGidThatListensAsSoonAsItsPortIsFreeStaysAListener) {
  MixedPort s(0);
  s.must(Destroy{s.on_ip});
  s.must(Listen{s.id});
  s.pass(2s);
  s.host.take_kernel_commands();
  s.host.from_kernel({1, CmEventType::DeviceRemoval, s.kernel->last.at(kernel::Verb::Listen).key});
  s.pass(2s);
  EXPECT_EQ(s.host.take_kernel_commands(), "destroy bind listen");
}

struct Member : Fabric {
  explicit Member(bool restarts) : Fabric(restarts, true) {
    host.answer_joins([this] { return answer; });
    must(bind_to(id = create(MADMUX_PS_UDP), kHost));
  }
  Join join(uint32_t token = 0) const { return {id, {bind_to(id, ipv4(224), 0).wish.local, token, 0, 0}}; }

  int answer = -0xc001;
};

TEST_P(OnInfiniBand, AJoinWaitsForTheSubnetAdministratorAndCanBeTriedAgain) {
  Member s(GetParam());
  s.answer = ETIMEDOUT;
  EXPECT_EQ(s.call(s.join()).error, MADMUX_E_NO_ROUTE);
  s.answer = ENOENT;
  EXPECT_EQ(s.call(s.join()).error, MADMUX_E_NEED_PATH);
  s.answer = -0xc001;
  EXPECT_EQ(s.call(s.join()).error, 0);
  EXPECT_EQ(s.news(), ">bound");
}

TEST_P(OnInfiniBand, AGroupThatIsLostIsNewsOnlyIfItDoesNotComeBackTheSame) {
  for (const int later : {-0xc002, EINVAL}) {
    Member s(GetParam());
    s.must(s.join());
    s.host.lose_groups();
    EXPECT_TRUE(s.waiting_events().empty());
    s.answer = later;
    s.host.lose_groups();
    int seconds = 0;
    for (; s.waiting_events().empty() && seconds < 100; ++seconds) {
      s.host.stall(1s);
      s.host.lose_groups();
    }
    EXPECT_EQ(seconds, later > 0 ? 30 : 0);
    const madmux_event event = s.take_event();
    EXPECT_EQ(std::tuple(+event.type, +event.is_final, event.status),
              std::tuple(MADMUX_EVENT_UNREACHABLE, 1, ENETRESET));
  }
}

TEST_P(OnInfiniBand, LibrdmacmHearsOfAJoinOnceAndOfAGroupThatHasMovedDuringARestart) {
  Member s(GetParam());
  s.must(s.join(7));
  const madmux_event joined = s.take_event();
  EXPECT_EQ(std::pair(joined.channel_index, value_of<madmux_group>(joined.info).ah_attr.dlid),
            std::pair(7U, uint16_t{0xc001}));
  s.host.restart();
  s.must(Query{s.id});
  EXPECT_TRUE(s.waiting_events().empty());
  s.answer = -0xc002;
  s.host.restart();
  s.must(Query{s.id});
  EXPECT_EQ(s.take_event().status, uint32_t{ENETRESET});
}

TEST(OnInfiniBandGroups, AnswersThatAreNotReadFillNoQueue) {
  Member s(false);
  s.answer = EINVAL;
  uint32_t joins = 0;
  while (joins < 1000 && s.call(s.join(joins + 1)).error == 0) ++joins;
  EXPECT_EQ(joins, HostLimits{}.queued_mads);
  EXPECT_EQ(s.host.refusals("client_queue_full"), 1U);
}

TEST(OnInfiniBandGroups, OneUserLeavesRoomForOthersAndGetsItsOwnBackAtAnExport) {
  Member s(false);
  s.host.answer_joins({});
  uint32_t joined = 0;
  while (joined < 10'000 && s.call(s.join(joined + 1)).error == 0) ++joined;
  EXPECT_EQ(joined, 8192U / 8 * 7);
  EXPECT_EQ(s.host.refusals("connection_limit"), 1U);
  s.hand_over(s.open());
  s.must(s.join(joined + 1));
}

TEST(OnInfiniBandBond, AFailoverToAnotherPortIsReported) {
  Fabric s(false, true);
  PortInfo port = ipoib_port(true);
  port.gids.back().bond_mac = 1;
  s.host.set_port(port);
  s.must(SetOption{s.id = s.create(), MADMUX_OPT_KEEP_ADDRESS, 1});
  s.must(bind_to(s.id, kSecondAddress));
  port.gids.back().bond_mac = 2;
  s.host.set_port(port, "ib1");
  port.gids.pop_back();
  s.host.set_port(port);
  EXPECT_EQ(s.take_event().type, MADMUX_EVENT_ADDRESS_CHANGED);
}

}  // namespace
}  // namespace madmux::cm_test
