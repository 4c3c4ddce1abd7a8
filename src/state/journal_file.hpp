#pragma once

#include "src/state/format.hpp"
#include "src/state/storage.hpp"

namespace madmux {

// One state file, open for appending. An int is 0 or an errno, and EFAULT says that someone else has changed
// the file.
class JournalFile {
 public:
  JournalFile(std::unique_ptr<StoredFile> file, size_t growth_bytes)
      : file_(std::move(file)), growth_bytes_(growth_bytes) {}

  int start_empty();
  // Goes on after the last record that counts. `has_remains`: there is more than zeros behind it.
  int continue_at(size_t length, bool has_remains);

  int append(std::span<const uint8_t> record);
  // Whether the file is still as this object left it.
  int verify();
  bool is(const FileStatus& other) const { return other.identity == identity_; }

  // Tells any later reader that changes are missing. It needs no room, descriptor or permission.
  int mark_abandoned() { return note_length(kAbandoned); }
  int cut_to(size_t size) { return file_->truncate(reserved_ = size); }

  size_t length() const { return length_; }

 private:
  int learn_status();
  int reserve(size_t bytes);
  int note_length(uint32_t words);

  std::unique_ptr<StoredFile> file_;
  size_t growth_bytes_;
  std::pair<uint64_t, uint64_t> identity_{};
  size_t length_ = 0;    // of the header and the records
  size_t reserved_ = 0;  // the size of the file
};

}  // namespace madmux
