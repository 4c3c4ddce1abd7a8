#pragma once

#include "src/base/log.hpp"
#include "src/core/common/types.hpp"
#include "src/state/journal.hpp"

namespace madmux {

struct SavingStatus {
  bool saving = false;    // whether a restart would find every change
  std::string problem{};  // also while it is saving, if the file cannot be compacted
  uint64_t failures = 0;
  size_t file_bytes = 0;
};

// Keeps the journal complete and small: it decides when to look at the file, to rewrite it and to try again.
class StateSaver {
 public:
  class Owner {
   public:
    virtual ~Owner() = default;
    // Puts a few hundred live records in the journal: the first, or the next. False at the end.
    virtual bool save_some(bool from_start) = 0;
    virtual void report(LogLevel level, const std::string& text) { log_line(level, text); }
  };

  // `close_slowly` gets a file that may take long to close.
  StateSaver(Journal& journal, Owner& owner, std::function<void(std::shared_ptr<void>)> close_slowly = {})
      : journal_(journal), owner_(owner), close_slowly_(std::move(close_slowly)) {}

  // Before anyone is served, and after the last one. If the state is not saved, each tries to save it.
  void start(Instant now);
  void stop();
  // Returns when it must run again.
  Instant advance(Instant now, bool room_is_short = false);

  SavingStatus status() const;

 private:
  enum class Health { Saving, NotCompacting, NotSaving, StaleFileLeft };
  void begin_rewrite();
  void continue_rewrite();
  void save_at_once();
  void note_failures(Instant now);
  void report_health();

  Journal& journal_;
  Owner& owner_;
  std::function<void(std::shared_ptr<void>)> close_slowly_;
  bool at_start_ = true;
  Instant next_look_{}, next_attempt_{}, last_failure_{};
  Duration pause_{};
  uint64_t failures_seen_ = 0;
  Health reported_ = Health::Saving;
};

}  // namespace madmux
