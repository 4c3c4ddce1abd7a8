#pragma once

#include "src/core/common/codec.hpp"
#include "src/core/router/outputs.hpp"
#include "src/state/journal.hpp"
#include "src/state/saved_state.hpp"

namespace madmux {

class Worker;

// How many records one step of a rewrite may put: routing waits for no more than that.
constexpr size_t kRecordsPerStep = 64;

// Restores the worker's tables from saved state, and keeps the journal complete and small.
class StateKeeper {
 public:
  StateKeeper(Worker& worker, const std::string& path);

  // False if the records contradict each other. The worker is then of no use.
  bool restore(const SavedState& state, Instant now);
  Result<> start_saving();
  Instant advance(Instant now);  // returns when it must run again

  ClientId new_client_id();
  void save(uint32_t id, const Lease& lease);
  void save(RouteId id, const Route& route);
  Journal& journal() { return journal_; }

 private:
  enum class Stage { Guests, Leases, Routes, Host, Done };
  bool restore_client_side(const SavedRecord& record, bool& same_boot, Instant now);
  bool restore_router_side(const SavedRecord& record, bool same_boot, Instant now);
  void save_daemon();
  void begin_rewrite();
  void continue_rewrite();
  bool save_some();

  Worker& worker_;
  Journal journal_;
  Encoder encoder_;
  const std::string boot_id_;
  ClientId next_client_id_ = kFirstClientId;
  Stage stage_ = Stage::Done;
  uint64_t cursor_ = 0;
  bool reported_failure_ = false;
  Instant next_attempt_{};
};

}  // namespace madmux
