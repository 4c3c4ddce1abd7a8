#pragma once

#include "src/core/core.hpp"
#include "src/state/state_saver.hpp"

namespace madmux {

// Joins a core to its state file: restores it, and walks through it for a rewrite.
class SavedCore : public StateSaver::Owner {
 public:
  // `journal` is where the core saves.
  SavedCore(Core& core, Journal& journal) : core_(core), journal_(journal) {}

  // After an error, the core and the journal are of no use.
  SavedState::Loaded<> restore(SavedState state, Instant now) {
    Restored restored;
    auto replayed = state.replay([&](const SavedRecord& record) {
      return (restored = core_.restore(record, state.version(), now)).has_value();
    });
    if (replayed) {
      journal_.take_over(std::move(state), core_.is_of_this_boot());
      restored = core_.finish_restore(now);
    }
    if (!restored) return tl::unexpected(LoadError::damaged(restored.error()));
    if (replayed) report_discarded();
    return replayed;
  }

  bool save_some(bool from_start) override {
    if (from_start) cursor_ = {};
    return core_.save_some(cursor_);
  }

 private:
  void report_discarded() {
    constexpr size_t kLinesMax = 32;
    const Flaws& flaws = core_.discarded();
    for (const Flaw& flaw : std::span(flaws).first(std::min(flaws.size(), kLinesMax))) {
      const std::string fate = flaw.client == kNoClient ? "The record is left out"
                                                        : fmt::format("Client {} is dropped", flaw.client);
      report(LogLevel::Error, fmt::format("the saved state is damaged in {}. {}", flaw.to_string(), fate));
    }
    if (flaws.size() <= kLinesMax) return;
    const size_t of_none = std::ranges::count(flaws, kNoClient, &Flaw::client);
    report(LogLevel::Error, fmt::format("in all, {} clients are dropped and {} other records are left out",
                                        flaws.size() - of_none, of_none));
  }

  Core& core_;
  Journal& journal_;
  Core::SaveCursor cursor_;
};

}  // namespace madmux
