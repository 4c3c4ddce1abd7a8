#include "src/state/saved_state.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <optional>

#include "src/base/unique_fd.hpp"

namespace madmux {
namespace {

// A file that has lost more than this has not just a torn tail.
constexpr size_t kLostTailBytesMax = 512;

std::optional<RecordHeader> valid_record_at(std::span<const uint8_t> file, size_t offset) {
  RecordHeader header;
  if (offset + sizeof header > file.size()) return std::nullopt;
  std::memcpy(static_cast<void*>(&header), &file[offset], sizeof header);
  const auto rest = file.subspan(offset + sizeof header);
  if (header.value_size > std::min(rest.size(), kValueBytesMax) || header.table == Table{} ||
      header.checksum != record_checksum(header, rest.first(header.value_size))) {
    return std::nullopt;
  }
  return header;
}

// A kill can leave part of one record, followed by the zeros that were reserved for more.
Result<size_t> measure_torn_tail(std::span<const uint8_t> file, size_t start) {
  size_t end = file.size();
  while (end > start && file[end - 1] == 0) --end;
  if (end <= start) return 0;
  bool damaged = end - start > record_size(kValueBytesMax);
  for (size_t at = start + kRecordAlignment; at < end && !damaged; at += kRecordAlignment) {
    damaged = valid_record_at(file, at).has_value();
  }
  if (damaged) return fail("it is damaged at byte {}", start);
  return end - start;
}

}  // namespace

Result<SavedState> SavedState::load(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  if (!file && errno == ENOENT) return SavedState{};
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return fail("it cannot be opened: {}", errno_text());
  std::vector<uint8_t> bytes(status.st_size);
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::read(file.get(), &bytes[done], bytes.size() - done);
    if (count <= 0) return fail("it cannot be read: {}", errno_text(count == 0 ? EIO : errno));
    done += count;
  }
  return parse(std::move(bytes));
}

Result<SavedState> SavedState::parse(std::vector<uint8_t> bytes) {
  StateHeader header;
  if (bytes.size() < sizeof header) return fail("it is damaged: too short for a state file");
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  if (header.magic == StateHeader{}.magic && header.version > kStateVersion) {
    return fail("a newer madmux wrote it (format version {}; this one reads up to {})", header.version,
                kStateVersion);
  }
  if (header.magic != StateHeader{}.magic || header.version == 0) {
    return fail("it is damaged: the header is not that of a state file");
  }

  SavedState state;
  state.bytes_ = std::move(bytes);
  state.version_ = header.version;
  auto& records = state.records_;
  const std::span<const uint8_t> file = state.bytes_;
  size_t offset = sizeof header;
  size_t committed = 0;
  while (const auto record = valid_record_at(file, offset)) {
    const auto value = file.subspan(offset + sizeof(RecordHeader), record->value_size);
    const bool erased = (record->flags & kErased) != 0;
    records.push_back({record->table, record->key, erased ? std::span<const uint8_t>{} : value});
    if ((record->flags & kInBatch) == 0) committed = records.size();
    offset += record_size(record->value_size);
  }
  records.resize(committed);
  if (const size_t written = header.written_words * kRecordAlignment; written > offset + kLostTailBytesMax) {
    return fail("it is damaged at byte {}, of the {} that were written", offset, written);
  }
  const auto torn = measure_torn_tail(file, offset);
  if (!torn) return tl::unexpected(torn.error());
  state.torn_bytes_ = *torn;

  // Newest first within each key, so that unique() keeps it.
  const auto name = [](const SavedRecord& record) { return std::pair(record.table, record.key); };
  std::reverse(records.begin(), records.end());
  std::stable_sort(records.begin(), records.end(),
                   [&](const auto& a, const auto& b) { return name(a) < name(b); });
  records.erase(std::unique(records.begin(), records.end(),
                            [&](const auto& a, const auto& b) { return name(a) == name(b); }),
                records.end());
  std::erase_if(records, [](const SavedRecord& record) { return record.value.data() == nullptr; });
  return state;
}

Result<std::string> set_aside(const std::string& path) {
  for (unsigned number = 1;; ++number) {
    std::string aside = fmt::format("{}.aside-{}", path, number);
    if (::renameat2(AT_FDCWD, path.c_str(), AT_FDCWD, aside.c_str(), RENAME_NOREPLACE) == 0) return aside;
    if (errno != EEXIST) return fail("cannot set {} aside: {}; move it away by hand", path, errno_text());
  }
}

}  // namespace madmux
