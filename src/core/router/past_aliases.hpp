#pragma once

#include <vector>

#include "src/core/router/id_index.hpp"

namespace madmux {

// Which peer last went by which ID for a client, for the most recently ended routes. An answer to a request
// names its recipient by that ID alone, and a slow client may answer after the route has ended. If the ID had
// gone to another peer meanwhile, that one would get the answer. Aliases and peers are given as hashes.
class PastAliases {
 public:
  static constexpr uint64_t kNobody =
      0;  // in place of a peer, so that not even the same one gets the alias again

  void add(uint64_t alias, uint64_t peer) {
    if (const uint32_t old = find(alias); old != kNone) forget(old);
    if (entries_.size() < kCapacity) entries_.emplace_back();
    if (entries_[next_].used) forget(next_);
    entries_[next_] = {alias, static_cast<uint32_t>(peer), true};
    index_.insert(alias, next_);
    next_ = (next_ + 1) % kCapacity;
  }

  bool was_of_another(uint64_t alias, uint64_t peer) const {
    const uint32_t place = find(alias);
    return place != kNone && entries_[place].peer != static_cast<uint32_t>(peer);
  }

 private:
  static constexpr uint32_t kCapacity = 8192;
  struct Entry {
    uint64_t alias = 0;
    uint32_t peer = 0;
    bool used = false;
  };

  uint32_t find(uint64_t alias) const {
    return index_.find(alias, [&](uint32_t place) { return entries_[place].alias == alias; });
  }
  void forget(uint32_t place) {
    index_.erase(entries_[place].alias, place);
    entries_[place].used = false;
  }

  std::vector<Entry> entries_;  // a ring
  IdIndex index_;
  uint32_t next_ = 0;
};

}  // namespace madmux
