#pragma once

#include <vector>

#include "src/base/result.hpp"
#include "src/state/format.hpp"

namespace madmux {

// The live records of a state file, ordered by table and key.
class SavedState {
 public:
  SavedState() = default;
  SavedState(SavedState&&) = default;
  SavedState& operator=(SavedState&&) = default;

  // No file is an empty state. An error says what is wrong with the file.
  static Result<SavedState> load(const std::string& path);
  static Result<SavedState> parse(std::vector<uint8_t> bytes);

  const std::vector<SavedRecord>& records() const { return records_; }
  uint32_t version() const { return version_; }
  size_t torn_bytes() const { return torn_bytes_; }  // of an unfinished last record

 private:
  std::vector<uint8_t> bytes_;
  std::vector<SavedRecord> records_;
  size_t torn_bytes_ = 0;
  uint32_t version_ = kStateVersion;
};

// Renames a file that cannot be used to a name that is not taken, and returns that name.
Result<std::string> set_aside(const std::string& path);

}  // namespace madmux
