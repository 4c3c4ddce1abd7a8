#pragma once

// Saved state is a set of records. docs/architecture.md lists them.

#include <cstdint>
#include <span>

namespace madmux {

enum class Table : uint8_t { Daemon = 1, Port, Guest, Lease, Route };
constexpr uint8_t kFirstHostTable = 16;

struct SavedRecord {
  Table table;
  uint64_t key;
  std::span<const uint8_t> value;
};

// Where the core saves. A record replaces an earlier one with the same table and key.
class RecordSink {
 public:
  virtual ~RecordSink() = default;

  virtual void put(Table table, uint64_t key, std::span<const uint8_t> value) = 0;
  virtual void erase(Table table, uint64_t key) = 0;
  // A restart finds all of the records between these two calls, or none.
  virtual void begin_batch() = 0;
  virtual void end_batch() = 0;
};

}  // namespace madmux
