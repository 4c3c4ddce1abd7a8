#pragma once

#include <memory>

#include "src/base/result.hpp"
#include "src/base/unique_fd.hpp"
#include "src/state/format.hpp"

namespace madmux {

// Appends records to the state file through a shared mapping. A record is in the page cache when put()
// returns, which is all that surviving `kill -9` takes; nothing waits for a disk.
//
// The file is kept small by rewriting it: after begin_rewrite(), put every live record again, in as many
// steps as you like, then call finish_rewrite(). Meanwhile changes go to the old file and the new.
// Before the first rewrite, nothing is saved.
class Journal : public RecordSink {
 public:
  explicit Journal(std::string path);
  ~Journal() override;

  void put(Table table, uint64_t key, std::span<const uint8_t> value) override;  // at most kValueBytesMax
  void erase(Table table, uint64_t key) override;
  void begin_batch() override { ++batch_depth_; }
  void end_batch() override;

  bool wants_rewrite() const;
  bool is_rewriting() const { return next_ != nullptr; }
  void begin_rewrite();
  // Returns the old file. Closing it frees its pages, which can take long.
  UniqueFd finish_rewrite();

  // Not empty once saving has failed. The file is then removed, lest a restart believe it, until a
  // rewrite succeeds.
  const std::string& failure() const { return failure_; }
  size_t size_bytes() const;

 private:
  class File;
  void append(const RecordHeader& header, std::span<const uint8_t> value);
  void give_up();

  std::string path_;
  std::unique_ptr<File> current_, next_;
  size_t size_after_rewrite_ = 0;
  unsigned batch_depth_ = 0;
  bool batch_is_written_ = false;
  std::string failure_;
};

}  // namespace madmux
