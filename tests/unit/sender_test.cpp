#include <gtest/gtest.h>

#include <atomic>
#include <deque>
#include <random>
#include <set>

#include "src/fabric/sender_pool.hpp"

namespace madmux {
namespace {

using namespace std::chrono_literals;
constexpr Instant kNow{1h};
constexpr size_t kNoLimit = SIZE_MAX;
constexpr unsigned kFirstDeadPeer = 1000;

Gid peer(unsigned number) {
  return {{0xfd, static_cast<uint8_t>(number >> 8), static_cast<uint8_t>(number)}};
}

Outbound mad(ClientId sender, unsigned to, uint32_t number = 0) {
  return {sender, {.destination = peer(to), .mad = make_message(Kind::Req, 0, number)}};
}

uint32_t number_of(const Envelope& envelope) { return envelope.mad.get32(header::local_id); }

size_t take_all(SendQueue& queue) {
  size_t count = 0;
  for (; queue.has_work(); ++count) queue.take();
  return count;
}

TEST(SendQueue, ServesAPeerInOrderAndItsClientsInTurn) {
  SendQueue queue(8);
  for (const uint32_t number : {1, 2, 3}) queue.push(mad(2, 1, number), kNoLimit, kNow);
  queue.push(mad(3, 1, 9), kNoLimit, kNow);
  std::vector<uint32_t> order;
  while (queue.has_work()) {
    const Outbound taken = queue.take();
    EXPECT_FALSE(queue.has_work());
    order.push_back(number_of(taken.envelope));
    queue.finish(taken, {}, kNow);
  }
  EXPECT_EQ(order, (std::vector<uint32_t>{1, 9, 2, 3}));
  EXPECT_EQ(queue.size(), 0U);
}

TEST(SendQueue, LimitsEachClientAlone) {
  SendQueue queue(8);
  EXPECT_TRUE(queue.push(mad(2, 1), 2, kNow));
  EXPECT_TRUE(queue.push(mad(2, 2), 2, kNow));
  EXPECT_FALSE(queue.push(mad(2, 3), 2, kNow));
  EXPECT_TRUE(queue.push(mad(3, 1), 2, kNow));
}

TEST(SendQueue, ClientsThatSprayStrangersLeaveThreadsForOthers) {
  SendQueue queue(64);
  for (unsigned to = 0; to < 500; ++to) queue.push(mad(2, to), kNoLimit, kNow);
  EXPECT_EQ(take_all(queue), 32U);
  for (unsigned to = 500; to < 1000; ++to) queue.push(mad(3, to), kNoLimit, kNow);
  EXPECT_EQ(take_all(queue), 16U);

  queue.heard_from(peer(499), kNow);
  ASSERT_TRUE(queue.has_work());
  EXPECT_EQ(queue.take().envelope.destination, peer(499));
}

TEST(SendQueue, PeersThatFailedGetFewThreads) {
  SendQueue queue(64);
  for (unsigned to = 0; to < 30; ++to) {
    queue.push(mad(2, to), kNoLimit, kNow);
    queue.push(mad(2, to), kNoLimit, kNow);
    EXPECT_EQ(queue.finish(queue.take(), Reason::PeerUnreachable, kNow).size(), 1U);
  }
  for (unsigned to = 0; to < 30; ++to) queue.push(mad(2, to), kNoLimit, kNow);
  EXPECT_EQ(take_all(queue), 9U);
}

TEST(SendQueue, APeerFarBackInOneClientsLineDoesNotHoldUpAnother) {
  SendQueue queue(8);
  for (const ClientId sweeper : {2, 3}) {
    for (unsigned to = 0; to < 500; ++to) queue.push(mad(sweeper, to), kNoLimit, kNow);
  }
  queue.push(mad(4, 499, 7), kNoLimit, kNow);
  size_t before = 0;
  for (Outbound taken; (taken = queue.take()).sender != 4; ++before)
    queue.finish(taken, Reason::SendFailed, kNow);
  EXPECT_LT(before, 8U);
}

TEST(SendQueue, OnePeersFloodLeavesRoomToAnswerAnother) {
  SendQueue queue(8);
  while (queue.push(mad(kNoClient, 1), 100, kNow)) {
  }
  EXPECT_EQ(queue.size(), 100U);
  for (unsigned to = 2; to < 500; ++to) EXPECT_EQ(queue.push(mad(kNoClient, to), 100, kNow), to < 102);
}

TEST(SendQueue, OnlyMadsForAPeerThatAnswersArePrompt) {
  SendQueue queue(8);
  queue.heard_from(peer(1), kNow);
  queue.push(mad(2, 1, 1), kNoLimit, kNow);
  queue.push(mad(2, 2, 2), kNoLimit, kNow);
  queue.push(mad(3, 1, 3), kNoLimit, kNow);
  EXPECT_EQ(take_all(queue), 1U);
  for (const uint32_t number : {1, 3}) {
    ASSERT_TRUE(queue.has_prompt_work());
    const Outbound taken = queue.take_prompt();
    EXPECT_EQ(number_of(taken.envelope), number);
    queue.finish(taken, {}, kNow);
  }
  queue.push(mad(2, 1), kNoLimit, kNow + 1h);
  EXPECT_FALSE(queue.has_prompt_work()) << "it has been silent for long";
}

TEST(SendQueue, AClientAtItsLimitLeavesOthersMadsPrompt) {
  SendQueue queue(8);
  queue.heard_from(peer(1), kNow);
  while (queue.push(mad(3, 2), 4, kNow)) {
  }
  ASSERT_TRUE(queue.push(mad(2, 1), 4, kNow));
  EXPECT_FALSE(queue.push(mad(3, 1), 4, kNow));
  EXPECT_TRUE(queue.has_prompt_work());
}

// The worker and the senders use one queue, in an order that a seed decides.
class SharedQueue {
 public:
  explicit SharedQueue(unsigned seed) : random_(seed), limit_(seed % 2 == 0 ? 5 : 200) {}

