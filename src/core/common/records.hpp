#pragma once

// Saved state is a set of records. docs/architecture.md lists them.

#include <array>
#include <cstdint>
#include <span>

namespace madmux {

// There is no 3. No checksum covers this number, and one flipped bit would make that 1 or 2.
constexpr uint32_t kStateVersion = 4;

enum class Table : uint8_t {
  Daemon = 1,
  Port,
  Guest,
  Lease,
  Route,
  Payer,
  Numbers = 16,
  Context,
  Id,
  Event,
  Binding,
  Listener,
  Channel,
  Raw,
  Connection,
  CallLog,
  Absence,
  Elsewhere,
  KernelConnection,
  KernelClaim,
  KernelCommand,
  KernelProgress,
  NeighbourWait,
  Membership,
};
// Leases need their clients, and routes their leases.
inline constexpr std::array kRestoreOrder{// clang-format off
    Table::Daemon, Table::Port, Table::Guest, Table::Numbers, Table::Context, Table::Id, Table::Event,
    Table::Binding, Table::Listener, Table::Channel, Table::Raw, Table::Connection, Table::CallLog, Table::Absence,
    Table::Elsewhere, Table::KernelConnection, Table::KernelClaim, Table::KernelCommand, Table::KernelProgress,
    Table::NeighbourWait, Table::Membership, Table::Payer, Table::Lease, Table::Route};  // clang-format on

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
