// Programs on a port that the kernel's CM serves.

#include <numeric>

#include "tests/unit/cm/kernel_scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(Kernel);

TEST_P(Kernel, ConnectsAndDisconnects) {
  KernelScene s(GetParam());
  EXPECT_EQ(s.after(resolve_to(s.id = s.create())), ">resolved");
  EXPECT_EQ(s.after(with_qp(Connect{s.id})), "resolve >connecting");
  EXPECT_EQ(s.kernel.last.at(Verb::ResolveAddress).remote.gid, kPeer);
  EXPECT_EQ(s.hears(CmEventType::AddressResolved), "route");
  EXPECT_EQ(s.hears(CmEventType::RouteResolved), "connect");
  EXPECT_EQ(s.kernel.last.at(Verb::Connect).params.qp_num, kQpn);
  EXPECT_EQ(s.kernel.last.at(Verb::Connect).device_index, 7U);
  EXPECT_EQ(s.hears(CmEventType::Response), "response >responded");
  EXPECT_EQ(s.qp_attr(s.id, MADMUX_QPS_RTR).dest_qp_num, 0x77U);
  EXPECT_EQ(s.after(Establish{s.id}), "confirm established >established");
  EXPECT_EQ(s.after(Disconnect{s.id}), "disconnect >disconnecting");
  EXPECT_EQ(s.hears(CmEventType::Disconnected), "destroy disconnected! >closed");
}

TEST_P(Kernel, AcceptsAndHearsTheEnd) {
  KernelScene s(GetParam());
  s.listen();
  EXPECT_EQ(s.news(), "bind listen");
  s.take_request();
  EXPECT_EQ(s.after(with_qp(Accept{s.id})), "accept >accepted");
  EXPECT_EQ(s.hears(CmEventType::Established), "established >established");
  EXPECT_EQ(s.hears(CmEventType::Disconnected), "destroy disconnected! >closed");
}

TEST_P(Kernel, TellsWhyAConnectFailed) {
  struct Row {
    bool is_iwarp;
    CmEventType type;
    int status;
    std::string_view outcome;
  };
  for (const auto& [is_iwarp, type, status, outcome] :
       std::vector<Row>{{false, CmEventType::Rejected, 8, "destroy rejected:8! >closed"},
                        {false, CmEventType::Unreachable, -ETIMEDOUT, "destroy unreachable:110! >closed"},
                        {false, CmEventType::DeviceRemoval, 0, "destroy device_gone! >closed"},
                        {true, CmEventType::Rejected, -ECONNREFUSED, "destroy rejected:8! >closed"},
                        {true, CmEventType::Rejected, -ECONNRESET, "destroy rejected:28! >closed"}}) {
    KernelScene s(GetParam(), is_iwarp);
    s.connect();
    EXPECT_EQ(s.hears(type, status), outcome);
  }
}

TEST_P(Kernel, ANeighbourUpdateEndsNoConnection) {
  KernelScene s(GetParam());
  s.establish();
  EXPECT_EQ(s.hears(CmEventType::Unreachable, -ETIMEDOUT), "");
  EXPECT_EQ(s.after(Disconnect{s.id}), "disconnect >disconnecting");
  EXPECT_EQ(s.hears(CmEventType::Unreachable, -ETIMEDOUT), "");
  EXPECT_EQ(s.hears(CmEventType::Disconnected), "destroy disconnected! >closed");
}

TEST_P(Kernel, LibrdmacmHearsOfANeighbourUpdateOnceAndOfAWithdrawnRequestByItsAccept) {
  KernelScene s(GetParam());
  s.event_channel = s.open_event_channel();
  s.establish();
  s.host.from_kernel(s.event(CmEventType::Unreachable, -ETIMEDOUT));
  EXPECT_EQ(s.hears(CmEventType::Unreachable, -ETIMEDOUT), "unreachable:110");
  s.listen();
  s.take_request();
  s.kernel.withdrawn = s.kernel.ids;
  EXPECT_EQ(s.after(with_qp(Accept{s.id})), "E_STATE");
}

TEST_P(Kernel, TheCmOptionsBoundHowLongAConnectTakes) {
  KernelScene s(GetParam());
  s.connect();  // with three tries of 4.3 s
  s.pass(12s);
  EXPECT_EQ(s.news(), "");
  s.pass(1s);
  EXPECT_EQ(s.news(), "destroy unreachable:110! >closed");
}

