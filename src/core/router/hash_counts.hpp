#pragma once

#include "src/core/router/id_index.hpp"
#include "src/core/router/slab.hpp"

namespace madmux {

// How often each hash is present. There may be one for every route, so it grows and shrinks in small steps,
// as the routes' own tables do.
class HashCounts {
 public:
  bool contains(uint64_t hash) const { return find(hash) != kNone; }
  void prefetch(uint64_t hash) const { index_.prefetch(hash); }

  void add(uint64_t hash, int change) {
    const uint32_t id = find(hash);
    if (id == kNone) return index_.insert(hash, counts_.add({hash, change}));
    if ((counts_[id].count += change) != 0) return;
    index_.erase(hash, id);
    counts_.remove(id);
  }

 private:
  struct Entry {
    uint64_t hash = 0;
    int count = 0;
  };
  uint32_t find(uint64_t hash) const {
    return index_.find(hash, [&](uint32_t id) { return counts_[id].hash == hash; });
  }

  Slab<Entry> counts_;
  IdIndex index_;
};

}  // namespace madmux