  void step() {
    const auto choice = random_() % 32;
    if (choice == 0) queue_.line_up_prompt(now_);
    if (choice == 1) now_ += 6s;
    if (choice == 2 || choice == 3) queue_.heard_from(peer(random_() % kPeers), now_);
    if (choice >= 4 && choice < 12) push();
    if (choice >= 12 && choice < 20 && queue_.has_work()) senders_.push_back(check(queue_.take()));
    if (choice >= 20 && !senders_.empty()) end_sending();
    if (choice >= 24) work();
    size_t waiting = 0;
    for (const auto& [sender, count] : queued_by_) waiting += count;
    ASSERT_EQ(queue_.size(), waiting);
  }

  size_t prompt_writes = 0;

 private:
  static constexpr unsigned kPeers = 4;

  std::deque<uint32_t>& flow_of(const Outbound& one) {
    return flows_[{one.sender, one.envelope.destination}];
  }

  void push() {
    const ClientId sender = 2 + random_() % 3;
    const Outbound outbound = mad(sender, random_() % kPeers, ++pushed_);
    const bool has_room = queued_by_[sender] < limit_;
    ASSERT_EQ(queue_.push(outbound, limit_, now_), has_room);
    if (has_room) flow_of(outbound).push_back(pushed_);
    queued_by_[sender] += has_room;
  }

  Outbound check(const Outbound& taken) {
    EXPECT_EQ(number_of(taken.envelope), flow_of(taken).at(0));
    EXPECT_TRUE(served_.insert(taken.envelope.destination).second) << "two threads serve one peer";
    return taken;
  }

  void finish(const Outbound& taken) {
    const Refusal result = random_() % 16 == 0 ? Reason::PeerUnreachable : Refusal{};
    std::deque<uint32_t>& flow = flow_of(taken);
    const size_t ended = result ? flow.size() : 1;
    EXPECT_EQ(queue_.finish(taken, result, now_).size(), ended - 1);
    flow.erase(flow.begin(), flow.begin() + static_cast<ptrdiff_t>(ended));
    queued_by_[taken.sender] -= ended;
    served_.erase(taken.envelope.destination);
  }