TEST_P(Kernel, AListenersTosAndPortAreThoseOfItsRequests) {
  KernelScene s(GetParam(), true);
  const madmux_id listener = s.create();
  s.must(SetOption{listener, MADMUX_OPT_TOS, 96});
  s.must(bind_to(listener, kHost));
  s.must(Listen{listener});
  EXPECT_EQ(s.kernel.last.at(Verb::Listen).tos, 96);
  s.kernel.facts.local.port = 50'000;  // from iWARP's port mapper
  s.take_request();
  EXPECT_EQ(ntohs(s.must(Query{s.id}).info.local.in.sin_port), kPort);
}

TEST_P(Kernel, PrivateDataThatDoesNotFitIsNotCutInSilence) {
  KernelScene s(GetParam(), true);
  s.listen();
  s.news();
  kernel::CmEvent request = s.new_request();
  request.params.private_data_len = MADMUX_MAX_PRIVATE_DATA;
  request.params.more.size = 1;
  s.host.from_kernel(request);
  EXPECT_EQ(s.news(), "destroy");
  EXPECT_EQ(s.host.refusals("bad_length"), 1U);
  s.connect();
  kernel::CmEvent response = s.event(CmEventType::Established);
  response.params = request.params;
  s.host.from_kernel(response);
  EXPECT_EQ(s.news(), "destroy unreachable:90! >closed");
  s.connect();
  kernel::CmEvent rejection = s.event(CmEventType::Rejected);
  std::tie(rejection.status, rejection.params) = std::pair(-ECONNRESET, request.params);
  s.host.from_kernel(rejection);
  EXPECT_EQ(s.news(), "destroy unreachable:90! >closed");
}

TEST_P(Kernel, NorIsItCutByAHandOffFromLibrdmacm) {
  KernelScene s(GetParam(), true);
  const Descriptor channel = s.event_channel = s.open_event_channel();
  s.listen();
  const auto arrives = [&](uint8_t more) {
    kernel::CmEvent request = s.new_request();
    request.params.private_data_len = MADMUX_MAX_PRIVATE_DATA;
    request.params.more.size = more;
    s.host.from_kernel(request);
  };
  arrives(1);
  const Descriptor request = s.give(s.take_event().id);
  EXPECT_EQ(s.call(import_from(request)).error, MADMUX_E_TOO_LONG);
  s.must(import_from(request, 0, channel));

  const Descriptor listener = s.give(s.listener);
  arrives(1);
  arrives(0);
  s.event_channel = {};
  s.must(import_from(listener));
  EXPECT_EQ(s.waiting_events().size(), 1U);
  EXPECT_EQ(s.host.refusals("bad_length"), 2U);
}

TEST_P(Kernel, LibrdmacmHasAllOfIwarpsPrivateData) {
  KernelScene s(GetParam(), true);
  s.event_channel = s.open_event_channel();
  std::array<uint8_t, UINT8_MAX + 1> sent{};
  std::iota(sent.begin(), sent.end() - 1, 1);
  const auto data_of = [](const ConnParams& params) {
    std::array<uint8_t, UINT8_MAX + 1> data{};
    return params.copy_data(data) == UINT8_MAX ? data : decltype(data){};
  };
  s.listen();
  kernel::CmEvent request = s.new_request();
  request.params.set_data(sent.data(), UINT8_MAX);
  s.host.from_kernel(request);
  const EventRecord told = s.waiting_events().at(0);
  EXPECT_EQ(data_of({told.event.conn, told.more}), sent);

  Accept accept = with_qp(Accept{s.take_event().id});
  accept.params.private_data_len = UINT8_MAX;
  EXPECT_EQ(s.call(accept).error, MADMUX_E_TOO_LONG) << "as libmadmux would send it";
  accept.params.set_data(sent.data(), UINT8_MAX);
  s.must(accept);
  EXPECT_EQ(data_of(s.kernel.last.at(Verb::Accept).params), sent);

  s.take_request();
  Reject reject{s.id};
  reject.params.set_data(sent.data(), UINT8_MAX);
  s.must(reject);
  EXPECT_EQ(data_of(s.kernel.last.at(Verb::Reject).params), sent);
}

