#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "src/core/router/outputs.hpp"

namespace madmux {

// What was lately refused or dropped between two addresses, or has failed between them, for one reason.
struct RecentRefusal {
  struct Key {
    PortId port = 0;
    Gid source{}, destination{};  // a registration has only the first
    Refusal reason{};             // none for a failure, and for a request that nobody listens for
    std::optional<uint64_t> service_id{};
    std::optional<Failure> failure{};
    bool passive = false;  // a failure's client is the destination

    auto operator<=>(const Key&) const = default;
  };
  Key key{};
  uint64_t count = 0;
  bool was_on_port = false;  // a refused GID, the first time
  pid_t pid = 0;             // of a failure's client, which may have ended by the time that anybody asks
  std::string command{};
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

  void note(const Observation& seen, bool is_on_port = false) {
    if (seen.fate == Fate::Delivered || seen.fate == Fate::Transmitted) return;
    const Envelope& envelope = *seen.envelope;
    const auto kind = kind_of(envelope.mad);
    if (!seen.reason && !(kind && is_request(*kind))) return;
    RecentRefusal::Key key{seen.port, envelope.source, envelope.destination, seen.reason};
    if (!seen.reason) key.service_id = envelope.mad.get(req::service_id);  // a SIDR_REQ has it there too
    const ClientId sender = seen.sender != kNoClient ? seen.payer : kNoClient;
    update(sender, key, [&](RecentRefusal& entry) {
      if (entry.count == 1) entry.was_on_port = is_on_port;
      entry.fate = seen.fate;
      entry.kind = kind;
      entry.client = sender != kNoClient ? sender : seen.receiver;
    });
  }

  void note(const Attempt& request, Reason reason) {
    update(kNoClient, {request.port, request.peer, request.local, reason, request.service_id},
           [&](RecentRefusal& entry) {
             entry.fate = Fate::Answered;
             entry.client = request.client;
           });
  }

  void note(const Attempt& attempt, const Failure& failure, std::string (*command_of)(pid_t)) {
    RecentRefusal::Key key{attempt.port,       attempt.local, attempt.peer,   {},
                           attempt.service_id, failure,       attempt.passive};
    if (attempt.passive) std::swap(key.source, key.destination);
    update(attempt.client, key, [&](RecentRefusal& entry) {
      if (std::exchange(entry.pid, attempt.pid) != attempt.pid) entry.command = command_of(attempt.pid);
      entry.client = attempt.client;
    });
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

  void update(ClientId sender, const RecentRefusal::Key& key, const auto& fill) {
    Entries& entries = by_sender_[sender];
    const auto [found, is_new] = by_key_.try_emplace({sender, key});
    if (is_new) found->second = entries.insert(entries.begin(), RecentRefusal{key});
    entries.splice(entries.begin(), entries, found->second);
    RecentRefusal& entry = entries.front();
    ++entry.count;
    entry.time = std::chrono::steady_clock::now();
    fill(entry);
    if (by_key_.size() > kCapacity) make_room();
  }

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
