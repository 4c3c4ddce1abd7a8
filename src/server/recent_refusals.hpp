#pragma once

#include <algorithm>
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

// The counters say how often, and this says to whom. Whoever has caused the most entries makes room, with the
// one that has not recurred for longest. The fabric counts as one sender.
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
    const ClientId sender = seen.sender != kNoClient ? seen.payer : kNoClient;
    Entries& entries = by_sender_[sender];
    const auto [found, is_new] = by_key_.try_emplace({sender, key});
    if (is_new) found->second = entries.insert(entries.begin(), RecentRefusal{key});
    entries.splice(entries.begin(), entries, found->second);
    RecentRefusal& entry = entries.front();
    entry = {key,
             entry.count + 1,
             std::chrono::steady_clock::now(),
             seen.fate,
             kind,
             sender != kNoClient ? sender : seen.receiver};
    if (by_key_.size() > kCapacity) make_room();
  }

  // The latest first.
  std::vector<RecentRefusal> all() const {
    std::vector<RecentRefusal> all;
    for (const auto& [sender, entries] : by_sender_) all.insert(all.end(), entries.begin(), entries.end());
    std::ranges::stable_sort(all, std::greater{}, &RecentRefusal::time);
    return all;
  }

 private:
  using Entries = std::list<RecentRefusal>;

  void make_room() {
    const auto largest = std::ranges::max_element(by_sender_, {}, [](const auto& one) {
      return std::pair(one.second.size(), Instant::max() - one.second.back().time);
    });
    by_key_.erase({largest->first, largest->second.back().key});
    largest->second.pop_back();
    if (largest->second.empty()) by_sender_.erase(largest);
  }

  std::map<ClientId, Entries> by_sender_;
  std::map<std::pair<ClientId, RecentRefusal::Key>, Entries::iterator> by_key_;
};

}  // namespace madmux
