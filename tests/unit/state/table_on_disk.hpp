#pragma once

#include <gtest/gtest.h>

#include <map>

#include "src/core/common/codec.hpp"
#include "src/state/state_saver.hpp"
#include "tests/support/memory_storage.hpp"

namespace madmux::test {

using Contents = std::map<uint64_t, uint64_t>;
using Bytes = MemoryStorage::Bytes;
inline const std::string kName = "state";

inline SavedState::Loaded<> replay_into(SavedState& state, Contents& contents) {
  return state.replay(
      [&](const SavedRecord& record) { return Decoder(record.value)(contents[record.key]).is_complete(); });
}

inline SavedState::Loaded<Contents> load_contents(Storage& storage) {
  Contents contents;
  return SavedState::load(storage, kName)
      .and_then([&](SavedState state) { return replay_into(state, contents); })
      .map([&] { return contents; });
}

inline SavedState::Loaded<Contents> parse_contents(Bytes bytes) {
  MemoryStorage storage;
  storage.put(kName, std::move(bytes));
  return load_contents(storage);
}

// What a restart would have, which is nothing if the file is refused.
inline Contents restored_from(Storage& storage) { return load_contents(storage).value_or(Contents{}); }

// A daemon in miniature: one table of numbers, saved as the real ones are. Destroying it is no clean stop.
class TableOnDisk : private StateSaver::Owner {
 public:
  explicit TableOnDisk(Storage& storage, JournalSizes sizes = {64, 256})
      : storage_(storage), journal(storage, kName, sizes), saver(journal, *this) {}

  SavedState::Loaded<> restore(bool is_faithful = true) {
    return SavedState::load(storage_, kName).and_then([&](SavedState state) {
      return replay_into(state, contents).map([&] { journal.take_over(std::move(state), is_faithful); });
    });
  }
  void put(uint64_t key, uint64_t value) { save(key, contents[key] = value); }
  void erase(uint64_t key) {
    contents.erase(key);
    journal.erase(Table::Route, key);
  }
  // Runs the saver whenever it asks to be run.
  void pass(Duration time) {
    for (const Instant end = now + time; now <= end;) now = saver.advance(now);
  }

 private:
  void save(uint64_t key, uint64_t value) { journal.put(Table::Route, key, Encoder()(value).bytes()); }
  bool save_some(bool from_start) override {
    auto next = contents.lower_bound(from_start ? 0 : cursor_);
    for (int count = 0; count < 3 && next != contents.end(); ++count, ++next) save(next->first, next->second);
    cursor_ = next == contents.end() ? 0 : next->first;
    return next != contents.end();
  }
  void report(LogLevel /*level*/, const std::string& text) override { log += text + "\n"; }

  Storage& storage_;
  uint64_t cursor_ = 0;

 public:
  Contents contents;
  Journal journal;
  StateSaver saver;
  Instant now = Instant{} + std::chrono::hours(1);
  std::string log;
};

}  // namespace madmux::test
