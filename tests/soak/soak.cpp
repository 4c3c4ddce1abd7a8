// The real daemon under churn, beside a stalled and a flooding guest, killed again and again.

#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <random>
#include <set>
#include <thread>

#include "src/base/numbers.hpp"
#include "tests/daemon/common.hpp"

namespace madmux::test {
namespace {

using namespace std::chrono_literals;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kSanitized = true;  // slow, and it keeps what is freed
#else
constexpr bool kSanitized = false;
#endif
constexpr uint32_t kGuests = kSanitized ? 100 : 1000, kKills = kSanitized ? 10 : KILLS;
constexpr uint32_t kStalled = kGuests, kFlooder = kGuests + 1, kWire = kGuests + 2;
constexpr size_t kHeld = 4 * kGuests, kBatch = 16;

Gid address_of(uint32_t place) { return gid(fmt::format("2001:db8::{:x}", place + 1)); }

struct Pair {
  uint32_t from, to;  // guests, or `to` is kWire
  End active, passive;
};

struct Footprint {
  uint64_t descriptors, memory_kib;
};

class Soak : public testing::Test {
 protected:
  void join() {
    for (uint32_t place = 0; place < kWire; ++place) guests_.push_back(daemon_.guest(address_of(place)));
    for (uint32_t id = 1; id <= 400; ++id) {
      const Gid target = address_of(id % 2 == 0 ? kStalled : kWire + id);
      const auto frame =
          frame_of(End{.gid = address_of(kFlooder), .id = id, .peer_gid = target}.make(Kind::Req));
      flood_.insert(flood_.end(), frame.begin(), frame.end());
    }
  }

  // Opens a batch of connections, and closes the oldest if more than `held` are open.
  void churn(size_t held) {
    flood();
    if (held > 0) open_batch();
    if (open_.size() > held) close_batch();
  }

  void churn_until_killed() {
    std::jthread killer([this, pid = daemon_.process().pid(), delay = random_() % 200'000 * 1us] {
      std::this_thread::sleep_for(delay);
      killed_ = true;
      ::kill(pid, SIGKILL);
    });
    try {
      for (;;) churn(kHeld);
    } catch (const std::runtime_error&) {
      if (!killed_) throw;
    }
  }

  // Guests come back without a word. What the kill caught halfway is withdrawn.
  void restart() {
    daemon_.restart(SIGKILL);
    killed_ = false;
    flooded_ = 0;
    for (GuestLink& guest : guests_) guest = daemon_.guest();
    for (const Pair& pair : std::exchange(in_flight_, {})) {
      guests_[pair.from].send(pair.active.make_timeout_rej());
      if (pair.to != kWire) guests_[pair.to].send(pair.passive.make(Kind::Rej));
    }
  }

  // What the daemon has open. Sockets and pipes go without their inodes, which differ from run to run.
  std::multiset<std::string> descriptors() {
    std::multiset<std::string> targets;
    for (const auto& fd :
         std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", daemon_.process().pid()))) {
      std::error_code closed;
      const std::string target = std::filesystem::read_symlink(fd, closed);
      if (!closed) targets.insert(target.starts_with("anon") ? target : target.substr(0, target.find(':')));
    }
    return targets;
  }

  // One look may catch a file that is only being read, as the cgroup's are at the start and at intervals.
  std::multiset<std::string> lasting_descriptors() {
    const auto before = descriptors();
    daemon_.figure("status", "connections");  // the worker has come round
    std::multiset<std::string> both;
    std::ranges::set_intersection(before, descriptors(), std::inserter(both, both.end()));
    return both;
  }

  Footprint footprint() {
    const std::string status = read_file(fmt::format("/proc/{}/status", daemon_.process().pid()));
    return {descriptors().size(), std::stoull(status.substr(status.find("RssAnon:") + 8))};
  }

  // The peer answers every farewell, so that none waits for a timer.
  void leave() {
    guests_.clear();
    ASSERT_TRUE(eventually(
        [this] {
          while (const auto heard = daemon_.wire().receive(0s)) {
            const Mad& mad = heard->mad;
            const Kind answer = kind_of(mad) == Kind::Dreq ? Kind::Drep : Kind::Rej;
            daemon_.wire().send(
                {heard->destination,
                 heard->source,
                 {},
                 make_message(answer, 0, mad.get32(header::remote_id), mad.get32(header::local_id))});
          }
          return daemon_.figure("status", "connections") == 0;
        },
        120s));
  }

  TestDaemon daemon_{{.wire = true}};
  std::deque<Pair> open_;
  size_t closed_ = 0;

