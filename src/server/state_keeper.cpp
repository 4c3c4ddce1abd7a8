#include "src/server/state_keeper.hpp"

#include "src/core/router/records.hpp"
#include "src/server/worker.hpp"

namespace madmux {
namespace {
constexpr Duration kRetryInterval = std::chrono::seconds(10);
}

StateKeeper::StateKeeper(Worker& worker, const std::string& path)
    : worker_(worker), journal_(path), boot_id_(boot_id()) {}

bool StateKeeper::restore(const SavedState& state, Instant now) {
  bool same_boot = false;
  for (const SavedRecord& record : state.records()) {
    if (!restore_client_side(record, same_boot, now)) return false;
  }
  for (const SavedRecord& record : state.records()) {
    if (!restore_router_side(record, same_boot, now)) return false;
  }
  worker_.router().finish_restore(now);
  worker_.host().finish_restore(now);
  worker_.guests().finish_restore(now);
  return true;
}

// After a reboot no saved process can be alive, and the routes are kept only to tell their peers.
bool StateKeeper::restore_client_side(const SavedRecord& record, bool& same_boot, Instant now) {
  Decoder in(record.value);
  switch (record.table) {
    case Table::Daemon: {
      std::string saved_boot;
      in(saved_boot, next_client_id_);
      same_boot = saved_boot == boot_id_;
      return in.is_complete() && next_client_id_ >= kFirstClientId && next_client_id_ < INT64_MAX;
    }
    case Table::Port: {
      PortName name;
      return in(name.device, name.number).is_complete() && record.key < UINT16_MAX &&
             worker_.ports().restore(static_cast<PortId>(record.key), name);
    }
    case Table::Guest:
      return record.key < next_client_id_ && (!same_boot || worker_.guests().restore(record, now));
    case Table::Lease:
    case Table::Route: return record.key < kNone;
  }
  return static_cast<uint8_t>(record.table) >= kFirstHostTable &&
         (!same_boot || worker_.host().restore(record));
}

bool StateKeeper::restore_router_side(const SavedRecord& record, bool same_boot, Instant now) {
  const auto id = static_cast<uint32_t>(record.key);
  if (record.table == Table::Lease) {
    auto lease = decode_lease(record.value);
    if (lease && !same_boot) lease->registered = false;
    return lease && lease->client < next_client_id_ && worker_.router().restore_lease(id, *lease);
  }
  if (record.table == Table::Route) {
    auto route = decode_route(record.value);
    if (route && !same_boot) route->created = route->state_since = now;
    return route && worker_.router().restore_route(id, *route);
  }
  return true;
}

ClientId StateKeeper::new_client_id() {
  const ClientId id = next_client_id_++;
  save_daemon();
  return id;
}

void StateKeeper::save_daemon() {
  journal_.put(Table::Daemon, 0, encoder_.clear()(boot_id_, next_client_id_).bytes());
}

void StateKeeper::save(uint32_t id, const Lease& lease) {
  encode(encoder_.clear(), lease);
  journal_.put(Table::Lease, id, encoder_.bytes());
}

void StateKeeper::save(RouteId id, const Route& route) {
  encode(encoder_.clear(), route);
  journal_.put(Table::Route, id, encoder_.bytes());
}

Result<> StateKeeper::start_saving() {
  begin_rewrite();
  while (journal_.is_rewriting()) continue_rewrite();
  if (journal_.failure().empty()) return {};
  return fail("{}; make room there, or choose another --runtime-dir", journal_.failure());
}

Instant StateKeeper::advance(Instant now) {
  if (journal_.wants_rewrite()) begin_rewrite();
  if (journal_.is_rewriting()) continue_rewrite();
  if (journal_.is_rewriting()) return now;

  const bool failed = !journal_.failure().empty();
  if (failed != reported_failure_) {
    reported_failure_ = failed;
    next_attempt_ = now + kRetryInterval;
    if (failed)
      log_error("{}; routing goes on, but a restart would lose every connection until there is room",
                journal_.failure());
    if (!failed) log_info("state is being saved again");
  }
  if (!failed) return Instant::max();
  if (now < next_attempt_) return next_attempt_;
  next_attempt_ = now + kRetryInterval;
  begin_rewrite();
  return now;
}

void StateKeeper::begin_rewrite() {
  journal_.begin_rewrite();
  save_daemon();
  worker_.ports().save_all();
  stage_ = Stage::Guests;
  cursor_ = 0;
}

void StateKeeper::continue_rewrite() {
  if (save_some()) return;
  stage_ = static_cast<Stage>(static_cast<int>(stage_) + 1);
  cursor_ = 0;
  if (stage_ == Stage::Done) worker_.events().close_slowly(journal_.finish_rewrite());
}

bool StateKeeper::save_some() {
  if (stage_ == Stage::Guests) return worker_.guests().save_some(cursor_);
  if (stage_ == Stage::Host) return worker_.host().save_some(cursor_);
  const RouteTable& routes = worker_.router().routes();
  const uint32_t end = stage_ == Stage::Leases ? routes.end_lease_id() : routes.end_id();
  for (const uint64_t stop = std::min<uint64_t>(end, cursor_ + kRecordsPerStep); cursor_ < stop; ++cursor_) {
    const auto id = static_cast<uint32_t>(cursor_);
    if (stage_ == Stage::Leases && routes.find_lease(id)) save(id, routes.lease(id));
    if (stage_ == Stage::Routes && routes.find(id)) save(id, routes[id]);
  }
  return cursor_ < end;
}

}  // namespace madmux
