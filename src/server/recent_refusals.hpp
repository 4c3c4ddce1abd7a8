#pragma once

#include <list>
#include <map>

#include "src/core/router/outputs.hpp"

namespace madmux {

// What was lately refused or dropped between two addresses, for one reason.
struct RecentRefusal {
  struct Key {
    PortId port = 0;
    Gid source{}, destination{};  // a registration has only the first
    Refusal reason{};             // none for a request that nobody listens for
    uint64_t service_id = 0;      // of such a request

    auto operator<=>(const Key&) const = default;
  };
  Key key{};
  uint64_t count = 0;
  // The rest is of the last time.
  Instant time{};
  Fate fate = Fate::Dropped;
  std::optional<Kind> kind{};
  ClientId client = kNoClient;  // that sent it, or else that it was for
};

// The counters say how often, and this says to whom. The entry that has not recurred for longest makes room.
class RecentRefusals {
 public:
  static constexpr size_t kCapacity = 512;

  void note(const Observation& seen) {
    if (seen.fate == Fate::Delivered || seen.fate == Fate::Transmitted) return;
    const Envelope& envelope = *seen.envelope;
    const auto kind = kind_of(envelope.mad);
    if (!seen.reason && !(kind && is_request(*kind))) return;
    // A SIDR_REQ has its service ID where a REQ has.
    const RecentRefusal::Key key{seen.port, envelope.source, envelope.destination, seen.reason,
                                 seen.reason ? 0 : envelope.mad.get(req::service_id)};
    const auto [found, is_new] = by_key_.try_emplace(key);
    if (is_new) found->second = entries_.insert(entries_.begin(), RecentRefusal{key});
    entries_.splice(entries_.begin(), entries_, found->second);
    RecentRefusal& entry = entries_.front();
    entry = {key,
             entry.count + 1,
             std::chrono::steady_clock::now(),
             seen.fate,
             kind,
             seen.sender != kNoClient ? seen.payer : seen.receiver};
    if (entries_.size() <= kCapacity) return;
    by_key_.erase(entries_.back().key);
    entries_.pop_back();
  }
  const std::list<RecentRefusal>& all() const { return entries_; }  // the latest first

 private:
  std::list<RecentRefusal> entries_;
  std::map<RecentRefusal::Key, std::list<RecentRefusal>::iterator> by_key_;
};

}  // namespace madmux