 private:
  void flood() {
    const int socket = guests_[kFlooder].fd();
    std::array<uint8_t, 16384> replies;
    while (::recv(socket, replies.data(), replies.size(), MSG_DONTWAIT) > 0) continue;
    const size_t at = flooded_ % flood_.size();
    flooded_ +=
        std::max<ssize_t>(0, ::send(socket, &flood_[at], flood_.size() - at, MSG_DONTWAIT | MSG_NOSIGNAL));
  }

  // Skips what is left over from the flood and from earlier kills.
  void await(uint32_t place, End& end, Kind kind, uint32_t sender_qpn) {
    for (const auto deadline = sim::Clock::now() + sim::kTimeout; !killed_ && sim::Clock::now() < deadline;) {
      const auto heard = place == kWire ? daemon_.wire().receive(5ms) : guests_[place].receive(5ms);
      if (!heard || kind_of(heard->mad) != kind || heard->source != end.peer_gid) continue;
      const Mad& mad = heard->mad;
      if (kind == Kind::Req ? mad.get(req::qpn) == sender_qpn : mad.get(header::remote_id) == end.id)
        return end.learn(*heard);
    }
    throw std::runtime_error(
        fmt::format("no {} came for ID {} of {}", name_of(kind), end.id, end.gid.to_string()));
  }

  void step(Pair& pair, Kind kind) {
    const bool forth = kind != Kind::Rep && kind != Kind::Drep;
    const uint32_t from = forth ? pair.from : pair.to;
    const End& sender = forth ? pair.active : pair.passive;
    from == kWire ? send(daemon_.wire(), sender, kind) : send(guests_[from], sender, kind);
    await(forth ? pair.to : pair.from, forth ? pair.passive : pair.active, kind, sender.qpn);
  }

  // Every guest counts its IDs from 1, so most need translating.
  void open_batch() {
    for (size_t i = 0; i < kBatch; ++i) {
      const uint32_t from = random_() % kGuests, to = i % 2 == 0 ? kWire : (from + 1) % kGuests;
      in_flight_.push_back({from,
                            to,
                            {.gid = address_of(from), .id = ++last_ids_[from], .peer_gid = address_of(to)},
                            {.gid = address_of(to), .id = ++last_ids_[to], .peer_gid = address_of(from)}});
    }
    for (const Kind kind : {Kind::Req, Kind::Rep, Kind::Rtu}) {
      for (Pair& pair : in_flight_) step(pair, kind);
    }
    open_.insert(open_.end(), in_flight_.begin(), in_flight_.end());
    in_flight_.clear();
  }

  // A connection leaves the list only once a LAP has shown that it is there, so no kill can hide a loss.
  void close_batch() {
    for (size_t i = 0; i < kBatch && !open_.empty(); ++i, ++closed_) {
      step(open_.front(), Kind::Lap);
      in_flight_.push_back(open_.front());
      open_.pop_front();
    }
    for (const Kind kind : {Kind::Dreq, Kind::Drep}) {
      for (Pair& pair : in_flight_) step(pair, kind);
    }
    in_flight_.clear();
  }

  std::mt19937 random_{1};
  std::vector<GuestLink> guests_;
  std::vector<uint32_t> last_ids_ = std::vector<uint32_t>(kWire + 1);
  std::vector<Pair> in_flight_;
  std::vector<uint8_t> flood_;
  size_t flooded_ = 0;
  std::atomic<bool> killed_ = false;
};

TEST_F(Soak, KillsLoseNoEstablishedConnectionAndNothingLeaks) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  if (files.rlim_max < 2 * kGuests)
    GTEST_SKIP() << "needs " << 2 * kGuests << " descriptors; raise `ulimit -Hn`";

  const char* wanted = std::getenv("MADMUX_SOAK_KILLS");
  const uint64_t kills = wanted ? parse_number(wanted).value() : kKills;
  const auto churn_through = [this](size_t connections) {
    for (const size_t until = closed_ + connections; closed_ < until;) churn(kHeld);
    return footprint();
  };
  const auto idle = lasting_descriptors();
  join();
  const Footprint first = churn_through(2 * kHeld);
  for (uint64_t kill = 0; kill < kills; ++kill) {
    churn_until_killed();
    restart();
  }
  const Footprint last = churn_through(8 * kHeld);
  while (!open_.empty()) churn(0);
  fmt::print("{} guests, {} kills, {} connections; descriptors {} and {}; memory {} and {} KiB\n", kGuests,
             kills, closed_, first.descriptors, last.descriptors, first.memory_kib, last.memory_kib);
  leave();
  EXPECT_TRUE(eventually([&] { return descriptors() == idle; }))
      << fmt::format("idle: {}\nnow: {}", idle, descriptors());
  if (!kSanitized) {
    EXPECT_LT(last.memory_kib, first.memory_kib * 3 / 2);
  }
}

}  // namespace
}  // namespace madmux::test
