#pragma once

#include <vector>

#include "src/core/common/types.hpp"

namespace madmux {

// A hash index over slab IDs. It holds no keys: the caller compares those. It is split into shards that
// grow and shrink alone, so that no insertion pays for rehashing a million entries.
class IdIndex {
 public:
  void insert(uint64_t hash, uint32_t id);
  void erase(uint64_t hash, uint32_t id);
  // In a large index each operation waits for memory. This lets several wait at once.
  void prefetch(uint64_t hash) const {
    const Shard& shard = shards_[shard_of(hash)];
    __builtin_prefetch(shard.slots.data() + shard.home(tag_of(hash)));
  }

  template <typename Matches>
  uint32_t find(uint64_t hash, Matches matches) const {
    const Shard& shard = shards_[shard_of(hash)];
    if (shard.slots.empty()) return kNone;
    const uint16_t tag = tag_of(hash);
    for (size_t at = shard.home(tag); shard.slots[at].id() != kNone; at = shard.after(at)) {
      if (shard.slots[at].tag == tag && matches(shard.slots[at].id())) return shard.slots[at].id();
    }
    return kNone;
  }

 private:
  // Six bytes. The tag places the entry, and spares most comparisons up to millions of entries.
  struct Slot {
    uint16_t tag = 0;
    uint16_t id_low = UINT16_MAX, id_high = UINT16_MAX;

    uint32_t id() const { return uint32_t{id_high} << 16 | id_low; }
  };
  struct Shard {
    std::vector<Slot> slots;
    size_t used = 0;

    size_t home(uint16_t tag) const { return uint64_t{tag} * slots.size() >> 16; }
    size_t after(size_t at) const { return at + 1 == slots.size() ? 0 : at + 1; }
    void place(Slot slot);
    void refit();
  };

  static size_t shard_of(uint64_t hash) { return hash >> 58; }
  static uint16_t tag_of(uint64_t hash) { return static_cast<uint16_t>(hash >> 16); }

  std::vector<Shard> shards_{64};  // more would leave the heap full of holes as they grow
};

}  // namespace madmux
