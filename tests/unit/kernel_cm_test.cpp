// The parts of src/kernel_cm that need no RDMA device.

#include <gtest/gtest.h>
#include <unistd.h>

#include <future>
#include <semaphore>

#include "src/base/event_loop.hpp"
#include "src/core/kernel/schedule.hpp"
#include "src/kernel_cm/command_pool.hpp"
#include "src/kernel_cm/receipts.hpp"

namespace madmux::kernel {
namespace {

// Connects wait until the test ends, as they do for a dead host on iWARP.
class Pool : public testing::Test {
 protected:
  static constexpr size_t kThreads = 8;

  void TearDown() override { end_.set_value(); }

  uint64_t next_finished() {
    while (true) {
      const Instant now = monotonic_now();
      const Instant again = std::min(pool_.advance(now), now + std::chrono::seconds(1));
      if (!finished_.try_acquire_until(again)) continue;
      const auto done = pool_.take_finished();
      EXPECT_EQ(done.size(), 1U);
      pool_.release(done.at(0).slot);
      return done.at(0).answer.serial;
    }
  }

  std::promise<void> end_;
  std::counting_semaphore<> finished_{0};
  std::shared_ptr<std::atomic<size_t>> waiting_ = std::make_shared<std::atomic<size_t>>();
  CommandPool pool_{
      2 * kThreads, kThreads,
      [waiting = waiting_, end = end_.get_future().share()](uint64_t, const Command& command, size_t) {
        if (command.verb == Verb::Connect) {
          ++*waiting;
          end.wait();
        }
        return Answer{};
      },
      [this] { finished_.release(); }};
};

TEST_F(Pool, OneUsersWaitingCommandsHoldUpNoOther) {
  for (uint64_t serial = 1; serial <= 100; ++serial) pool_.submit(serial, {.verb = Verb::Connect, .user = 1});
  for (uint64_t serial = 1000; serial < 1100 || *waiting_ < kThreads / 2; ++serial) {
    pool_.submit(serial, {.verb = Verb::Accept, .user = 2});
    ASSERT_EQ(next_finished(), serial);
  }
  EXPECT_EQ(*waiting_, kThreads / 2);
}

Schedule::Job job_for(uint8_t peer, Verb verb = Verb::Destroy) {
  Schedule::Job job{.command = {.verb = verb, .user = 1}};
  job.command.remote.gid.bytes[0] = peer;
  return job;
}

size_t start_all(Schedule& schedule) {
  size_t started = 0;
  for (; schedule.has_next(); ++started) schedule.start_next();
  return started;
}

TEST(KernelSchedule, ADeadPeerLeavesThreadsForItsUsersOtherPeers) {
  Schedule schedule(256);
  for (int count = 0; count < 1000; ++count) schedule.add(job_for(1));
  EXPECT_EQ(start_all(schedule), 85U);
  schedule.add(job_for(2, Verb::Connect));
  ASSERT_TRUE(schedule.has_next());
  EXPECT_EQ(schedule.start_next().command.verb, Verb::Connect);
  schedule.finish(job_for(2).command);
  schedule.finish(job_for(1).command);
  EXPECT_EQ(start_all(schedule), 1U);
}

TEST(KernelSchedule, AnyNumberOfDeadPeersLeavesAThreadForABind) {
  for (const size_t threads : {8, 255, 256}) {
    Schedule schedule(threads);
    for (uid_t user = 1; user < 20; ++user) {
      for (uint8_t peer = 1; peer < 255; ++peer) {
        Schedule::Job job = job_for(peer);
        job.command.user = user;
        schedule.add(job);
      }
      EXPECT_LE(start_all(schedule), threads / 2);
    }
    schedule.add(job_for(0, Verb::Bind));
    EXPECT_EQ(start_all(schedule), 1U) << threads;
  }
}

TEST(KernelReceipts, TheNextRunFindsWhatTheKernelWrote) {
  auto first = Receipts::create();
  ASSERT_TRUE(first);
  first->expect_receipt(0, 41);
  first->expect_receipt(1, 42) = {};
  (first->expect_event() = {}).id = 9;
  auto second = Receipts::take_over(UniqueFd(::dup(first->fd())));
  ASSERT_TRUE(second);
  EXPECT_EQ(second->done(), std::vector<uint64_t>{42});
  ASSERT_TRUE(second->last_event());
  EXPECT_EQ(second->last_event()->event.id, 9U);

  const uint64_t serial = second->last_event()->serial;
  second->forget_all();
  EXPECT_TRUE(second->done().empty());
  EXPECT_FALSE(second->last_event());
  second->expect_event() = {};
  EXPECT_GT(second->last_event()->serial, serial);
}

TEST(KernelReceipts, AnotherLayoutIsRefused) {
  const auto first = Receipts::create();
  ASSERT_TRUE(first);
  const uint32_t version = 3;
  ASSERT_EQ(::pwrite(first->fd(), &version, sizeof version, 0), 4);
  EXPECT_FALSE(Receipts::take_over(UniqueFd(::dup(first->fd()))));
}

}  // namespace
}  // namespace madmux::kernel
