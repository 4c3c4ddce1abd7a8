// When a program's messages are repeated, and how many go out at once.

#include <numeric>
#include <random>
#include <set>

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

constexpr Time kLinuxInterval = cm_timeout(20) + cm_timeout(19);

// With the default of 15 retries.
madmux_id start_connect(Scene& s, uint32_t qpn, const Gid& to = kPeer, unsigned timeout = 0) {
  const madmux_id id = s.must(Create{.port_space = MADMUX_PS_TCP}).id;
  if (timeout != 0) s.must(SetOption{id, MADMUX_OPT_CM_TIMEOUT, timeout});
  s.must(resolve_to(id, to));
  s.must(with_qp(Connect{id}, qpn));
  return id;
}

void reject(Scene& s, const Output& request) {
  s.peer.learn(request.envelope.mad);
  s.send(s.peer, s.peer.message(Kind::Rej));
}

// The daemon has seen the peer answer in this time.
void measure(Scene& s, Time round_trip) {
  for (int count = 0; count < 40; ++count) {
    const madmux_id id = start_connect(s, kQpn);
    s.pass(round_trip);
    reject(s, s.host.take_outputs().at(0));
    s.take_event();
    s.must(Destroy{id});
  }
}

// From the last MAD to each further one of that kind, and from the last of those to the next event.
std::vector<Time> waits(
    Scene& s, Kind kind, const std::function<void()>& after_each = [] {}) {
  std::vector<Time> all;
  s.host.take_outputs();
  for (Time last = s.host.now(); s.waiting_events().empty() && s.host.step(last + 1h);) {
    const std::vector<Output> sent = s.host.take_outputs();
    if (s.waiting_events().empty() && (sent.empty() || kind_of(sent[0].envelope.mad) != kind)) continue;
    all.push_back(s.host.now() - std::exchange(last, s.host.now()));
    after_each();
  }
  return all;
}

Time sum_of(const std::vector<Time>& times) { return std::accumulate(times.begin(), times.end(), Time{}); }

TEST(EarlyRepeats, FollowTheRoundTripAndKeepLinuxsCountAndTotal) {
  for (const auto& [round_trip, first] : {std::pair(1ms, 20ms), {100ms, 200ms}}) {
    Scene s(false);
    measure(s, round_trip);
    start_connect(s, kQpn);
    const std::vector<Time> all = waits(s, Kind::Req);
    ASSERT_EQ(all.size(), 16U);
    EXPECT_EQ((std::vector(all.begin(), all.begin() + 3)), (std::vector<Time>{first, 3 * first, 9 * first}));
    EXPECT_EQ(sum_of(all), 16 * kLinuxInterval);
    EXPECT_LT(std::ranges::max(all), 2 * kLinuxInterval);
  }
}

TEST(EarlyRepeats, KeepTheirTotalAcrossRestarts) {
  Scene s(false);
  start_connect(s, kQpn);
  const std::vector<Time> all = waits(s, Kind::Req, [&] { s.host.restart(); });
  ASSERT_EQ(all.size(), 16U);
  EXPECT_EQ(all[0], 250ms) << "nothing is known of the peer";
  EXPECT_EQ(sum_of(all), 16 * kLinuxInterval);
}

TEST(EarlyRepeats, AreMadeOfRepsAndDreqsToo) {
  Scene s(false);
  measure(s, 1ms);
  s.listen();
  Mad request = s.peer.message(Kind::Req);
  request.set(req::max_cm_retries, 15);
  s.send(s.peer, request);
  s.id = s.take_event().id;
  s.must(with_qp(Accept{s.id}));
  s.pass(20ms);
  const std::vector<Output> replies = s.host.take_outputs();
  ASSERT_EQ(replies.size(), 2U);
  s.peer.learn(replies[1].envelope.mad);
  s.send(s.peer, s.peer.message(Kind::Rtu));
  s.take_event();
  s.must(Disconnect{s.id});
  const std::vector<Time> all = waits(s, Kind::Dreq);
  ASSERT_EQ(all.size(), 16U);
  EXPECT_EQ(all[0], 40ms) << "doubled, since that RTU may have answered either REP";
  EXPECT_EQ(sum_of(all), 16 * cm_timeout(20));
}

