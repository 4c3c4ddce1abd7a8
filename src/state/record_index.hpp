#pragma once

#include <array>
#include <map>
#include <vector>

#include "src/state/format.hpp"

namespace madmux {

// Where in a file each live record is, in the order of restoring. Most keys are neighbours, so it keeps them
// in pages, at about six bytes a record: a restore must fit into the memory that the daemon ran in.
class RecordIndex {
 public:
  struct Entry {
    Table table{};
    uint64_t key = 0;
    size_t offset = 0;  // 0 for one that was erased
  };

  void set(const Entry& entry);
  size_t size() const { return size_; }
  size_t size_of(Table table) const { return sizes_[static_cast<uint8_t>(table)]; }
  // Removes the first `count` entries, or a few more, and appends them.
  void take_first(size_t count, std::vector<Entry>& entries);

 private:
  static constexpr size_t kPageKeys = 32;
  struct Page {
    std::array<uint32_t, kPageKeys> words{};  // offsets, in units of kRecordAlignment
    Table table{};
    uint8_t used = 0;
  };
  using PageName = std::pair<unsigned, uint64_t>;  // the table's rank, and the keys' high bits

  std::map<PageName, Page> pages_;
  std::pair<const PageName, Page>* last_page_ = nullptr;
  std::array<size_t, 256> sizes_{};
  size_t size_ = 0;
};

}  // namespace madmux