TEST(PrivateData, ForgedLengthsCopyNoMoreThanThereIs) {
  ConnParams params;
  params.private_data_len = params.more.size = UINT8_MAX;
  std::ranges::fill(params.more.bytes, 7);
  std::array<uint8_t, UINT8_MAX + 1> data{};
  EXPECT_EQ(params.copy_data(data), UINT8_MAX);
  EXPECT_EQ(std::ranges::count(data, 7), UINT8_MAX - MADMUX_MAX_PRIVATE_DATA);
}

TEST_P(Kernel, ASidrAnswerNamesTheEntryToSendFrom) {
  KernelScene s(GetParam());
  s.host.set_port({.device = "rxe0",
                   .by_kernel = true,
                   .device_index = 7,
                   .gids = {{kHost, 0, RoceVersion::V1}, {kHost, 1, RoceVersion::V2}}});
  std::ranges::copy(kHost.bytes, s.kernel.facts.path.sgid.raw);
  s.must(resolve_to(s.id = s.create(MADMUX_PS_UDP)));
  s.must(Connect{s.id});
  kernel::CmEvent answer = s.event(CmEventType::Established);
  answer.gid_index = 0;
  s.host.from_kernel(answer);
  EXPECT_EQ(s.take_event().ah_attr.sgid_index, 0);
}

TEST_P(Kernel, AnEstablishThatComesAfterTheRepsLastRetryEndsTheConnection) {
  for (const auto& [error, outcome] :
       {std::pair(EISCONN, "notify established >established"),
        std::pair(EINVAL, "notify destroy established unreachable:104! >closed")}) {
    KernelScene s(GetParam());
    s.listen();
    s.take_request();
    s.after(with_qp(Accept{s.id}));
    s.kernel.errors[Verb::Notify] = error;
    EXPECT_EQ(s.after(Establish{s.id}), outcome);
  }
}

TEST_P(Kernel, TheHostsTrafficClassCountsUnlessTheProgramSetsOne) {
  KernelScene s(GetParam());
  s.connect();
  EXPECT_FALSE(s.kernel.last.at(Verb::ResolveAddress).has_tos);
  s.after(SetOption{s.id = s.create(), MADMUX_OPT_TOS, 0});
  s.must(resolve_to(s.id));
  s.must(with_qp(Connect{s.id}, kQpn + 1));
  EXPECT_TRUE(s.kernel.last.at(Verb::ResolveAddress).has_tos);
}

TEST_P(Kernel, IwarpHasNoThirdMessage) {
  KernelScene s(GetParam(), true);
  s.connect();
  EXPECT_EQ(s.hears(CmEventType::Established), "response >responded");
  EXPECT_EQ(s.after(Establish{s.id}), "established >established");
}

TEST_P(Kernel, ACommandThatFailsEndsItsConnection) {
  KernelScene s(GetParam());
  s.listen();
  s.take_request();
  s.kernel.errors[Verb::Accept] = EINVAL;
  EXPECT_EQ(s.after(with_qp(Accept{s.id})), "accept destroy unreachable:104! >closed");
}

TEST_P(Kernel, APortThatIsTakenIsRefusedAndMayBeAskedForAgain) {
  KernelScene s(GetParam());
  s.kernel.errors[Verb::Bind] = EADDRINUSE;
  EXPECT_EQ(s.after(bind_to(s.id = s.create(), kHost)), "E_IN_USE bind destroy >idle");
  EXPECT_EQ(s.after(bind_to(s.id, kHost)), "bind >bound");
  s.kernel.errors[Verb::Listen] = EADDRINUSE;
  EXPECT_EQ(s.after(Listen{s.id}), "E_IN_USE listen");
  EXPECT_EQ(s.after(Listen{s.id}), "listen >listening");
}

TEST_P(Kernel, NarrowedListenersShareOneKernelId) {
  KernelScene s(GetParam());
  s.names[s.listen()] = "wide";
  const madmux_id narrow = s.create();
  s.must(bind_to(narrow, kHost, kPort, kPeer));
  s.must(Listen{narrow});
  EXPECT_EQ(s.news(), "bind listen");
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.take_event().listener, narrow);
  s.must(Destroy{narrow});
  s.news();
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.take_event().listener, s.listener);
}

TEST_P(Kernel, ARequestThatNoListenerWantsIsRefusedAndCounted) {
  KernelScene s(GetParam());
  s.listen();
  s.news();
  s.kernel.facts.local.gid = kSecondAddress;
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.news(), "destroy");
  EXPECT_EQ(s.host.refusals("no_listener"), 1U);
}

