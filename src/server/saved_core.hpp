#pragma once

#include "src/core/core.hpp"
#include "src/state/state_keeper.hpp"

namespace madmux {

// Joins a core to its state file: restores it, and walks through it for a rewrite.
class SavedCore : public StateKeeper::Owner {
 public:
  // `journal` is where the core saves.
  SavedCore(Core& core, Journal& journal) : core_(core), journal_(journal) {}

  // After an error, the core and the journal are of no use.
  SavedState::Loaded<> restore(SavedState state, Instant now) {
    const auto take = [&](const SavedRecord& record) { return core_.restore(record, state.version(), now); };
    if (auto replayed = state.replay(take); !replayed) return replayed;
    journal_.take_over(std::move(state), core_.is_of_this_boot());
    if (core_.finish_restore(now)) return {};
    return tl::unexpected(LoadError::contradiction());
  }

  bool save_some(bool from_start) override {
    if (from_start) cursor_ = {};
    return core_.save_some(cursor_);
  }

 private:
  Core& core_;
  Journal& journal_;
  Core::SaveCursor cursor_;
};

}  // namespace madmux
