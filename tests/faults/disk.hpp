#pragma once

#include "src/server/saved_core.hpp"
#include "tests/faults/world.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tests/support/memory_storage.hpp"

namespace madmux::faults {

// One daemon's real journal and saver, on storage that fails and that others tamper with. It checks
//   restart   a start finds every change, or, if the daemon had said that it was not saving, nothing
class Disk {
 public:
  explicit Disk(World& world);

  // After a kill. `truth` has every change until then. False if the state is lost, and the core is untouched.
  bool restore(Core& core, const test::MemoryRecords& truth);
  void begin_serving();
  void advance() { run_->saver.advance(world_.now()); }

  Journal& journal() { return run_->journal; }
  // While this is true, what the core puts is no change, and goes to restated().
  bool is_restating() const { return run_ && run_->restating; }
  void restated(Table table, uint64_t key, std::span<const uint8_t> value);
  void changed(Table table, uint64_t key, const std::optional<std::vector<uint8_t>>& value);  // or erased
  void committed(Table table, uint64_t key) { restated_.erase({table, key}); }  // a kill can undo a batch

  void inject_fault();

 private:
  struct Run : StateSaver::Owner {
    Run(Storage& storage, Core& core);
    bool save_some(bool from_start) override;
    void report(LogLevel /*level*/, const std::string& /*text*/) override {}

    Journal journal;
    SavedCore saved;
    StateSaver saver;
    bool restating = false;
  };
  int fail(test::MemoryStorage::Op op);
  void check_against(SavedState state, const test::MemoryRecords& truth) const;

  World& world_;
  test::MemoryStorage storage_;
  std::unique_ptr<Run> run_;
  // A restore derives some members anew, so a rewrite may put another value than the last change did.
  std::map<std::pair<Table, uint64_t>, std::set<std::vector<uint8_t>>> restated_;
  Instant failing_until_{};
  unsigned failure_percent_ = 0;
  bool frozen_ = false, tampered_ = false, changed_while_serving_ = false;
};

}  // namespace madmux::faults