TEST(EarlyRepeats, AreNotMadeWhereTheProgramHasSetTheTimeout) {
  for (const unsigned timeout : {12, 20}) {
    Scene s(false);
    measure(s, 1ms);
    start_connect(s, kQpn, kPeer, timeout);
    EXPECT_EQ(s.host.take_outputs().at(0).envelope.mad.get(req::local_cm_timeout), timeout);
    EXPECT_EQ(waits(s, Kind::Req), std::vector<Time>(16, cm_timeout(timeout) + cm_timeout(19)));
  }
}

TEST(EarlyRepeats, EndAtAnMraAndCostThePeerNoneOfItsTime) {
  Scene s(false);
  measure(s, 1ms);
  start_connect(s, kQpn);
  s.pass(100ms);
  const std::vector<Output> sent = s.host.take_outputs();
  ASSERT_EQ(sent.size(), 3U);
  EXPECT_EQ(sent[0].envelope.mad.get(req::local_cm_timeout), 19U);
  s.peer.learn(sent[0].envelope.mad);
  s.send(s.peer, s.peer.message(Kind::Mra));
  EXPECT_EQ(waits(s, Kind::Req), std::vector<Time>(16, cm_timeout(24) + cm_timeout(19)));
}

TEST(EarlyRepeats, OnlyProbeAPeerThatHasStalled) {
  Scene s(false);
  measure(s, 1ms);
  for (uint32_t qpn = 1; qpn <= 200; ++qpn) start_connect(s, qpn);
  s.host.take_outputs();
  s.pass(900ms);
  EXPECT_EQ(s.host.take_outputs().size(), 4U * 4) << "four probes, each after 20, 80, 260 and 800 ms";
}

TEST(EarlyRepeats, AreMadeOfAllThatALaterAnswerHasOvertaken) {
  Scene s(false);
  measure(s, 1ms);
  for (uint32_t qpn = 1; qpn <= 50; ++qpn) start_connect(s, qpn);
  reject(s, s.host.take_outputs().back());
  s.pass(20ms);
  EXPECT_EQ(s.host.take_outputs().size(), 49U);
}

TEST(Window, LetsOut256RequestsThenOneForEachAnswerAndTheRestAfterASilence) {
  Scene s(false);
  for (uint32_t qpn = 1; qpn <= 300; ++qpn) start_connect(s, qpn, kPeer, 20);
  const std::vector<Output> first = s.take_mads();
  ASSERT_EQ(first.size(), 256U);
  start_connect(s, 301, ipv4(3), 20);
  EXPECT_EQ(s.news(), "REQ");
  s.peer.learn(first[1].envelope.mad);
  EXPECT_EQ(s.after(s.peer, Kind::Mra), "");
  s.peer.learn(first[0].envelope.mad);
  EXPECT_EQ(s.after(s.peer, Kind::Rep), "REQ response");
  s.pass(990ms);
  EXPECT_EQ(s.take_mads().size(), 0U);
  s.pass(10ms);
  EXPECT_EQ(s.take_mads().size(), 43U);
}

TEST(Window, NarrowsWhileAnswersQueueUpAndThenAsksForLinuxsTimeout) {
  Scene s(false);
  for (uint32_t qpn = 1; qpn <= 900; ++qpn) start_connect(s, qpn);
  std::deque<Output> unanswered;
  const auto answer = [&](int count, Time each) {
    for (; count > 0; --count, unanswered.pop_front()) {
      s.pass(each);
      std::ranges::copy(s.host.take_outputs(), std::back_inserter(unanswered));
      reject(s, unanswered.at(0));
    }
    return unanswered.size();
  };
  EXPECT_LE(answer(500, 10ms), 60U);
  EXPECT_EQ(unanswered.back().envelope.mad.get(req::local_cm_timeout), 20U);
  EXPECT_GE(answer(150, 100us), 100U) << "the peer has become quick";
}

