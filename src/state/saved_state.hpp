#pragma once

#include <functional>

#include "src/base/result.hpp"
#include "src/core/common/flaw.hpp"
#include "src/state/record_index.hpp"
#include "src/state/storage.hpp"

namespace madmux {

struct LoadError {
  enum Kind {
    Unusable,   // damaged, contradictory, unreadable or newer
    Abandoned,  // the daemon that wrote it could not keep it up
    Transient,  // nothing is wrong with the file: descriptors or memory are short
  };
  Kind kind;
  std::string message;  // about "it"

  static LoadError damaged(const Flaw& flaw) { return {Unusable, "it is damaged in " + flaw.to_string()}; }
};

// A state file whose checksums have been verified. It holds only where the live records are.
class SavedState {
 public:
  template <typename T = void>
  using Loaded = tl::expected<T, LoadError>;

  // No file is an empty state.
  static Loaded<SavedState> load(Storage& storage, const std::string& name);
  // Gives `take` the live records, once, by kRestoreOrder and then by key. It returns false to refuse one,
  // which ends the replay.
  Loaded<> replay(const std::function<bool(const SavedRecord&)>& take);

  std::unique_ptr<StoredFile> release_file() { return std::move(file_); }  // null if there is none

  uint32_t version() const { return version_; }
  size_t length() const { return length_; }          // up to the last record that counts
  bool has_remains() const { return has_remains_; }  // of an unfinished record or batch, after that
  size_t live_records() const { return live_records_; }
  size_t live_bytes() const { return live_bytes_; }  // an estimate

 private:
  class Reader;
  struct TableSizes {
    size_t records = 0, bytes = 0, largest = 0;
  };
  Loaded<> scan();
  size_t index_records(Reader& reader);
  Loaded<> read_values(std::span<const RecordIndex::Entry> entries, std::vector<uint8_t>& values,
                       std::vector<std::pair<size_t, size_t>>& places);

  std::unique_ptr<StoredFile> file_;
  size_t file_size_ = 0;
  uint32_t version_ = kStateVersion;
  size_t length_ = 0;
  bool has_remains_ = false;
  size_t live_records_ = 0, live_bytes_ = 0;
  RecordIndex index_;
  std::array<TableSizes, 256> tables_{};
};

// Makes way for an empty state, and returns what the operator must be told. It fails if the file has to stay.
Result<std::string> clear_away(Storage& storage, const std::string& name, const LoadError& error);
// Renames a file that cannot be used to a name that is not taken, and returns that path.
Result<std::string> set_aside(const std::string& path);

}  // namespace madmux
