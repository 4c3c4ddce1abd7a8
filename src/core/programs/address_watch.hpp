#pragma once

#include "src/core/programs/connections.hpp"

namespace madmux::cm {

// Tells IDs what becomes of their ports and local addresses. An address is often away for a moment, as when a
// bond fails over or a network manager restarts, so only a long absence ends anything.
class AddressWatch {
 public:
  static constexpr Duration kLongAbsence = std::chrono::seconds(30);

  AddressWatch(SavedTables& tables, const PortTable& ports, const Ids& ids, EventQueues& events,
               Connections& connections, Numbers& numbers)
      : absences_(tables, Table::Absence),
        ports_(ports),
        ids_(ids),
        events_(events),
        connections_(connections),
        numbers_(numbers) {}

  void ports_changed() { deadline_ = Instant{}; }
  void forget_unused();  // the absent addresses that no ID needs any more
  Instant next_deadline() const { return deadline_; }
  void review(Instant now);  // does nothing before the deadline
  void check(Flaws& flaws) {
    absences_.check(flaws, [](uint64_t, const Absence&) { return kSound; });
  }

 private:
  using ScopedAddress = std::pair<Gid, uint32_t>;
  struct Absence {
    Ids::PortAddress address{};
    Instant deadline{};

    static void members(auto& io, auto& self) {
      io(self.address.port, self.address.gid, self.address.netdev, self.deadline);
    }
  };

  bool is_absent(const Ids::PortAddress& address) const;
  std::set<Id> find_stranded(Instant now);
  void report_failovers();

  SavedMap<Absence> absences_;
  const PortTable& ports_;
  const Ids& ids_;
  EventQueues& events_;
  Connections& connections_;
  Numbers& numbers_;
  Instant deadline_ = Instant::max();
  std::map<ScopedAddress, uint64_t> bond_macs_;  // as last seen
};

}  // namespace madmux::cm
