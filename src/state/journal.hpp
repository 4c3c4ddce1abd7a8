#pragma once

#include "src/state/journal_file.hpp"
#include "src/state/saved_state.hpp"

namespace madmux {

struct JournalSizes {
  size_t growth = StoredFile::kGrowthBytes;
  size_t smallest_rewrite = size_t{1024} * 1024;
};

// Appends records to the state file, and keeps two rules whatever the storage does: a file that has every
// change stays until a better one is whole, and one that has missed a change is never believed again.
//
// The file is kept small, and replaced after a failure, by rewriting it: after begin_rewrite(), restate()
// every live record, in as many steps as you like, then call finish_rewrite(). Meanwhile changes go to the
// old file and the new.
class Journal : public RecordSink {
 public:
  Journal(Storage& storage, std::string name, JournalSizes sizes = {});
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal() override;

  // Takes charge of the file that was restored. It is appended to if `is_faithful`, which says that the
  // records were taken as they are, and if its format is today's. Otherwise it waits for a rewrite.
  void take_over(SavedState state, bool is_faithful);
  // Until begin_serving() no change has shown outside the process, so a file that misses one is still good.
  // Until write_held() a few are kept in memory, so that a start that fails leaves the file as it was.
  void write_held();
  void begin_serving() { serving_ = true; }

  void put(Table table, uint64_t key, std::span<const uint8_t> value) override;  // at most kValueBytesMax
  void erase(Table table, uint64_t key) override;
  void begin_batch() override { ++batch_depth_; }  // they nest
  void end_batch() override;

  bool wants_rewrite() const;
  bool is_worth_rewriting() const;  // if room is short
  bool is_rewriting() const { return next_ != nullptr; }
  void begin_rewrite();
  // What `put_some` puts is no change, and goes only to the new file. Returns its result.
  template <typename PutSome>
  bool restate(PutSome put_some) {
    restating_ = true;
    const bool result = put_some();
    restating_ = false;
    return result;
  }
  // Returns the old file. Closing it frees its pages, which can take long.
  std::unique_ptr<JournalFile> finish_rewrite();

  // Notices what others have done to the file. Nothing else does, if it was deleted or nothing changes.
  void verify();

  bool is_saving() const { return current_ != nullptr; }
  // Why saving or the last rewrite has failed, and the remedy. Empty again once a rewrite succeeds.
  const std::string& problem() const { return problem_; }
  // The file has missed a change, and could be neither marked nor removed.
  bool has_left_stale_file() const { return leftover_ == Leftover::Stale; }
  uint64_t failures() const { return failures_; }
  size_t size_bytes() const { return current_ ? current_->length() : 0; }
  size_t rewritten_bytes() const { return next_ ? next_->length() : 0; }

 private:
  void append(SavedHeader header, std::span<const uint8_t> value);
  void append_to_current(std::span<const uint8_t> record);
  int tampering_with(JournalFile& file, const std::string& name);
  void note_failure(int error);
  void stop_saving(int error);
  void abort_rewrite(int error);
  void discredit_leftover();

  Storage& storage_;
  const std::string name_, next_name_;
  const JournalSizes sizes_;
  std::unique_ptr<JournalFile> current_, next_;

  // What lies under the name while nothing is being saved.
  enum class Leftover { Nothing, Good, Stale };
  Leftover leftover_ = Leftover::Nothing;
  std::unique_ptr<JournalFile> leftover_file_;
  bool holding_ = true, serving_ = false;
  std::vector<std::vector<uint8_t>> held_;

  size_t live_bytes_ = 0, live_records_ = 0;  // after the last rewrite
  size_t restated_records_ = 0, erased_records_ = 0, erased_before_rewrite_ = 0;
  bool restating_ = false;
  unsigned batch_depth_ = 0;
  bool batch_is_written_ = false;
  std::string problem_;
  uint64_t failures_ = 0;
};

}  // namespace madmux
