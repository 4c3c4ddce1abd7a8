#pragma once

#include "src/core/programs/event_queues.hpp"

namespace madmux::cm {

// The preload has no thread, and only the daemon can make an event channel readable. So for each event that
// the preload makes itself, it asks for a note. One may wait for a neighbour first: Linux reports an address
// as resolved only once its next hop has answered, and programs count on that to notice a host that is down.
class Notes {
 public:
  Notes(SavedTables& tables, const PortTable& ports, const Contexts& contexts, const Ids& ids,
        EventQueues& events, const Limits& limits, const Instant& now)
      : waits_(tables, Table::NeighbourWait),
        ports_(ports),
        contexts_(contexts),
        ids_(ids),
        events_(events),
        limits_(limits),
        now_(now) {}

  Status add(const Endpoint& end, const library::Note& wanted);
  Status add_outcome(const Endpoint& end, library::Op call, Status status);
  void cancel(Id id);  // its wait for a neighbour

  bool awaits_neighbours() const { return !waits_.all().empty(); }
  bool is_awaited(uint32_t netdev, const Gid& neighbour) const;
  void found(uint32_t netdev, const Gid& neighbour);
  void path_found(Id id, uint32_t status);
  void expire();  // a bounded number
  Instant next_deadline() const {
    return by_deadline_.empty() ? Instant::max() : by_deadline_.begin()->first;
  }
  void check(Flaws& flaws);
  void link();

 private:
  struct Wait {
    Gid neighbour{};
    uint32_t netdev = 0, token = 0;
    Instant deadline{};
    Gid peer{};
    uint16_t peer_port = 0;

    static void members(auto& io, auto& self) {
      io(self.neighbour, self.netdev, self.token, self.deadline, self.peer, self.peer_port);
    }
  };
  void index(Id id, const Wait& wait);
  void report_failure(const Endpoint& end, const Wait& wait) const;
  void finish(Id id, uint32_t status);

  SavedMap<Wait> waits_;
  const PortTable& ports_;
  const Contexts& contexts_;
  const Ids& ids_;
  EventQueues& events_;
  const Limits& limits_;
  const Instant& now_;
  std::set<std::pair<Instant, Id>> by_deadline_;
  std::set<std::tuple<uint32_t, Gid, Id>> by_neighbour_;
};

}  // namespace madmux::cm
