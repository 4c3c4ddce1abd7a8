#pragma once

// What everything in one simulation shares: virtual time, chance and the fabric.

#include <fmt/format.h>

#include <functional>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "proto/cm.hpp"
#include "src/core/common/types.hpp"

namespace madmux::faults {

using namespace std::chrono_literals;

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw Violation(fmt::format(format, std::forward<Args>(args)...));
}

// SplitMix64. The standard distributions differ between libraries, and a seed must replay anywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
  uint32_t below(size_t bound) { return static_cast<uint32_t>(next() % bound); }
  bool percent(unsigned chance) { return below(100) < chance; }
  // Every order of magnitude down to a thousandth of `longest` is as likely.
  Duration up_to(Duration longest) {
    const int64_t bound = longest.count() >> below(10);
    return Duration(next() % (bound + 1));
  }
  template <typename Items>
  auto& pick(Items& items) {
    return *std::next(items.begin(), below(items.size()));
  }

 private:
  uint64_t state_;
};

class Actor;

// What a MAD's sender knew and meant. It travels beside the MAD, where no router can see or change it.
struct Truth {
  Actor* from = nullptr;      // null for a daemon
  const Actor* to = nullptr;  // null until the sender has heard from its peer
  Gid to_gid{};               // zero if the sender means no one in particular
  uint64_t from_connection = 0, to_connection = 0;
};

struct Letter {
  Envelope envelope{};
  Truth truth{};
  unsigned daemon_run = 0;  // which run of its daemon gave it to a client
};

struct Faults {
  unsigned loss_percent = 0, copy_percent = 0, late_percent = 0;
  unsigned send_failure_percent = 0;
  unsigned rtu_loss_percent = 0;                                     // on top of the loss of any MAD
  unsigned slow_command_percent = 0, command_failure_per_mille = 0;  // in the kernel's CM
};

// How often each thing happened, to show that the simulation is not idling. The names are literals, which
// their addresses tell apart faster than their text does.
class Tally {
 public:
  uint64_t& operator[](std::string_view what) {
    return counts_.try_emplace(what.data(), what, 0).first->second.second;
  }
  std::map<std::string_view, uint64_t> by_name() const;

 private:
  std::unordered_map<const char*, std::pair<std::string_view, uint64_t>> counts_;
};

class World {
 public:
  World(uint64_t seed, Tally& totals, bool with_trace) : random(seed), tally(totals), tracing(with_trace) {}

  Instant now() const { return now_; }
  void at(Instant time, std::function<void()> action);
  void after(Duration delay, std::function<void()> action) { at(now_ + delay, std::move(action)); }
  bool step(Instant limit = Instant::max());  // false if nothing is due by `limit`
  uint64_t steps() const { return steps_; }
  uint64_t new_serial() { return ++serials_; }

  void plug_in(const Gid& gid, std::function<void(const Letter&)> receiver);
  void cut_off(const Gid& gid, Duration time) { plugs_.at(gid).cut_until = now_ + time; }
  bool is_cut_off(const Gid& gid) const { return plugs_.contains(gid) && now_ < plugs_.at(gid).cut_until; }
  void transmit(const Letter& letter);
  const std::vector<Gid>& addresses() const { return addresses_; }

  // Adds to the digest, by which two runs of a seed are compared.
  void trace(std::string_view place, std::string_view what, const Envelope& envelope);
  uint64_t digest() const { return digest_; }

  Random random;
  Faults faults;
  std::set<uint64_t> host_guids;  // under which programs connect
  Tally& tally;
  const bool tracing;

 private:
  struct Plug {
    std::function<void(const Letter&)> receiver;
    Instant cut_until{};
  };

  Instant now_{1h};
  std::multimap<Instant, std::function<void()>> agenda_;
  std::map<Gid, Plug> plugs_;
  std::vector<Gid> addresses_;
  uint64_t steps_ = 0, serials_ = 0, digest_ = 0;
};

}  // namespace madmux::faults
