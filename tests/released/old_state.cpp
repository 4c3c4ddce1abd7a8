// This spells format 1 out, and shares no code with the daemon's reader, which is what is being tested.

#include "tests/released/old_state.hpp"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <span>

#include "src/base/process.hpp"

namespace madmux::test {
namespace {

constexpr size_t kHeaderSize = 16;  // of the file, and of a record
constexpr char kDaemon = 1, kGuest = 3, kRoute = 5, kContext = 17, kId = 18;

struct Record {
  char* header;
  char table;
  std::span<char> value;
};

// Offsets in a value. The start time follows the pid.
struct Layout {
  std::vector<size_t> pids, past_times, deadlines;
};

Layout layout_of(const Record& record) {
  const size_t size = record.value.size();
  switch (record.table) {
    case kGuest: return {{2}, {size - 8}, {}};
    case kRoute: return {{}, {56, 64}, {72}};
    case kContext: return {{20}, {36}, {}};
    case kId: return {{8}, {}, {size - 33}};
    default: return {};
  }
}

template <typename T>
T load(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(char* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

uint32_t crc32c(std::span<const char> bytes) {
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return ~crc;
}

// Without those that erase, which have no value.
std::vector<Record> records_of(std::string& file) {
  std::vector<Record> records;
  for (size_t at = kHeaderSize; at + kHeaderSize <= file.size();) {
    const size_t size = load<uint16_t>(&file[at + 4]);
    if (size != 0) records.push_back({&file[at], file[at + 6], {&file[at + kHeaderSize], size}});
    at += (kHeaderSize + size + 7) / 8 * 8;
  }
  return records;
}

}  // namespace

std::string as_if_written_now(std::string file) {
  const std::vector<Record> records = records_of(file);
  int64_t written = 0;
  for (const Record& record : records) {
    for (const size_t at : layout_of(record).past_times)
      written = std::max(written, load<int64_t>(&record.value[at]));
  }
  const int64_t shift =
      std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count() - written;
  const ProcessId self = identify_process(::getpid());
  for (const Record& record : records) {
    const Layout layout = layout_of(record);
    char* value = record.value.data();
    if (record.table == kDaemon) boot_id().copy(value + 4, load<uint32_t>(value));
    for (const size_t at : layout.pids) {
      store(value + at, self.pid);
      store(value + at + 4, self.start_ticks);
    }
    for (const auto& times : {layout.past_times, layout.deadlines}) {
      for (const size_t at : times) {
        if (const auto time = load<int64_t>(value + at); time != INT64_MAX) store(value + at, time + shift);
      }
    }
    store(record.header, crc32c({record.header + 4, value + record.value.size()}));
  }
  return file;
}

}  // namespace madmux::test
