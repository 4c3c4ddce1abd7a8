#pragma once

// The state file: a header, then records. A later record replaces an earlier one with the same table and
// key. docs/architecture.md gives the layout.

#include <array>
#include <cstddef>

#include "proto/bytes.hpp"
#include "src/core/common/records.hpp"

namespace madmux {

struct StateHeader {
  std::array<char, 8> magic{'M', 'A', 'D', 'M', 'U', 'X', 'S', 'T'};
  uint32_t version = kStateVersion;
  uint32_t written_words = 0;  // the file had at least this many of kRecordAlignment bytes
};
// In place of written_words: changes are missing. To the first release it says that the file is damaged.
constexpr uint32_t kAbandoned = UINT32_MAX;

constexpr uint8_t kErased = 1;
constexpr uint8_t kInBatch = 2;  // counts only once a record without this flag follows

struct SavedHeader {
  uint32_t checksum = 0;  // CRC-32C of the rest of the header and the value
  uint16_t value_size = 0;
  Table table{};
  uint8_t flags = 0;
  uint64_t key = 0;
};
static_assert(sizeof(SavedHeader) == 16);

constexpr size_t kRecordAlignment = 8;
constexpr size_t kValueBytesMax = 4096 - sizeof(SavedHeader);
constexpr size_t kFileBytesMax = size_t{kAbandoned} * kRecordAlignment;

constexpr size_t record_size(size_t value_size) {
  return (sizeof(SavedHeader) + value_size + kRecordAlignment - 1) / kRecordAlignment * kRecordAlignment;
}

uint32_t record_checksum(const SavedHeader& header, std::span<const uint8_t> value);
// Lays a record out at the start of `buffer`, with its size, checksum and padding, and returns that part.
std::span<const uint8_t> seal_record(SavedHeader header, std::span<const uint8_t> value,
                                     std::span<uint8_t> buffer);

}  // namespace madmux
