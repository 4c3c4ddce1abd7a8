#pragma once

// What the core needs around it to run on virtual time.

#include "src/core/core.hpp"

namespace madmux::test {

// Takes every MAD, and has no policy.
class QuietOutputs : public CoreOutputs {
 public:
  Refusal deliver(ClientId /*guest*/, const Envelope& /*envelope*/, ClientId /*sender*/) override {
    return {};
  }
  Refusal transmit(PortId /*port*/, const Envelope& /*envelope*/, ClientId /*sender*/) override { return {}; }
  void observe(const Observation& /*observation*/) override {}
  Refusal register_gid(ClientId client, PortId /*port*/, const Credentials& /*who*/,
                       const Gid& gid) override {
    return core->router().register_gid(client, gid);
  }
  void guest_lease_changed(uint32_t /*lease*/) override {}
  void events_waiting(ClientId /*context*/) override {}
  void context_closed(ClientId /*context*/) override {}
  void refused(Reason /*reason*/, const cm::Context& /*context*/) override {}

  std::unique_ptr<Core> core;
};

// The live records, as a restart would find them.
class MemoryRecords : public RecordSink {
 public:
  void put(Table table, uint64_t key, std::span<const uint8_t> value) override {
    records_[table][key].assign(value.begin(), value.end());
  }
  void erase(Table table, uint64_t key) override { records_[table].erase(key); }
  void begin_batch() override {}
  void end_batch() override {}

  const std::vector<uint8_t>* find(Table table, uint64_t key) const {
    const auto found = records_.find(table);
    return found != records_.end() && found->second.contains(key) ? &found->second.at(key) : nullptr;
  }
  size_t size() const {
    size_t count = 0;
    for (const auto& [table, records] : records_) count += records.size();
    return count;
  }

  // Starts a new core as the daemon does, which may then write all records anew. False for any flaw.
  bool restore(Core& core, Instant now, bool rewrites = true, uint32_t version = kStateVersion) {
    for (const Table table : kRestoreOrder) {
      for (const auto& [key, value] : records_[table]) {
        if (!core.restore({table, key, value}, version, now)) return false;
      }
    }
    if (!core.finish_restore(now) || !core.discarded().empty()) return false;
    if (!rewrites) return true;
    records_.clear();
    for (Core::SaveCursor cursor; core.save_some(cursor);) continue;
    return true;
  }

  // Whether nothing is left of any client, here or in the core.
  bool is_drained(Core& core) const {
    const auto is_leftover = [](const auto& table) {
      return table.first > Table::Port && table.first != Table::Numbers &&
             table.first != Table::KernelProgress && !table.second.empty();
    };
    const cm::Programs& programs = core.programs();
    return std::ranges::none_of(records_, is_leftover) && core.router().routes().empty() &&
           core.router().routes().lease_count() == 0 &&
           core.router().accounts().size() == 1 &&  // the host client's
           programs.ids.by_address().empty() && programs.sessions.all().empty() &&
           programs.events.size() == 0 && core.raw_endpoints().by_client().empty() &&
           core.next_deadline() == Instant::max();
  }

 private:
  std::map<Table, std::map<uint64_t, std::vector<uint8_t>>> records_;
};

}  // namespace madmux::test