  void end_sending() {
    finish(senders_.front());
    senders_.pop_front();
  }

  void work() {
    if (!workers_ && queue_.has_prompt_work()) {
      workers_ = check(queue_.take_prompt());
      ++prompt_writes;
    } else if (const auto taken = std::exchange(workers_, {}); taken && random_() % 8 == 0) {
      queue_.put_back(*taken, now_);
      served_.erase(taken->envelope.destination);
    } else if (taken) {
      finish(*taken);
    }
  }

  std::mt19937 random_;
  size_t limit_;
  SendQueue queue_{8};
  Instant now_ = kNow;
  uint32_t pushed_ = 0;
  std::map<std::pair<ClientId, Gid>, std::deque<uint32_t>> flows_;
  std::map<ClientId, size_t> queued_by_;
  std::set<Gid> served_;
  std::deque<Outbound> senders_;
  std::optional<Outbound> workers_;
};

TEST(SendQueue, PromptMadsKeepOrderAndLimits) {
  size_t prompt_writes = 0;
  for (unsigned seed = 0; seed < 50 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    SharedQueue queue(seed);
    for (int step = 0; step < 2000 && !HasFailure(); ++step) queue.step();
    prompt_writes += queue.prompt_writes;
  }
  EXPECT_GT(prompt_writes, 1000U);
}

// Writes to dead peers block until the test, or the pool's end, lets them fail.
class BlockingPort : public Port, public Transmitter {
 public:
  int receive_fd() const override { return -1; }
  Reception receive(Envelope& /*envelope*/) override { return Reception::Nothing; }
  Result<PortInfo> query(bool /*reread_gids*/) override { return {}; }
  size_t max_transmitters() const override { return 512; }
  std::unique_ptr<Transmitter> open_transmitter() override {
    return --transmitters_left >= 0 ? std::make_unique<Forwarder>(*this) : nullptr;
  }
  void interrupt_transmitters() override {
    change([this] { released_ = true; });
  }

  Refusal send(const Envelope& envelope) override {
    last_thread = std::this_thread::get_id();
    if (envelope.destination < peer(kFirstDeadPeer)) {
      change([&] { sent.push_back(number_of(envelope)); });
      return {};
    }
    change([this] { ++blocked; });
    await([this] { return released_; });
    return Reason::PeerUnreachable;
  }

  void change(const std::function<void()>& what) {
    const std::lock_guard lock(mutex_);
    what();
    changed_.notify_all();
  }
  bool is_blocked() {
    const std::lock_guard lock(mutex_);
    return blocked > 0;
  }
  bool await(const std::function<bool()>& condition) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, 120s, condition);
  }

  std::vector<uint32_t> sent;
  size_t blocked = 0, lost = 0;
  std::atomic<int> transmitters_left = 512;
  std::atomic<std::thread::id> last_thread;

 private:
  struct Forwarder : Transmitter {
    explicit Forwarder(Transmitter& to) : target(to) {}
    Refusal send(const Envelope& envelope) override { return target.send(envelope); }
    Transmitter& target;
  };
  std::mutex mutex_;
  std::condition_variable changed_;
  bool released_ = false;
};

TEST(SenderPool, ANewLivePeerDoesNotWaitForTwoHundredDeadOnes) {
  const auto port = std::make_shared<BlockingPort>();
  {
    SenderPool pool(port, [&](const std::vector<Outbound>& lost, Reason) {
      port->change([&] { port->lost += lost.size(); });
    });
    for (unsigned i = 0; i < 400; ++i)
      ASSERT_FALSE(pool.submit(mad(2, kFirstDeadPeer + i % 200), kNoLimit, kNow));
    pool.end_turn();
    ASSERT_TRUE(port->await([&] { return port->blocked == 200; }));

    for (uint32_t number = 0; number < 100; ++number)
      ASSERT_FALSE(pool.submit(mad(2, 1, number), kNoLimit, kNow));
    pool.end_turn();
    ASSERT_TRUE(port->await([&] { return port->sent.size() == 100; }));
  }
  EXPECT_TRUE(std::is_sorted(port->sent.begin(), port->sent.end()));
  EXPECT_EQ(port->lost, 400U);
}

