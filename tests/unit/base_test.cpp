#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <map>
#include <random>

#include "proto/mad.hpp"
#include "src/base/process.hpp"
#include "src/base/text.hpp"
#include "src/base/unique_fd.hpp"
#include "src/core/router/id_index.hpp"

namespace madmux {
namespace {

TEST(MadField, HasJustItsOwnBitsAtEveryPlace) {
  constexpr uint64_t kPattern = 0xd3a5'96c7'1e2f'48b1;
  for (size_t first = 0; first < 8 * kMadSize; ++first) {
    for (const uint8_t bits : {1, 5, 24, 64}) {
      if (first + bits > 8 * kMadSize || first % 8 + bits > 64) continue;
      Mad mad;
      mad.bytes.fill(0x5a);
      Mad expected = mad;
      for (size_t bit = first; bit < first + bits; ++bit) {
        const unsigned mask = 0x80 >> bit % 8;
        uint8_t& byte = expected.bytes.at(bit / 8);
        byte = (kPattern >> (first + bits - 1 - bit) & 1) != 0 ? byte | mask : byte & ~mask;
      }
      const Field field{static_cast<uint8_t>(first / 8), bits, static_cast<uint8_t>(first % 8)};
      mad.set(field, kPattern);
      ASSERT_EQ(mad, expected) << "bit " << first;
      ASSERT_EQ(mad.get(field), kPattern & field.mask());
    }
  }
}

TEST(Printable, KeepsOrdinaryText) {
  EXPECT_EQ(printable("vm-1 \"é\" 仮想 🙂"), "vm-1 \"é\" 仮想 🙂");
}

TEST(Printable, DisarmsWhatATerminalOrLogWouldActOn) {
  EXPECT_EQ(printable("a\nb\x1b[2J\x7f"), "a\\x0ab\\x1b[2J\\x7f");
  EXPECT_EQ(printable("\xc2\x9b"), "\\xc2\\x9b");                                // CSI
  EXPECT_EQ(printable(std::string{'\xe2', '\x80', '\xae'}), "\\xe2\\x80\\xae");  // right-to-left override
  EXPECT_EQ(printable("\xc0\xaf\xed\xa0\x80\xe2"), "\\xc0\\xaf\\xed\\xa0\\x80\\xe2");  // not UTF-8
}

TEST(ProcessId, TellsAProcessFromAnotherWithItsPid) {
  const ProcessId self = identify_process(::getpid());
  EXPECT_TRUE(is_running(self));
  EXPECT_FALSE(is_running({self.pid, self.start_ticks + 1}));
}

TEST(ProcessId, AZombieIsNotRunning) {
  const pid_t child = ::fork();
  ASSERT_GE(child, 0);  // to kill(), -1 means every process
  if (child == 0) ::_exit(::pause());
  const ProcessId id = identify_process(child);
  EXPECT_TRUE(is_running(id));
  ::kill(child, SIGKILL);
  siginfo_t info;
  ::waitid(P_PID, child, &info, WEXITED | WNOWAIT);
  EXPECT_FALSE(is_running(id));
  ::waitpid(child, nullptr, 0);
}

TEST(Credentials, ComeFromTheSocket) {
  int ends[2];
  ASSERT_EQ(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  const UniqueFd near(ends[0]), far(ends[1]);
  const Credentials who = credentials_of_peer(near.get()).value_or(Credentials{});
  EXPECT_EQ(who.process, identify_process(::getpid()));
  EXPECT_EQ(who.uid, ::geteuid());
  EXPECT_EQ(who.groups.at(0), ::getegid());
}

TEST(IdIndex, AgreesWithAMapWhileOneShardGrowsAndShrinks) {
  IdIndex index;
  std::map<uint32_t, uint64_t> hashes;
  std::mt19937 random(1);
  for (int step = 0; step < 60'000; ++step) {
    const uint32_t id = random() % 2000;
    const bool growing = step / 15'000 % 2 == 0;
    const auto known = hashes.find(id);
    if (known == hashes.end()) {
      // Few values, so that chains collide and wrap around.
      if (growing) index.insert(hashes[id] = (random() % 512) << 23, id);
      continue;
    }
    const auto is_it = [id](uint32_t candidate) { return candidate == id; };
    ASSERT_EQ(index.find(known->second, is_it), id);
    if (growing && random() % 4 != 0) continue;
    index.erase(known->second, id);
    ASSERT_EQ(index.find(known->second, is_it), kNone);
    hashes.erase(known);
  }
}

}  // namespace
}  // namespace madmux
