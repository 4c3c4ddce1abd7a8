#include "src/state/journal_file.hpp"

#include <algorithm>
#include <cerrno>

namespace madmux {
namespace {

uint32_t words_of(size_t bytes) { return static_cast<uint32_t>(bytes / kRecordAlignment); }

}  // namespace

int JournalFile::learn_status() {
  const auto status = file_->status();
  if (!status) return status.error();
  identity_ = status->identity;
  reserved_ = status->size;
  return 0;
}

int JournalFile::start_empty() {
  const StateHeader header;
  const int error = learn_status();
  return error != 0 ? error : append(bytes_of(header));
}

int JournalFile::continue_at(size_t length, bool has_remains) {
  length_ = length;
  if (const int error = learn_status()) return error;
  if (const int error = note_length(words_of(length))) return error;
  // The next record would make an unfinished batch count.
  return has_remains ? cut_to(length) : 0;
}

int JournalFile::append(std::span<const uint8_t> record) {
  if (const int error = reserve(record.size())) return error;
  if (const int error = file_->write(length_, record)) return error;
  length_ += record.size();
  return note_length(words_of(length_));
}

int JournalFile::reserve(size_t bytes) {
  if (length_ + bytes <= reserved_) return 0;
  const size_t growth = (length_ + bytes + growth_bytes_ - 1) / growth_bytes_ * growth_bytes_ - reserved_;
  if (reserved_ + growth >= kFileBytesMax) return EFBIG;
  // Growing would hide a truncation behind a hole.
  const auto status = file_->status();
  if (!status) return status.error();
  if (status->size != reserved_) return EFAULT;
  const int error = file_->grow(reserved_, growth);
  if (error == 0) reserved_ += growth;
  if (error != 0) cut_to(reserved_);  // it may have got part of the way
  return error;
}

int JournalFile::note_length(uint32_t words) {
  return file_->write(offsetof(StateHeader, written_words), bytes_of(words));
}

int JournalFile::verify() {
  const auto status = file_->status();
  if (!status) return status.error();
  if (status->size != reserved_) return EFAULT;
  std::array<uint8_t, sizeof(StateHeader)> found{};
  if (const int error = file_->read(0, found)) return error;
  const StateHeader expected{.written_words = words_of(length_)};
  return std::equal(found.begin(), found.end(), bytes_of(expected).begin()) ? 0 : EFAULT;
}

}  // namespace madmux