// The kernel takes the peer's retries for repeats, so a request that was dropped would not come again.
TEST_P(Kernel, ARequestWaitsBehindAFullBacklog) {
  KernelScene s(GetParam());
  s.listen(1);
  s.host.from_kernel(s.new_request());
  const madmux_id first = s.waiting_events().at(0).event.id;
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.take_event().id, first);
  EXPECT_EQ(s.news(), "bind listen request");
}

TEST_P(Kernel, AnotherUsersQpIsRefused) {
  KernelScene s(GetParam());
  s.kernel.errors = {{Verb::Accept, kernel::kForeignQp}, {Verb::Connect, kernel::kForeignQp}};
  s.listen();
  s.take_request();
  EXPECT_EQ(s.after(with_qp(Accept{s.id})), "accept destroy unreachable:1! >closed");
  s.must(resolve_to(s.id = s.create()));
  s.after(with_qp(Connect{s.id}));
  s.hears(CmEventType::AddressResolved);
  EXPECT_EQ(s.hears(CmEventType::RouteResolved), "connect destroy unreachable:1! >closed");
  EXPECT_EQ(s.host.refusals("foreign_qp"), 2U);
  EXPECT_EQ(s.kernel.last.at(Verb::Accept).namer.user, kAlice);
}

TEST_P(Kernel, AQpIsJudgedByTheUserWhoNamedIt) {
  KernelScene s(GetParam());
  s.must(resolve_to(s.id = s.create()));
  s.after(with_qp(Connect{s.id}));
  s.hand_over(s.open(kBob));
  s.hears(CmEventType::AddressResolved);
  s.hears(CmEventType::RouteResolved);
  EXPECT_EQ(s.kernel.last.at(Verb::Connect).namer.user, kAlice);
}

TEST_P(Kernel, OnIwarpNoRequestReachesASidrListener) {
  KernelScene s(GetParam(), true);
  s.must(bind_to(s.id = s.create(MADMUX_PS_UDP), kHost));
  s.after(Listen{s.id});
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.news(), "destroy");
  EXPECT_EQ(s.host.refusals("no_listener"), 1U);
}

TEST_P(Kernel, AWildcardThatFailsLeavesNarrowerListenersAsTheyWere) {
  for (const Verb failing : {Verb::Bind, Verb::Listen}) {
    KernelScene s(GetParam());
    s.listen();
    s.news();
    s.kernel.errors[failing] = EADDRINUSE;
    EXPECT_TRUE(s.after(bind_to(s.create(), cm::Address::kAnyIpv4)).starts_with("E_IN_USE"));
    EXPECT_EQ(s.kernel.last.at(Verb::Listen).local.gid, kHost);
    EXPECT_EQ(s.kernel.ids.size(), 1U);
    s.pass(std::chrono::seconds(5));
    EXPECT_EQ(s.news(), "");
  }
}

TEST_P(Kernel, ALoopbackListenerHearsItsOwnHostAlone) {
  KernelScene s(GetParam());
  s.must(bind_to(s.id = s.create(), cm::Address::kLoopbackIpv4));
  s.after(Listen{s.id});
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.news(), "destroy");
  s.kernel.facts.remote.gid = kHost;
  s.host.from_kernel(s.new_request());
  EXPECT_EQ(s.take_event().listener, s.id);
}

TEST_P(Kernel, ADisconnectThatCrossesARejectionStillEndsTimewait) {
  KernelScene s(GetParam());
  s.listen();
  s.take_request();
  s.must(SetOption{s.id, MADMUX_OPT_TIMEWAIT_EVENT, 1});
  s.after(with_qp(Accept{s.id}));
  s.after(Disconnect{s.id});
  EXPECT_EQ(s.hears(CmEventType::Rejected, 28), "disconnect destroy disconnected timewait_exit! >closed");
}

TEST_P(Kernel, AHandOffNeedsNoCommand) {
  KernelScene s(GetParam());
  s.establish();
  s.hand_over(s.open(kBob));
  EXPECT_EQ(s.news(), "");
  EXPECT_EQ(s.hears(CmEventType::Disconnected), "destroy disconnected! >closed");
}

}  // namespace
}  // namespace madmux::cm_test
