#pragma once

#include "src/core/core.hpp"
#include "src/state/journal.hpp"
#include "src/state/saved_state.hpp"

namespace madmux {

// Restores the core from saved state, and keeps the journal complete and small.
class StateKeeper {
 public:
  // `close_slowly` gets a file that may take long to close.
  StateKeeper(Core& core, Journal& journal, std::function<void(UniqueFd)> close_slowly)
      : core_(core), journal_(journal), close_slowly_(std::move(close_slowly)) {}

  // False if the records contradict each other. The core is then of no use.
  bool restore(const SavedState& state, Instant now);
  Result<> start_saving();
  Instant advance(Instant now);  // returns when it must run again

 private:
  void begin_rewrite();
  void continue_rewrite();

  Core& core_;
  Journal& journal_;
  std::function<void(UniqueFd)> close_slowly_;
  Core::SaveCursor cursor_;
  bool reported_failure_ = false;
  Instant next_attempt_{};
};

}  // namespace madmux
