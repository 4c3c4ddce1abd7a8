#include "src/state/saved_state.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <optional>

#include "src/state/directory_storage.hpp"

namespace madmux {
namespace {

// A file that has lost more than this has not just a torn tail.
constexpr size_t kLostTailBytesMax = 512;
constexpr size_t kRecordBytesMax = record_size(kValueBytesMax);
constexpr size_t kReadBytes = 64 * 1024;
// A replay fetches this much at a time, in the file's order. Reading across a gap this small is cheaper than
// another system call.
constexpr size_t kBatchRecords = 4096, kGapBytesMax = 2048;

template <typename... Args>
tl::unexpected<LoadError> unusable(fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(LoadError{LoadError::Unusable, fmt::format(format, std::forward<Args>(args)...)});
}

tl::unexpected<LoadError> unreadable(int error) {
  const bool transient = error == EMFILE || error == ENFILE || error == ENOMEM;
  return tl::unexpected(LoadError{transient ? LoadError::Transient : LoadError::Unusable,
                                  fmt::format("it cannot be read: {}", errno_text(error))});
}

// Of the record at the start of `bytes`, if all of it is there.
std::optional<SavedHeader> header_of(std::span<const uint8_t> bytes) {
  if (bytes.size() < sizeof(SavedHeader)) return std::nullopt;
  const auto header = value_of<SavedHeader>(bytes);
  const bool fits = header.value_size <= std::min(bytes.size() - sizeof header, kValueBytesMax);
  return fits && header.table != Table{} ? std::optional(header) : std::nullopt;
}

std::optional<SavedHeader> valid_header_of(std::span<const uint8_t> bytes) {
  const auto header = header_of(bytes);
  if (!header) return std::nullopt;
  const auto value = bytes.subspan(sizeof(SavedHeader), header->value_size);
  return header->checksum == record_checksum(*header, value) ? header : std::nullopt;
}

SavedState::Loaded<StateHeader> check_header(std::span<const uint8_t> bytes) {
  const auto header = value_of<StateHeader>(bytes);
  if (bytes.size() < sizeof header) return unusable("it is damaged: too short for a state file");
  if (header.magic != StateHeader{}.magic || header.version == 0 || header.version == 3)
    return unusable("it is damaged: the header is not that of a state file");
  if (header.version > kStateVersion) {
    return unusable("a newer madmux wrote it (format version {}; this one reads up to {})", header.version,
                    kStateVersion);
  }
  if (header.written_words == kAbandoned)
    return tl::unexpected(LoadError{LoadError::Abandoned, "the last run could not keep it up to date"});
  return header;
}

Result<std::string> set_aside(Storage& storage, const std::string& name) {
  for (unsigned number = 1;; ++number) {
    const std::string aside = fmt::format("{}.aside-{}", name, number);
    const int error = storage.rename(name, aside);
    if (error == 0) return storage.path_of(aside);
    if (error != EEXIST)
      return fail("cannot set {} aside: {}; move it away by hand", storage.path_of(name), errno_text(error));
  }
}

}  // namespace

// Reads ahead.
class SavedState::Reader {
 public:
  Reader(StoredFile& file, size_t size) : file_(file), size_(size) {}

  // Enough for any record, except at the end. Empty after an error.
  std::span<const uint8_t> from(size_t offset) {
    if (offset >= size_ || error_ != 0) return {};
    if (offset < start_ || std::min(offset + kRecordBytesMax, size_) > start_ + buffer_.size()) {
      start_ = offset;
      buffer_.resize(std::min(kReadBytes, size_ - offset));
      error_ = file_.read(offset, buffer_);
    }
    return error_ != 0 ? std::span<const uint8_t>{} : std::span(buffer_).subspan(offset - start_);
  }

  // A kill can leave part of one record, followed by the zeros that were reserved for more. Returns the size
  // of that part, or nothing if there is more. Where `may_hide_records`, a valid one inside it is more, too.
  std::optional<size_t> torn_bytes_at(size_t start, bool may_hide_records) {
    size_t end = start;
    for (size_t at = start; at < size_ && error_ == 0;) {
      const auto bytes = from(at);
      const auto last = std::find_if(bytes.rbegin(), bytes.rend(), [](uint8_t byte) { return byte != 0; });
      if (last != bytes.rend()) end = at + (bytes.rend() - last);
      if (end > start + kRecordBytesMax) return std::nullopt;
      at += bytes.size();
    }
    for (size_t at = start + kRecordAlignment; may_hide_records && at < end; at += kRecordAlignment) {
      if (valid_header_of(from(at))) return std::nullopt;
    }
    return end - start;
  }

  int error() const { return error_; }