TEST(SenderPool, AThreadWithoutADescriptorLosesNoMad) {
  const auto port = std::make_shared<BlockingPort>();
  port->transmitters_left = 2;
  SenderPool pool(port, [](const std::vector<Outbound>& /*lost*/, Reason /*reason*/) {});
  for (unsigned to = 0; to < 2; ++to) ASSERT_FALSE(pool.submit(mad(2, kFirstDeadPeer + to), kNoLimit, kNow));
  pool.end_turn();
  ASSERT_TRUE(port->await([&] { return port->blocked == 2; }));
  for (unsigned to = 0; to < 100; ++to) ASSERT_FALSE(pool.submit(mad(2, to), kNoLimit, kNow));
  pool.end_turn();
  while (port->transmitters_left == 0) std::this_thread::yield();
  port->interrupt_transmitters();
  EXPECT_TRUE(port->await([&] { return port->sent.size() == 100; }));
}

// The test's thread is the worker. The deputy's turns do what the test has left for them.
class DirectSending : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(deputy.start());
    // A sender opens the worker's descriptor after its first MAD.
    submit(1, 0);
    pool->send_directly(deputy);
    pool->end_turn();
    while (port->last_thread.load() != std::this_thread::get_id()) {
      while (pool->queued() > 0) std::this_thread::yield();
      submit(1, 0);
      pool->send_directly(deputy);
      pool->end_turn();
    }
    port->change([this] { port->sent.clear(); });
  }

  void submit(unsigned to, uint32_t number) {
    ASSERT_FALSE(pool->submit(mad(2, to, number), kNoLimit, now()));
  }
  static Instant now() { return std::chrono::steady_clock::now(); }

  bool take_turn() {
    if (const auto work = port->is_blocked() ? std::exchange(deputys_work, {}) : nullptr) work();
    std::this_thread::yield();
    return true;
  }

  const std::shared_ptr<BlockingPort> port = std::make_shared<BlockingPort>();
  std::unique_ptr<SenderPool> pool = std::make_unique<SenderPool>(
      port, [this](const auto& lost, Reason) { port->change([&] { port->lost += lost.size(); }); });
  std::function<void()> deputys_work;
  Deputy deputy{[this] { return take_turn(); }, [] {}};
};

TEST_F(DirectSending, LeavesAStrangerToTheSenders) {
  submit(kFirstDeadPeer, 0);
  pool->send_directly(deputy);
  EXPECT_EQ(pool->queued(), 1U);
  pool->end_turn();
  EXPECT_TRUE(port->await([&] { return port->blocked == 1; }));
}

TEST_F(DirectSending, APeerThatHasJustDiedHoldsUpNoOther) {
  pool->heard_from(peer(kFirstDeadPeer), now());
  submit(kFirstDeadPeer, 0);
  submit(1, 1);
  deputys_work = [&] {
    submit(kFirstDeadPeer, 0);
    submit(1, 2);
    pool->end_turn();
    EXPECT_TRUE(port->await([&] { return port->sent == std::vector<uint32_t>{1, 2}; }));
    port->interrupt_transmitters();
  };
  pool->send_directly(deputy);
  EXPECT_FALSE(deputys_work);
  EXPECT_TRUE(port->await([&] { return port->blocked == 1 && port->lost == 2; }));

  while (pool->queued() > 0) std::this_thread::yield();  // a sender counts a MAD until after its write

  // It is known to fail now.
  submit(kFirstDeadPeer, 0);
  pool->send_directly(deputy);
  EXPECT_EQ(pool->queued(), 1U);
}

TEST_F(DirectSending, ThePoolOutlastsABlockedWrite) {
  pool->heard_from(peer(kFirstDeadPeer), now());
  submit(kFirstDeadPeer, 0);
  SenderPool& senders = *pool;
  std::jthread closer;
  deputys_work = [&] { closer = std::jthread([this] { pool.reset(); }); };
  senders.send_directly(deputy);
  EXPECT_TRUE(port->await([&] { return port->lost == 1; }));
}

}  // namespace
}  // namespace madmux
