#include "tests/faults/disk.hpp"

namespace madmux::faults {
namespace {
constexpr const char* kFileName = "state";
constexpr JournalSizes kSmallFiles{.growth = 1024, .smallest_rewrite = 4096};
}  // namespace

using StorageOp = test::MemoryStorage::Op;

Disk::Run::Run(Storage& storage, Core& core)
    : journal(storage, kFileName, kSmallFiles), saved(core, journal), saver(journal, *this) {}

bool Disk::Run::save_some(bool from_start) {
  restating = true;
  const bool more = saved.save_some(from_start);
  restating = false;
  return more;
}

Disk::Disk(World& world) : world_(world) {
  storage_.set_hook([this](StorageOp op, const std::string& /*name*/) { return fail(op); });
}

int Disk::fail(StorageOp op) {
  if (frozen_) return EIO;
  if (world_.now() >= failing_until_ || op == StorageOp::Read) return 0;
  // Writes are many, and go to room that is set aside.
  if (world_.random.below(op == StorageOp::Write ? 10'000 : 100) >= failure_percent_) return 0;
  ++world_.tally["storage: operations that failed"];
  return op == StorageOp::Grow ? ENOSPC : op == StorageOp::Open ? EMFILE : EIO;
}

void Disk::inject_fault() {
  if (world_.random.percent(70)) {
    failing_until_ = world_.now() + world_.random.up_to(5min);
    failure_percent_ = 1 + world_.random.below(100);
    return;
  }
  ++world_.tally["storage: files deleted or emptied"];
  tampered_ = true;
  if (auto* file = storage_.find(kFileName); file && world_.random.percent(50)) return file->clear();
  storage_.erase(kFileName);
}

void Disk::restated(Table table, uint64_t key, std::span<const uint8_t> value) {
  restated_[{table, key}].emplace(value.begin(), value.end());
  journal().put(table, key, value);
}

void Disk::changed(Table table, uint64_t key, const std::optional<std::vector<uint8_t>>& value) {
  changed_while_serving_ = true;
  value ? journal().put(table, key, *value) : journal().erase(table, key);
}

void Disk::begin_serving() {
  run_->saver.start(world_.now());
  changed_while_serving_ = false;
}

bool Disk::restore(Core& core, const test::MemoryRecords& truth) {
  const bool was_saving = run_ && run_->journal.is_saving() && !tampered_;
  if (run_ && run_->journal.has_left_stale_file()) storage_.erase(kFileName);  // as the log asks
  // A file that lacks only what the last start did is good, but `truth` has moved on.
  if (!was_saving && !changed_while_serving_) storage_.erase(kFileName);
  frozen_ = true;  // a kill tidies nothing up
  run_.reset();
  frozen_ = tampered_ = false;
  run_ = std::make_unique<Run>(storage_, core);

  const Instant failing_until = std::exchange(failing_until_, {});
  auto state = SavedState::load(storage_, kFileName);
  const bool found = state && storage_.find(kFileName);
  require(found || !was_saving, "restart: the state is lost, though it was being saved");
  if (found) check_against(SavedState::load(storage_, kFileName).value(), truth);
  if (!found) storage_.erase(kFileName);
  failing_until_ = failing_until;
  ++world_.tally[found ? "storage: starts from a file" : "storage: starts without a file"];
  require(!found || (run_->saved.restore(std::move(*state), world_.now()) && core.discarded().empty()),
          "restart: a saved record was refused");
  return found;
}

void Disk::check_against(SavedState state, const test::MemoryRecords& truth) const {
  size_t known = 0;
  state.replay([&](const SavedRecord& record) {
    const std::vector value(record.value.begin(), record.value.end());
    const auto* changed = truth.find(record.table, record.key);
    const auto restated = restated_.find({record.table, record.key});
    known += changed ? 1 : 0;
    require(
        (changed && *changed == value) || (restated != restated_.end() && restated->second.contains(value)),
        "restart: a record of table {} is out of date", static_cast<int>(record.table));
    return true;
  });
  require(known == truth.size(), "restart: {} records are missing", truth.size() - known);
}

}  // namespace madmux::faults