TEST(Window, IsSharedByProgramsAndClosedToNone) {
  Scene s(false);
  for (const size_t share : {256, 128, 85}) {
    s.program = &s.open();
    for (uint32_t qpn = 1; qpn <= 300; ++qpn) start_connect(s, qpn, kPeer, 20);
    EXPECT_EQ(s.take_mads().size(), share);
  }
}

// `s.id` is at that stage. Then other connections fill the window with REQs, and go beyond it with all the
// RTUs and DREQs that it allows.
void fill_window(Scene& s) {
  s.pass(1s);
  std::vector<madmux_id> others;
  for (uint32_t qpn = 500; qpn < 756; ++qpn) others.push_back(start_connect(s, qpn, kPeer, 20));
  s.pass(10ms);
  for (const Output& request : s.take_mads()) {
    Peer peer;
    peer.learn(request.envelope.mad);
    peer.id = peer.qpn = peer.host_qpn;
    s.send(peer, peer.message(Kind::Rep));
    s.take_event();
  }
  for (size_t i = 0; i < 128; ++i) s.must(Establish{.id = others[i], .without_event = 1});
  s.pass(1s);
  ASSERT_EQ(s.take_mads().size(), 128U);

  for (uint32_t qpn = 1000; qpn < 1256; ++qpn) start_connect(s, qpn, kPeer, 20);
  ASSERT_EQ(s.take_mads().size(), 256U);
  for (size_t i = 0; i < 128; ++i) s.must(Disconnect{others[i]});
  ASSERT_EQ(s.take_mads().size(), 128U);
  for (size_t i = 128; i < 256; ++i) s.must(Establish{.id = others[i], .without_event = 1});
  ASSERT_EQ(s.take_mads().size(), 128U);
}

TEST(Window, KeepsNoAnswerWaitingForRequestsThatWaitForIt) {
  for (const bool restarts : {false, true}) {
    Scene s(false, HostLimits{.ids_per_context = 2000});
    Program& server = *s.program;
    s.listen(2000);
    Program& client = s.open();
    s.program = &client;
    for (uint32_t qpn = 1; qpn <= 1500; ++qpn) start_connect(s, qpn, kHost);
    if (restarts) s.host.restart();

    const Time start = s.host.now();
    for (size_t established = 0; established < 1500 && s.host.now() < start + 1min; s.pass(1ms)) {
      for (s.program = &server; !s.waiting_events().empty();) {
        const madmux_event event = s.take_event();
        if (event.type == MADMUX_EVENT_REQUEST)
          s.must(with_qp(Accept{event.id}, 0x800000 | (event.id & 0xffff)));
        established += event.type == MADMUX_EVENT_ESTABLISHED;
      }
      for (s.program = &client; !s.waiting_events().empty();)
        s.must(Establish{.id = s.take_event().id, .without_event = 1});
    }
    EXPECT_LT((s.host.now() - start) / 1ms, 500) << "restarts: " << restarts;
  }
}

TEST(Window, KeepsWhatWaitsInOrderWithWhatFollowsIt) {
  Scene active(false, Stage::Responded);
  fill_window(active);
  EXPECT_EQ(active.after(Establish{active.id}), "established >established");
  EXPECT_EQ(active.after(Destroy{active.id}), "RTU DREQ >gone");

  Scene passive(false, Stage::Requested);
  fill_window(passive);
  EXPECT_EQ(passive.after(with_qp(Accept{passive.id})), ">accepted");
  EXPECT_EQ(passive.after(passive.peer, Kind::Req), "REP") << "the peer's repeat gets it at once";
}

