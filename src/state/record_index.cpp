#include "src/state/record_index.hpp"

#include <algorithm>

namespace madmux {
namespace {

// Unknown tables come last, for the core to refuse.
unsigned rank_of(Table table) {
  const auto* place = std::find(kRestoreOrder.begin(), kRestoreOrder.end(), table);
  return (place - kRestoreOrder.begin()) << 8 | static_cast<uint8_t>(table);
}

}  // namespace

void RecordIndex::set(const Entry& entry) {
  const PageName name{rank_of(entry.table), entry.key / kPageKeys};
  if (!last_page_ || last_page_->first != name)
    last_page_ = &*pages_.try_emplace(name, Page{.table = entry.table}).first;
  Page& page = last_page_->second;
  uint32_t& word = page.words[entry.key % kPageKeys];
  const int change = (entry.offset != 0 ? 1 : 0) - (word != 0 ? 1 : 0);
  word = static_cast<uint32_t>(entry.offset / kRecordAlignment);
  page.used += change;
  sizes_[static_cast<uint8_t>(entry.table)] += change;
  size_ += change;
  if (page.used > 0) return;
  pages_.erase(name);
  last_page_ = nullptr;
}

void RecordIndex::take_first(size_t count, std::vector<Entry>& entries) {
  last_page_ = nullptr;
  for (size_t taken = 0; taken < count && !pages_.empty(); pages_.erase(pages_.begin())) {
    const auto& [name, page] = *pages_.begin();
    for (size_t i = 0; i < kPageKeys; ++i) {
      if (page.words[i] != 0)
        entries.push_back({page.table, name.second * kPageKeys + i, page.words[i] * kRecordAlignment});
    }
    taken += page.used;
    sizes_[static_cast<uint8_t>(page.table)] -= page.used;
    size_ -= page.used;
  }
}

}  // namespace madmux
