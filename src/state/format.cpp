#include "src/state/format.hpp"

#include <algorithm>
#include <cstring>

namespace madmux {
namespace {

// tables[n][b] is the CRC of byte b followed by n zero bytes, which lets eight bytes go in one step.
constexpr auto kCrcTables = [] {
  constexpr uint32_t kCastagnoli = 0x82f63b78;
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? kCastagnoli : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

#ifdef __x86_64__
// SSE 4.2 has an instruction for this polynomial.
[[gnu::target("sse4.2")]] uint32_t extend_crc_by_words(uint32_t crc, const uint8_t* bytes, size_t words) {
  for (uint64_t word = 0; words > 0; bytes += sizeof word, --words) {
    std::memcpy(&word, bytes, sizeof word);
    crc = static_cast<uint32_t>(__builtin_ia32_crc32di(crc, word));
  }
  return crc;
}
#endif

uint32_t extend_crc(uint32_t crc, const uint8_t* bytes, size_t size) {
#ifdef __x86_64__
  // The tables still do the short pieces, so the tests hold them against the instruction.
  if (const size_t words = size / 8; words > 1 && __builtin_cpu_supports("sse4.2")) {
    crc = extend_crc_by_words(crc, bytes, words);
    bytes += 8 * words;
    size -= 8 * words;
  }
#endif
  for (; size >= 8; bytes += 8, size -= 8) {
    crc = kCrcTables[7][(crc ^ bytes[0]) & 0xff] ^ kCrcTables[6][(crc >> 8 ^ bytes[1]) & 0xff] ^
          kCrcTables[5][(crc >> 16 ^ bytes[2]) & 0xff] ^ kCrcTables[4][crc >> 24 ^ bytes[3]] ^
          kCrcTables[3][bytes[4]] ^ kCrcTables[2][bytes[5]] ^ kCrcTables[1][bytes[6]] ^
          kCrcTables[0][bytes[7]];
  }
  for (; size > 0; ++bytes, --size) crc = crc >> 8 ^ kCrcTables[0][(crc ^ *bytes) & 0xff];
  return crc;
}

}  // namespace

uint32_t record_checksum(const SavedHeader& header, std::span<const uint8_t> value) {
  constexpr size_t kSkipped = sizeof header.checksum;
  const uint32_t crc =
      extend_crc(~0U, reinterpret_cast<const uint8_t*>(&header) + kSkipped, sizeof header - kSkipped);
  return ~extend_crc(crc, value.data(), value.size());
}

std::span<const uint8_t> seal_record(SavedHeader header, std::span<const uint8_t> value,
                                     std::span<uint8_t> buffer) {
  header.value_size = static_cast<uint16_t>(value.size());
  header.checksum = record_checksum(header, value);
  const auto record = buffer.first(record_size(value.size()));
  const auto after_header = std::copy_n(bytes_of(header).begin(), sizeof header, record.begin());
  std::fill(std::copy(value.begin(), value.end(), after_header), record.end(), 0);
  return record;
}

}  // namespace madmux
