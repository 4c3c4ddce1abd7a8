#pragma once

#include "src/core/common/keyed_hash.hpp"
#include "src/core/common/saved_map.hpp"

namespace madmux::cm {

// Numbers IDs and events. An ID's PSN, comm ID and port are hashes of its number under a saved secret, so a
// call that is repeated after a restart does the same again.
class Numbers {
 public:
  Numbers(SavedTables& tables, uint64_t secret) : saved_(tables, Table::Numbers) { saved_.put(0, {secret}); }

  uint64_t next(uint64_t count = 1) { return (saved_.edit(0).next += count) - count; }  // the first of them
  bool has_given(uint64_t number) const { return number != 0 && number < saved_.at(0).next; }
  uint64_t hash(uint64_t id, uint64_t salt = 0) const { return KeyedHash(saved_.at(0).secret)(id, salt); }
  bool is_sound() const { return saved_.at(0).next > 0 && saved_.at(0).next < kLargest; }

 private:
  static constexpr uint64_t kLargest = uint64_t{1} << 61;
  struct Record {
    uint64_t secret = 0, next = 1;
    static void members(auto& io, auto& self) { io(self.secret, self.next); }
  };
  SavedMap<Record> saved_;
};

}  // namespace madmux::cm
