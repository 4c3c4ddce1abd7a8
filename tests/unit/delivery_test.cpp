#include <gtest/gtest.h>

#include <cstdarg>
#include <numeric>
#include <random>

#include "src/base/unix_socket.hpp"
#include "src/server/guest_credit.hpp"
#include "src/server/guest_socket.hpp"
#include "src/server/inbox.hpp"
#include "tests/support/test_daemon.hpp"
#include "tests/unit/qemu_reader.hpp"
#include "tools/sim/end.hpp"

namespace {
thread_local std::function<void()> after_ioctl;
}

// The linker sends GuestSocket's ioctl calls here, so that QEMU can act between its checks and its write.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __real_ioctl(int fd, unsigned long request, ...);
extern "C" int __wrap_ioctl(int fd, unsigned long request, ...) {
  va_list arguments;
  va_start(arguments, request);
  const int result = __real_ioctl(fd, request, va_arg(arguments, void*));
  va_end(arguments);
  if (after_ioctl) after_ioctl();
  return result;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace madmux {
namespace {

using namespace std::chrono_literals;
constexpr Instant kStart{1h};
constexpr size_t kGuestBuffers = 512;

Envelope numbered(uint32_t number) { return {.mad = make_message(Kind::Req, 0, number)}; }

std::vector<uint32_t> drain(Inbox& inbox) {
  std::vector<uint32_t> numbers;
  for (; !inbox.empty(); inbox.pop()) numbers.push_back(inbox.front().mad.get32(header::local_id));
  return numbers;
}

TEST(Inbox, KeepsTheOrderOfArrivalWithoutABacklog) {
  Inbox inbox;
  for (uint32_t i = 0; i < 6; ++i) ASSERT_TRUE(inbox.push(numbered(i), 2 + i % 3, 100));
  EXPECT_EQ(drain(inbox), (std::vector<uint32_t>{0, 1, 2, 3, 4, 5}));
}

TEST(Inbox, AFloodLeavesRoomAndAPlaceAheadForOthers) {
  Inbox inbox;
  uint32_t accepted = 0;
  while (inbox.push(numbered(accepted), 2, 16'384)) ++accepted;
  EXPECT_EQ(accepted, 8192U);
  ASSERT_TRUE(inbox.push(numbered(99'999), 3, 16'384));

  std::vector<uint32_t> order = drain(inbox);
  EXPECT_LT(std::find(order.begin(), order.end(), 99'999U) - order.begin(), 70);
  std::erase(order, 99'999U);
  EXPECT_EQ(order.size(), accepted);
  EXPECT_TRUE(std::is_sorted(order.begin(), order.end()));
}

size_t burst(GuestCredit& credit, Kind kind, Instant now) {
  size_t count = 0;
  for (; credit.earliest(kind) <= now; ++count) credit.spend(kind, now);
  return count;
}

TEST(GuestCredit, HoldsForASecondOrUntilTheGuestSends) {
  GuestCredit credit;
  credit.hold(kStart);
  EXPECT_EQ(credit.earliest(Kind::Req), kStart + 1s);
  credit.guest_sent(Kind::Req, kStart);
  EXPECT_LE(credit.earliest(Kind::Req), kStart);
}

TEST(GuestCredit, NoBurstOutrunsTheGuestsBuffers) {
  GuestCredit credit;
  for (int i = 0; i < 5000; ++i) credit.guest_sent(Kind::Req, kStart);
  EXPECT_EQ(burst(credit, Kind::Rep, kStart), 256U);
  EXPECT_LT(256 + burst(credit, Kind::Rej, kStart), kGuestBuffers);
  EXPECT_EQ(burst(credit, Kind::Req, kStart + 1s), 200U);
}

TEST(GuestCredit, AGuestThatAnswersIsNotSlowed) {
  GuestCredit credit;
  Instant now = kStart;
  for (int connection = 0; connection < 100'000; ++connection, now += 5us) {
    ASSERT_LE(credit.earliest(Kind::Req), now);
    credit.spend(Kind::Req, now);
    credit.guest_sent(Kind::Rep, now);
    now += 20us;
    ASSERT_LE(credit.earliest(Kind::Rtu), now);
    credit.spend(Kind::Rtu, now);
  }
}

TEST(GuestCredit, AwaitedLastWordsGoOnWhicheverBucketHasAToken) {
  GuestCredit credit;
  for (int i = 0; i < 5000; ++i) credit.guest_sent(Kind::Dreq, kStart);
  EXPECT_EQ(burst(credit, Kind::Drep, kStart), 128U + 256U);
  EXPECT_GT(credit.earliest(Kind::Req), kStart) << "they have spent the credit too";
  EXPECT_EQ(credit.earliest(Kind::Drep), kStart + 20us);
  credit.guest_sent(Kind::Rtu, kStart);
  EXPECT_EQ(burst(credit, Kind::Drep, kStart), 1U);
}

TEST(GuestCredit, LastWordsThatNobodyAwaitsCostCredit) {
  GuestCredit credit;
  for (int i = 0; i < 10; ++i) credit.guest_sent(Kind::Req, kStart);
  EXPECT_EQ(burst(credit, Kind::Rej, kStart), 10U + 256U);
  EXPECT_EQ(credit.earliest(Kind::Rej), kStart + 5ms);
}

std::vector<uint32_t> numbers_of(const std::vector<QemuFrame>& frames) {
  std::vector<uint32_t> numbers;
  numbers.reserve(frames.size());
  for (const QemuFrame& frame : frames) numbers.push_back(frame.mad.get32(header::local_id));
  return numbers;
}

std::vector<uint32_t> one_to(uint32_t last) {
  std::vector<uint32_t> numbers(last);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

// A GuestSocket and a QemuReader on one socket, taking turns as a seed decides.
class Interleaving {
 public:
  static constexpr uint32_t kMads = 8, kRequests = 8;

  Interleaving(EventLoop& loop, DrainWatch& drains, unsigned seed)
      : random_(seed), options_{.replies_max = 16, .kept_across_restarts = seed % 2 == 0} {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) throw std::runtime_error("no socket pair");
    link_ = std::make_unique<GuestSocket>(loop, drains, kFirstClientId, UniqueFd(ends[0]), [](int) {});
    qemu_ = std::make_unique<QemuReader>(UniqueFd(ends[1]));
    after_ioctl = [this] { run_qemu(); };
  }
  ~Interleaving() { after_ioctl = nullptr; }

  // False if it gets stuck.
  bool run() {
    for (int turn = 0; written_ < kMads || answered_ < kRequests; ++turn) {
      if (turn == 10'000) return false;
      run_qemu();
      if (random_() % 2 == 0) {
        serve();
      } else if (written_ < kMads && link_->write_mad(addressed(written_ + 1)) == GuestSocket::Write::Done) {
        ++written_;
      }
    }
    while (qemu_->read_frame()) {
    }
    return !qemu_->awaits_reply();
  }

  const QemuReader& qemu() const { return *qemu_; }

  // Each has GIDs of its own, so that a copy with those of another shows.
  static Envelope addressed(uint32_t number) {
    Envelope envelope = numbered(number);
    envelope.source.bytes.fill(number);
    envelope.destination.bytes.fill(128 + number);
    return envelope;
  }

 private:
  void run_qemu() {
    for (auto steps = random_() % 4; steps > 0; --steps) {
      if (qemu_->awaits_reply() || requested_ == kRequests || random_() % 3 != 0) {
        qemu_->read_frame();
      } else {
        ++requested_;
        qemu_->write_request({.op = static_cast<FrameOp>(random_() % 3), .mad = numbered(1000).mad});
      }
    }
  }

  // A turn may read a socket twice before it answers.
  void serve() {
    for (auto reads = 1 + random_() % 2; reads > 0; --reads) {
      link_->serve(FdWatch::kReadable | FdWatch::kWritable, options_, [this](const QemuFrame&) {
        return ++answered_ % 3 == 0 ? FrameError::Access : FrameError::Ok;
      });
      run_qemu();
    }
    link_->answer(options_);
  }

  std::mt19937 random_;
  GuestSocket::Options options_;
  std::unique_ptr<GuestSocket> link_;
  std::unique_ptr<QemuReader> qemu_;
  uint32_t written_ = 0, requested_ = 0, answered_ = 0;
};

TEST(DeliveryRule, EachMadEntersTheGuestOnceAndInOrder) {
  EventLoop loop;
  DrainWatch drains(loop, [](ClientId) {});
  size_t displaced = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Interleaving interleaving(loop, drains, seed);
    ASSERT_TRUE(interleaving.run());
    const std::vector<QemuFrame>& frames = interleaving.qemu().entered_guest();
    ASSERT_EQ(numbers_of(frames), one_to(Interleaving::kMads));
    for (QemuFrame frame : frames) {
      const Envelope sent = Interleaving::addressed(frame.mad.get32(header::local_id));
      frame.type = FrameType::Request;
      frame.error = FrameError::Ok;
      ASSERT_EQ(frame.encode(), QemuFrame::carrying(sent.destination, sent.source, sent.mad).encode());
    }
    displaced += interleaving.qemu().displaced();
  }
  EXPECT_GT(displaced, 1000U) << "the interleavings must bring about the race that the rule is for";
}

// The whole daemon on the real clock. Only "not before" is asserted of times, which a slow machine cannot
// break.
class DaemonDelivery : public testing::Test {
 protected:
  static constexpr int kTimeoutMs = 60'000;

  void register_gid() {
    qemu_.write_request({.op = FrameOp::Register, .guest_gid = guest_});
    ASSERT_TRUE(qemu_.read_frame(kTimeoutMs));
  }
  void peer_requests(uint32_t count) {
    for (uint32_t i = 0; i < count; ++i)
      daemon_.wire().send(sim::End{.gid = peer_, .id = ++requests_, .peer_gid = guest_}.make(Kind::Req));
  }

  const Gid guest_ = test::gid("192.0.2.129"), peer_ = test::gid("192.0.2.2");
  test::TestDaemon daemon_{{.wire = true}};
  QemuReader qemu_{connect_unix(daemon_.guest_socket(), SOCK_STREAM)};
  uint32_t requests_ = 0;
};

TEST_F(DaemonDelivery, HoldsMadsAfterTheFirstRegAndAfterAReboot) {
  for (uint32_t boot = 1; boot <= 2; ++boot) {
    const Instant start = sim::Clock::now();
    register_gid();
    peer_requests(1);
    ASSERT_TRUE(qemu_.read_frame(kTimeoutMs));
    EXPECT_GE(sim::Clock::now() - start, 1s);
    EXPECT_EQ(numbers_of(qemu_.entered_guest()), one_to(boot));
  }
}

TEST_F(DaemonDelivery, PacesABurstToAGuestThatDoesNotAnswer) {
  const Instant start = sim::Clock::now();
  register_gid();
  peer_requests(kGuestBuffers + 1);
  for (int count = 1; std::cmp_less_equal(count, requests_); ++count) {
    ASSERT_TRUE(qemu_.read_frame(kTimeoutMs));
    ASSERT_GE(sim::Clock::now() - start, 1s + (count - 256) * 5ms) << "MAD " << count;
  }
  EXPECT_EQ(numbers_of(qemu_.entered_guest()), one_to(requests_));
}

// Here a wake-up that the daemon misses leaves the guest waiting for good.
TEST_F(DaemonDelivery, LosesNoMadWhileTheGuestAnswersEach) {
  register_gid();
  peer_requests(2000);
  std::mt19937 random(1);
  for (uint32_t answered = 0; answered < requests_ || qemu_.awaits_reply();) {
    const size_t received = qemu_.entered_guest().size();
    if (!qemu_.awaits_reply() && answered < received && (received >= requests_ || random() % 4 != 0)) {
      const Mad& request = qemu_.entered_guest()[answered++].mad;
      qemu_.write_request(QemuFrame::carrying(guest_, guest_, make_refusal(request, false)));
    } else {
      ASSERT_TRUE(qemu_.read_frame(kTimeoutMs)) << "after " << received << " MADs";
    }
  }
  EXPECT_EQ(numbers_of(qemu_.entered_guest()), one_to(requests_));
}

}  // namespace
}  // namespace madmux
