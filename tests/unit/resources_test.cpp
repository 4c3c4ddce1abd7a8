// How the daemon judges its descriptors, its memory, its lateness and whether a process lives.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <random>
#include <set>
#include <thread>

#include "src/base/descriptors.hpp"
#include "src/base/memory.hpp"
#include "src/base/process.hpp"
#include "src/core/router/slab.hpp"
#include "src/server/intake.hpp"
#include "tests/support/child.hpp"
#include "tests/unit/scratch_dir.hpp"

namespace madmux::test {
namespace {

using namespace std::chrono_literals;
constexpr size_t kMiB = size_t{1} << 20;

TEST(Descriptors, EachUserLeavesSomeToTheNextAtAnyLimit) {
  for (size_t limit = 10; limit < 100'000; ++limit) {
    const auto ceiling = [limit](DescriptorUser user) { return descriptor_ceiling(user, limit); };
    ASSERT_LE(ceiling(DescriptorUser::Client) + 2, ceiling(DescriptorUser::Caller)) << limit;
    ASSERT_LE(ceiling(DescriptorUser::Caller) + 2, ceiling(DescriptorUser::Sender)) << limit;
    ASSERT_LE(ceiling(DescriptorUser::Sender) + 2, ceiling(DescriptorUser::Operator)) << limit;
    ASSERT_LE(ceiling(DescriptorUser::Operator) + 4, limit);
  }
  EXPECT_EQ(descriptor_ceiling(DescriptorUser::Client, 3), 0U);
}

TEST(Liveness, AProcessLivesUntilAllOfItsThreadsHaveEnded) {
  Child child([] {
    std::thread([] { ::pause(); }).detach();
    return static_cast<int>(::syscall(SYS_exit, 0));  // this thread alone
  });
  const std::string own = "/proc/" + std::to_string(child.pid());
  ASSERT_TRUE(eventually([&] { return read_file(own + "/stat").find(") Z") != std::string::npos; }));
  const ProcessId process = identify_process(child.pid());
  EXPECT_TRUE(is_running(process));
  EXPECT_EQ(read_file(own + "/cmdline"), "");
  EXPECT_EQ(read_file(proc_directory_of(child.pid()) + "/cmdline"), read_file("/proc/self/cmdline"));
  child.signal(SIGKILL);
  EXPECT_TRUE(eventually([&] { return !is_running(process); }));
}

TEST(Liveness, ALackOfDescriptorsEndsNoProcess) {
  const ProcessId self = identify_process(::getpid());
  rlimit before{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit none{0, before.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
  const bool running = is_running(self);
  ::setrlimit(RLIMIT_NOFILE, &before);
  EXPECT_TRUE(running);
}

TEST(GroupMemory, HeedsEveryGroupAboveAndCountsCacheAsFree) {
  const ScratchDir root;
  const auto set = [&](const std::string& file, size_t bytes) {
    root.write("sys/fs/cgroup/" + file, std::to_string(bytes) + "\n");
  };
  root.write("proc/self/cgroup", "1:name=systemd:/other\n0::/a.slice/b.service\n");
  root.write("sys/fs/cgroup/a.slice/b.service/memory.max", "max\n");
  GroupMemory memory(root.path());
  memory.find_limits();
  EXPECT_TRUE(memory.has_room(kMiB * kMiB));

  set("a.slice/memory.max", 80 * kMiB);
  set("a.slice/memory.current", 60 * kMiB);
  memory.find_limits();
  EXPECT_TRUE(memory.has_room(10 * kMiB));
  EXPECT_FALSE(memory.has_room(10 * kMiB + 1));
  EXPECT_TRUE(memory.has_room(15 * kMiB, 2));
  root.write("sys/fs/cgroup/a.slice/memory.stat", "anon 9999\nshmem 9999\ninactive_file 5\nactive_file 2\n");
  EXPECT_TRUE(memory.has_room(10 * kMiB + 7));
  EXPECT_FALSE(memory.has_room(10 * kMiB + 8));

  root.write("proc/self/cgroup", "0::/\n");  // as in a container
  set("memory.max", 16 * kMiB);
  set("memory.current", 13 * kMiB);
  memory.find_limits();
  EXPECT_FALSE(memory.has_room(0));
}

TEST(PeakWatch, SpeaksAFewTimesOnTheWayDownAndNeverInChurn) {
  PeakWatch watch;
  size_t times = 0;
  for (size_t load = 0; load < 1'000'000; ++load) times += watch.has_passed(load % 1000) ? 1 : 0;
  EXPECT_EQ(times, 0U);
  for (size_t load = 1'000'000; load > 0; --load) times += watch.has_passed(load) ? 1 : 0;
  EXPECT_EQ(times, 9U);
}

TEST(Slab, GivesTheLowestFreeIdAndFreesWhatAPeakTook) {
  Slab<uint32_t> slab;
  for (uint32_t id = 0; id < 20'000; ++id) ASSERT_EQ(slab.add(id), id);
  std::set<uint32_t> free;
  std::minstd_rand random(1);
  for (int step = 0; step < 20'000; ++step) {
    const uint32_t id = random() % 20'000;
    if (free.insert(id).second) slab.remove(id);
    if (step % 3 != 0) continue;
    const uint32_t lowest = free.extract(free.begin()).value();
    ASSERT_EQ(slab.add(lowest), lowest);
  }
  for (uint32_t id = 0; id < 20'000; ++id) {
    ASSERT_EQ(slab.contains(id), !free.contains(id));
    if (free.contains(id)) slab.add(id, id);
  }
  for (uint32_t id = 0; id < 20'000; ++id) {
    ASSERT_EQ(slab[id], id);
    if (id % 1000 != 0) slab.remove(id);
  }
  EXPECT_LT(slab.capacity(), 2000U);
  EXPECT_EQ(slab[19'000], 19'000U);
}

TEST(Intake, TimersWaitForAPollThatBeganAfterThem) {
  Intake intake;
  const Instant start{1h};
  intake.end_turn(start);
  EXPECT_EQ(intake.end_turn(start + 1min), start);
  EXPECT_EQ(intake.end_turn(start + 2min), start + 1min);
}

TEST(Intake, TimersWaitForABacklogHoweverSlowlyItIsReadButNotForAFlood) {
  static Duration worked;
  Intake intake;
  Instant now{1h};
  const auto busy_turn = [&](Duration work) {
    intake.note_backlog();
    worked += work;
    return intake.end_turn(now += 1s, [] { return worked; });
  };
  intake.end_turn(now);
  const Instant before = intake.end_turn(now);
  for (int turn = 0; turn < 500; ++turn) ASSERT_EQ(busy_turn(1ms), before);
  const Instant last_busy = now;
  EXPECT_EQ(intake.end_turn(now += 1s), last_busy);
  for (int turn = 0; turn < 500; ++turn) {
    const Instant read_until = busy_turn(100ms);
    ASSERT_GT(read_until, now - 22s);
  }
}

}  // namespace
}  // namespace madmux::test