 private:
  StoredFile& file_;
  size_t size_;
  size_t start_ = 0;
  std::vector<uint8_t> buffer_;
  int error_ = 0;
};

SavedState::Loaded<SavedState> SavedState::load(Storage& storage, const std::string& name) {
  SavedState state;
  // Whoever believes the file must be able to mark it later, when there may be no way left to open it.
  auto opened = storage.open(name, Storage::Access::Write);
  if (!opened && opened.error() == EACCES) opened = storage.open(name, Storage::Access::Read);
  if (!opened && opened.error() == ENOENT) return state;
  if (!opened) return unreadable(opened.error());
  state.file_ = std::move(*opened);
  if (const auto scanned = state.scan(); !scanned) return tl::unexpected(scanned.error());
  return state;
}

SavedState::Loaded<> SavedState::scan() {
  const auto status = file_->status();
  if (!status) return unreadable(status.error());
  file_size_ = status->size;
  if (file_size_ >= kFileBytesMax) return unusable("it is damaged: too long for a state file");
  Reader reader(*file_, file_size_);
  const auto header = check_header(reader.from(0));
  if (reader.error() != 0) return unreadable(reader.error());
  if (!header) return tl::unexpected(header.error());
  version_ = header->version;

  const size_t end = index_records(reader);
  const size_t written = header->written_words * kRecordAlignment;
  // A record that was never finished may hold a client's bytes, and those may look like a record.
  const auto torn = reader.torn_bytes_at(end, written != end);
  if (reader.error() != 0) return unreadable(reader.error());
  if (written > end + kLostTailBytesMax)
    return unusable("it is damaged at byte {}, of the {} that were written", end, written);
  if (!torn) return unusable("it is damaged at byte {}", end);
  has_remains_ = *torn > 0 || end > length_;

  live_records_ = index_.size();
  for (size_t table = 0; table < tables_.size(); ++table) {
    const TableSizes& sizes = tables_[table];
    if (sizes.records > 0)
      live_bytes_ += index_.size_of(static_cast<Table>(table)) * (sizes.bytes / sizes.records);
  }
  return {};
}

// Returns where the valid records end.
size_t SavedState::index_records(Reader& reader) {
  std::vector<RecordIndex::Entry> batch;
  size_t offset = length_ = sizeof(StateHeader);
  while (const auto header = valid_header_of(reader.from(offset))) {
    const size_t size = record_size(header->value_size);
    const bool erased = (header->flags & kErased) != 0;
    batch.push_back({header->table, header->key, erased ? 0 : offset});
    offset += size;
    if (!erased) {
      TableSizes& sizes = tables_[static_cast<uint8_t>(header->table)];
      sizes = {sizes.records + 1, sizes.bytes + size, std::max(sizes.largest, size)};
    }
    if ((header->flags & kInBatch) != 0) continue;
    for (const RecordIndex::Entry& entry : batch) index_.set(entry);
    batch.clear();
    length_ = offset;
  }
  return offset;
}

SavedState::Loaded<> SavedState::replay(const std::function<bool(const SavedRecord&)>& take) {
  std::vector<RecordIndex::Entry> entries;
  std::vector<uint8_t> values;
  std::vector<std::pair<size_t, size_t>> places;
  while (index_.size() > 0) {
    entries.clear();
    index_.take_first(kBatchRecords, entries);
    if (auto read = read_values(entries, values, places); !read) return read;
    for (size_t i = 0; i < entries.size(); ++i) {
      const auto value = std::span(values).subspan(places[i].first, places[i].second);
      if (!take({entries[i].table, entries[i].key, value}))
        return tl::unexpected(LoadError::damaged({entries[i].table, entries[i].key, "it was refused"}));
    }
  }
  return {};
}

// `places` gets each entry's offset and size in `values`.
SavedState::Loaded<> SavedState::read_values(std::span<const RecordIndex::Entry> entries,
                                             std::vector<uint8_t>& values,
                                             std::vector<std::pair<size_t, size_t>>& places) {
  std::vector<std::pair<size_t, size_t>> by_offset;
  by_offset.reserve(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) by_offset.emplace_back(entries[i].offset, i);
  std::sort(by_offset.begin(), by_offset.end());
  const auto end_of = [&](size_t place) {
    const auto& [offset, entry] = by_offset[place];
    return std::min(file_size_, offset + tables_[static_cast<uint8_t>(entries[entry].table)].largest);
  };

  values.clear();
  places.resize(entries.size());
  std::vector<uint8_t> run;
  for (size_t first = 0, last = 0; first < by_offset.size(); first = last) {
    const size_t start = by_offset[first].first;
    size_t end = start;
    for (; last < by_offset.size() && by_offset[last].first <= end + kGapBytesMax && end < start + kReadBytes;
         ++last)
      end = std::max(end, end_of(last));
    run.resize(end - start);
    if (const int error = file_->read(start, run)) return unreadable(error);
    for (const auto& [offset, entry] : std::span(by_offset).subspan(first, last - first)) {
      const auto record = std::span(run).subspan(offset - start);
      const auto header = header_of(record);
      if (!header || header->key != entries[entry].key) return unusable("it was changed while it was read");
      const auto value = record.subspan(sizeof(SavedHeader), header->value_size);
      places[entry] = {values.size(), value.size()};
      values.insert(values.end(), value.begin(), value.end());
    }
  }
  return {};
}

Result<std::string> clear_away(Storage& storage, const std::string& name, const LoadError& error) {
  const std::string path = storage.path_of(name);
  if (error.kind == LoadError::Transient)
    return fail("the saved state {} is kept, but {}; check the limits on open files and memory", path,
                error.message);
  std::string fate = "The";
  if (error.kind == LoadError::Abandoned) {
    storage.remove(name);  // or else the first rewrite replaces it
  } else {
    auto aside = set_aside(storage, name);
    if (!aside) return aside;
    fate = fmt::format("It is set aside as {}, and the", *aside);
  }
  return fmt::format(
      "the saved state {} cannot be used: {}. {} daemon starts empty: running guests must reload their RDMA "
      "driver",
      path, error.message, fate);
}

Result<std::string> set_aside(const std::string& path) {
  const std::filesystem::path file(path);
  DirectoryStorage storage(file.parent_path(), open_directory(file.parent_path()));
  return set_aside(storage, file.filename());
}

}  // namespace madmux