TEST(Window, LosesNothingThatWaitsInARestart) {
  for (const auto& [stage, op, sent] : {std::tuple(Stage::Responded, Op::Establish, Kind::Rtu),
                                        {Stage::Requested, Op::Accept, Kind::Rep},
                                        {Stage::Established, Op::Disconnect, Kind::Dreq}}) {
    Scene s(false, stage);
    fill_window(s);
    s.must(request(op, s.id));
    EXPECT_TRUE(s.take_mads().empty());
    s.host.restart();
    // RTUs are in flight for only a round trip. The others still fill the window, until the peer is given up.
    std::vector<Output> outputs = s.take_mads();
    EXPECT_EQ(outputs.size(), sent == Kind::Rtu ? 1U : 0U);
    const auto is_own = [&](const Output& out) {
      return out.envelope.mad.get32(header::remote_id) == s.peer.id;
    };
    for (const Time end = s.host.now() + 1100ms; std::ranges::none_of(outputs, is_own) && s.host.now() < end;)
      outputs = s.take_mads();
    std::erase_if(outputs, std::not_fn(is_own));
    ASSERT_EQ(outputs.size(), 1U);
    EXPECT_EQ(kind_of(outputs.front().envelope.mad), sent);
  }
}

// A host that has 512 receive buffers and takes its time over each MAD. Like Linux, it ignores a repeated
// REQ.
class SlowPeer {
 public:
  SlowPeer(Scene& scene, Time each, unsigned loss_percent) : s_(scene), each_(each), loss_(loss_percent) {}

  // Gives the IDs of the next `count` events, which must be of this type and have no status.
  std::vector<madmux_id> await(uint8_t type, size_t count) {
    std::vector<madmux_id> ids;
    for (const Time end = s_.host.now() + 1h; ids.size() < count && s_.host.now() < end; work()) {
      while (!s_.waiting_events().empty()) {
        const madmux_event event = s_.take_event();
        EXPECT_EQ(std::pair(+event.type, event.status), std::pair(+type, 0U));
        if (testing::Test::HasFailure()) return {};
        ids.push_back(event.id);
        if (is_prompt && type == MADMUX_EVENT_RESPONSE)
          s_.must(Establish{.id = event.id, .without_event = 1});
      }
    }
    EXPECT_EQ(ids.size(), count);
    return ids;
  }

  bool is_prompt = false;  // the program establishes each connection at its response
  size_t received = 0, overruns = 0;

 private:
  void work() {
    for (const Output& sent : s_.host.take_outputs()) {
      ++received;
      if (random_() % 100 < loss_) continue;
      buffers_.size() < 512 ? buffers_.push_back(sent.envelope.mad) : void(++overruns);
    }
    s_.pass(each_);
    if (buffers_.empty()) return;
    const Mad mad = buffers_.front();
    buffers_.pop_front();
    if (kind_of(mad) == Kind::Dreq) s_.send(s_.peer, make_drep_for(mad));
    if (kind_of(mad) != Kind::Req || !known_.insert(mad.get32(header::local_id)).second) return;
    s_.peer.learn(mad);
    s_.peer.id = s_.peer.qpn = s_.peer.host_qpn;
    s_.send(s_.peer, s_.peer.message(Kind::Rep));
  }

  Scene& s_;
  Time each_;
  unsigned loss_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): a test must replay
  std::deque<Mad> buffers_;
  std::set<uint32_t> known_;
};

// The connects alone take that peer longer than a REQ's whole series of repeats.
TEST(Storm, OfTenThousandSucceedsAgainstASlowPeerAndRepeatsLittle) {
  for (const auto& [count, loss_percent] : {std::pair(10'000U, 0U), {2000U, 5U}, {1000U, 0U}}) {
    Scene s(false, HostLimits{.ids_per_context = 20'000, .ids = 40'000});
    measure(s, 1ms);
    SlowPeer peer(s, 12ms, loss_percent);
    peer.is_prompt = count > 1000;
    for (uint32_t qpn = 1; qpn <= count; ++qpn) start_connect(s, qpn);
    const std::vector<madmux_id> ids = peer.await(MADMUX_EVENT_RESPONSE, count);
    for (const madmux_id id : peer.is_prompt ? std::vector<madmux_id>{} : ids)
      s.must(Establish{.id = id, .without_event = 1});
    for (const madmux_id id : ids) s.must(Disconnect{id});
    peer.await(MADMUX_EVENT_DISCONNECTED, count);
    EXPECT_EQ(peer.overruns, 0U);
    EXPECT_LE(peer.received, 3 * count * (101 + loss_percent) / 100);
  }
}

}  // namespace
}  // namespace madmux::cm_test
