#include <fmt/format.h>
#include <grp.h>
#include <gtest/gtest.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "proto/mad.hpp"
#include "src/base/netlink.hpp"
#include "src/base/process.hpp"
#include "src/base/text.hpp"
#include "src/base/unique_fd.hpp"
#include "src/core/common/keyed_hash.hpp"
#include "src/core/router/id_index.hpp"
#include "tests/support/child.hpp"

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

// Their list comes before the capabilities in /proc/PID/status, and fills more than a page.
TEST(Credentials, ACapabilityCountsForAUserIn300Groups) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can join groups";
  test::Child child([] {
    constexpr uid_t kUser = 60'001;
    std::vector<gid_t> groups(300);
    std::iota(groups.begin(), groups.end(), 1'500'000'000);  // as a directory service numbers them
    if (::setgroups(groups.size(), groups.data()) != 0 || ::prctl(PR_SET_KEEPCAPS, 1) != 0 ||
        ::setuid(kUser) != 0)
      throw std::runtime_error("cannot become that user");
    for (const char* capabilities : {"cap_net_bind_service=p", "="}) {
      const std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)> sets(::cap_from_text(capabilities),
                                                                               ::cap_free);
      if (::cap_set_proc(sets.get()) != 0) throw std::runtime_error("cannot set the capabilities");
      const LowPorts low = low_ports_for({identify_process(::getpid()), kUser}, true);
      ::dprintf(STDOUT_FILENO, "%u:%s ", low.end, low.has_capability ? "yes" : "no");
    }
    const std::string status = read_small_file("/proc/self/status").value_or("");
    return status.size() > 4096 && status.find("\nnonvoluntary_ctxt_switches:") != std::string::npos ? 0 : 2;
  });
  EXPECT_EQ(child.wait(), 0) << child.err();
  EXPECT_EQ(child.out(), "1024:yes 1024:no ");
}

TEST(Credentials, AProcessOutOfSightDoesNotGetOurCapabilities) {
  EXPECT_FALSE(low_ports_for({{}, ::geteuid()}, true).has_capability);
}

TEST(KeyedHash, DependsOnTheSecretAndOnEveryBitOfItsInput) {
  std::set<uint64_t> hashes;
  for (size_t bit = 0; bit < 64; ++bit) {
    const uint64_t word = uint64_t{1} << bit;
    Gid low, high;
    low.bytes.at(bit / 8) = high.bytes.at(8 + bit / 8) = 1 << bit % 8;
    const KeyedHash hash(0), other(word);
    hashes.insert(
        {hash(word, 0), hash(0, word), hash(low), hash(high), hash(Gid{}, word), other(0), other(Gid{})});
  }
  EXPECT_EQ(hashes.size(), 7U * 64);
}

// The test plays the kernel, on the other end of a pair of sockets.
class RdmaDeviceDump : public testing::Test {
 protected:
  using Bytes = std::vector<uint8_t>;

  void SetUp() override {
    int ends[2];
    ASSERT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    near_.reset(ends[0]);
    far_.reset(ends[1]);
  }

  static Bytes joined(std::initializer_list<ByteView> parts) {
    Bytes bytes;
    for (const ByteView part : parts) {
      std::ranges::copy(part, std::back_inserter(bytes));
      bytes.resize(NLMSG_ALIGN(bytes.size()));
    }
    return bytes;
  }
  static Bytes attribute(uint16_t type, ByteView value) {
    return joined({bytes_of(rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), type}), value});
  }
  static Bytes message(uint16_t type, ByteView body) {
    return joined(
        {bytes_of(nlmsghdr{static_cast<uint32_t>(NLMSG_LENGTH(body.size())), type, 0, 1, 0}), body});
  }
  static Bytes device(const char (&name)[5], uint32_t index, uint64_t capabilities) {
    return message(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET),
                   joined({attribute(RDMA_NLDEV_ATTR_DEV_INDEX, bytes_of(index)),
                           attribute(RDMA_NLDEV_ATTR_DEV_NAME, bytes_of(name)),
                           attribute(RDMA_NLDEV_ATTR_CAP_FLAGS, bytes_of(capabilities))}));
  }

  std::string dump(const std::vector<Bytes>& datagrams) {
    for (const Bytes& datagram : datagrams) ::send(far_.get(), datagram.data(), datagram.size(), 0);
    const auto devices = dump_rdma_devices(near_.get());
    if (!devices) return ::strerrorname_np(errno);
    std::string text;
    for (const auto& [name, index, capabilities] : *devices)
      text += fmt::format("{} {} {:#x};", name, index, capabilities);
    return text;
  }

  UniqueFd near_, far_;
};

TEST_F(RdmaDeviceDump, HasTheDevicesOfAllItsParts) {
  const Bytes done = message(NLMSG_DONE, bytes_of(0));
  EXPECT_EQ(dump({done}), "");
  EXPECT_EQ(dump({joined({device("rxe0", 0, 1), device("rxe1", 7, uint64_t{3} << 38)}), device("siw0", 9, 0),
                  done}),
            "rxe0 0 0x1;rxe1 7 0xc000000000;siw0 9 0x0;");
}

TEST_F(RdmaDeviceDump, IsNeverTakenForWholeWhenItIsNot) {
  const Bytes first = device("rxe0", 0, 0);
  EXPECT_EQ(dump({message(NLMSG_ERROR, bytes_of(-EPERM))}), "EPERM");
  EXPECT_EQ(dump({first, message(NLMSG_DONE, bytes_of(-ENOMEM))}), "ENOMEM");
  EXPECT_EQ(dump({first}), "EAGAIN");
  EXPECT_EQ(dump({Bytes(first.begin(), first.end() - 4)}), "EBADMSG");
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
