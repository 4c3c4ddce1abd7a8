#include "src/state/journal.hpp"

namespace madmux {
namespace {

constexpr size_t kHeldRecordsMax = 256;
static_assert(record_size(kValueBytesMax) <= StoredFile::kWriteBytesMax);

std::string cause_and_remedy(int error) {
  const auto with = [error](const char* remedy) { return fmt::format("{}; {}", errno_text(error), remedy); };
  switch (error) {
    case ENOENT: return "it or its directory was deleted or replaced; have nothing clean that directory";
    case EFAULT: return "it was truncated or overwritten, or its file system has failed; leave it to madmuxd";
    case ENOSPC:
    case EDQUOT: return with("make room there");
    case EFBIG: return with("raise the limit on file size (LimitFSIZE=)");
    case EMFILE:
    case ENFILE: return with("raise the limit on open files (LimitNOFILE=)");
    case ENOMEM: return with("raise the limit on memory (MemoryMax=), which counts this file");
    case EACCES:
    case EPERM:
    case EROFS: return with("let the daemon's user write to that directory");
    default: return with("check that directory and its file system");
  }
}

bool is_lack_of_room(int error) { return error == ENOSPC || error == EDQUOT || error == ENOMEM; }

}  // namespace

Journal::Journal(Storage& storage, std::string name, JournalSizes sizes)
    : storage_(storage), name_(std::move(name)), next_name_(name_ + ".new"), sizes_(sizes) {}

Journal::~Journal() {
  if (next_) storage_.remove(next_name_);
  // A reader tolerates the reserved zeros, should this fail.
  if (current_ && serving_ && current_->verify() == 0) current_->cut_to(current_->length());
}

void Journal::take_over(SavedState state, bool is_faithful) {
  storage_.remove(next_name_);
  auto file = state.release_file();
  if (!file) return;
  leftover_ = Leftover::Good;
  leftover_file_ = std::make_unique<JournalFile>(std::move(file), sizes_.growth);
  if (leftover_file_->continue_at(state.length(), state.has_remains()) != 0) return;
  if (!is_faithful || state.version() != kStateVersion) return;
  current_ = std::move(leftover_file_);
  leftover_ = Leftover::Nothing;
  live_bytes_ = state.live_bytes();
  live_records_ = state.live_records();
}

void Journal::put(Table table, uint64_t key, std::span<const uint8_t> value) {
  if (value.size() > kValueBytesMax) {
    if (next_) abort_rewrite(EMSGSIZE);
    if (current_) stop_saving(EMSGSIZE);
    value = {};  // only its being missed counts
  }
  if (restating_) ++restated_records_;
  append({.table = table, .key = key}, value);
}

void Journal::erase(Table table, uint64_t key) {
  ++erased_records_;
  append({.table = table, .flags = kErased, .key = key}, {});
}

void Journal::end_batch() {
  constexpr uint64_t kUnusedKey = 1;
  if (--batch_depth_ == 0 && batch_is_written_)
    append({.table = Table::Daemon, .flags = kErased, .key = kUnusedKey}, {});
}

void Journal::append(SavedHeader header, std::span<const uint8_t> value) {
  if (batch_depth_ > 0) header.flags |= kInBatch;
  batch_is_written_ = batch_depth_ > 0;
  std::array<uint8_t, record_size(kValueBytesMax)> buffer;
  const auto record = seal_record(header, value, buffer);

  if (!restating_) append_to_current(record);
  if (!next_) return;
  if (const int error = next_->append(record)) abort_rewrite(error);
}

void Journal::write_held() {
  holding_ = false;
  for (const auto& record : std::exchange(held_, {})) append_to_current(record);
}

void Journal::append_to_current(std::span<const uint8_t> record) {
  if (holding_) {
    held_.emplace_back(record.begin(), record.end());
    if (held_.size() == kHeldRecordsMax) write_held();
    return;
  }
  if (current_) {
    int error = current_->append(record);
    // The room that a rewrite has taken is of more use to the file that is whole.
    if (is_lack_of_room(error) && next_) {
      abort_rewrite(error);
      error = current_->append(record);
    }
    if (error == 0) return;
    stop_saving(error);
  }
  if (leftover_ == Leftover::Good && serving_) discredit_leftover();
}

bool Journal::wants_rewrite() const {
  if (size_bytes() <= sizes_.smallest_rewrite) return false;
  return size_bytes() > sizes_.smallest_rewrite + 2 * live_bytes_ || 2 * erased_records_ > live_records_;
}

bool Journal::is_worth_rewriting() const {
  return size_bytes() > sizes_.smallest_rewrite + live_bytes_ * 5 / 4;
}

void Journal::begin_rewrite() {
  storage_.remove(next_name_);
  auto created = storage_.open(next_name_, Storage::Access::Create);
  if (!created) return abort_rewrite(created.error());
  next_ = std::make_unique<JournalFile>(std::move(*created), sizes_.growth);
  restated_records_ = 0;
  erased_before_rewrite_ = erased_records_;
  if (const int error = next_->start_empty()) abort_rewrite(error);
}

std::unique_ptr<JournalFile> Journal::finish_rewrite() {
  if (!next_) return nullptr;
  int error = tampering_with(*next_, next_name_);
  if (error == 0) error = storage_.replace(next_name_, name_);
  if (error != 0) {
    abort_rewrite(error);
    return nullptr;
  }
  auto old = current_ ? std::move(current_) : std::move(leftover_file_);
  if (old) old->mark_abandoned();  // it may have another name
  leftover_ = Leftover::Nothing;
  current_ = std::move(next_);
  live_bytes_ = current_->length();
  live_records_ = restated_records_;
  erased_records_ -= erased_before_rewrite_;
  problem_.clear();
  return old;
}

// A look that fails for another reason proves nothing, and must not cost a good file.
int Journal::tampering_with(JournalFile& file, const std::string& name) {
  const auto named = storage_.status(name);
  if (named ? !file.is(*named) : named.error() == ENOENT) return ENOENT;
  return file.verify() == EFAULT ? EFAULT : 0;
}

void Journal::verify() {
  const int error = current_ ? tampering_with(*current_, name_) : 0;
  if (error != 0) stop_saving(error);
  if (error != 0 || leftover_ == Leftover::Stale) discredit_leftover();
}

void Journal::note_failure(int error) {
  ++failures_;
  problem_ = fmt::format("{}: {}", storage_.path_of(name_), cause_and_remedy(error));
}

void Journal::stop_saving(int error) {
  note_failure(error);
  leftover_file_ = std::move(current_);
  leftover_ = Leftover::Good;
}

void Journal::abort_rewrite(int error) {
  note_failure(error);
  next_.reset();
  storage_.remove(next_name_);
}

// The mark lets the next start say why it has nothing. Any one of the three ways is enough.
void Journal::discredit_leftover() {
  JournalFile& file = *leftover_file_;
  const bool marked = file.mark_abandoned() == 0;
  const auto named = storage_.status(name_);
  const bool is_ours = named && file.is(*named);
  if (marked && is_ours) {
    file.cut_to(sizeof(StateHeader));
  } else if (const int error = storage_.remove(name_); error != 0 && error != ENOENT) {
    leftover_ = Leftover::Stale;
    if (!is_ours || file.cut_to(0) != 0) return;
  }
  leftover_ = Leftover::Nothing;
  leftover_file_.reset();
}

}  // namespace madmux
