#include "src/core/router/id_index.hpp"

#include <utility>

namespace madmux {
namespace {
constexpr size_t kSpareSlots = 8;
}

void IdIndex::Shard::place(Slot slot) {
  size_t at = home(slot.tag);
  while (slots[at].id() != kNone) at = after(at);
  slots[at] = slot;
}

void IdIndex::Shard::refit() {
  for (const Slot slot : std::exchange(slots, std::vector<Slot>(used * 7 / 4 + kSpareSlots))) {
    if (slot.id() != kNone) place(slot);
  }
}

void IdIndex::insert(uint64_t hash, uint32_t id) {
  Shard& shard = shards_[shard_of(hash)];
  if (++shard.used * 4 > shard.slots.size() * 3) shard.refit();
  shard.place({tag_of(hash), static_cast<uint16_t>(id), static_cast<uint16_t>(id >> 16)});
}

void IdIndex::erase(uint64_t hash, uint32_t id) {
  Shard& shard = shards_[shard_of(hash)];
  size_t hole = shard.home(tag_of(hash));
  while (shard.slots[hole].id() != id) hole = shard.after(hole);
  // Pull back every later entry that a search would no longer reach across the hole.
  for (size_t at = shard.after(hole); shard.slots[at].id() != kNone; at = shard.after(at)) {
    const size_t home = shard.home(shard.slots[at].tag);
    const bool reachable = hole < at ? hole < home && home <= at : hole < home || home <= at;
    if (!reachable) shard.slots[std::exchange(hole, at)] = shard.slots[at];
  }
  shard.slots[hole] = {};
  if ((--shard.used + kSpareSlots) * 8 < shard.slots.size()) shard.refit();
}

}  // namespace madmux
