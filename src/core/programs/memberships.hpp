#pragma once

#include "src/core/programs/connections.hpp"

namespace madmux::cm {

struct Membership {
  Id id = 0;
  uint32_t token = 0;  // the preload's; 0 for libmadmux
  Address group{};
  bool send_only = false, is_joined = false;
  uint32_t error = 0;  // an errno, until the call that waits has heard it
  madmux_group way{};
  uid_t user = 0;
  std::optional<Instant> lost_at{};  // while the daemon tries to join again

  Id subject() const { return id; }
  static void members(auto& io, auto& self) {
    io(self.id, self.token, self.group, self.send_only, self.is_joined, self.error, self.way, self.user);
  }
};

// The multicast groups that IDs on InfiniBand want to be in. Only the subnet administrator can put them
// there, so the server has the kernel's CM join for each, and again in each run.
class Memberships {
 public:
  Memberships(SavedTables& tables, const PortTable& ports, Contexts& contexts, const Ids& ids,
              EventQueues& events, Connections& connections, Numbers& numbers, const Limits& limits,
              const Instant& now)
      : memberships_(tables, Table::Membership),
        ports_(ports),
        contexts_(contexts),
        ids_(ids),
        events_(events),
        connections_(connections),
        numbers_(numbers),
        limits_(limits),
        now_(now) {}

  // Without a token it gives kLater until the answer has come. With one, each answer is a note.
  Status join(const Endpoint& end, const library::Join& wish);
  void leave(const Endpoint& end, const library::Leave& wish);
  void leave_all(Id id);
  madmux_group way_of(const Endpoint& end, const library::Join& wish) const;

  const Membership* find(uint64_t key) const { return memberships_.find(key); }
  std::set<uint64_t> take_changes(Instant now);  // a bounded number, to join anew or to leave
  Instant next_change() const { return changes_.empty() ? Instant::max() : changes_.begin()->first; }
  void answered(uint64_t key, uint32_t error, const madmux_group& way);
  bool take_verdicts() { return std::exchange(has_verdicts_, false); }  // whether a wait may be over

  void check(Flaws& flaws);
  void link();

 private:
  using Name = std::tuple<Id, uint32_t, Gid>;
  const uint64_t* key_of(const Endpoint& end, const library::GroupBody& wish) const;
  void index(uint64_t key, const Membership& membership);
  void erase(uint64_t key);

  SavedMap<Membership> memberships_;
  const PortTable& ports_;
  Contexts& contexts_;
  const Ids& ids_;
  EventQueues& events_;
  Connections& connections_;
  Numbers& numbers_;
  const Limits& limits_;
  const Instant& now_;
  std::map<Name, uint64_t> keys_;
  std::map<uid_t, size_t> by_user_;
  std::set<std::pair<Instant, uint64_t>> changes_;  // by when they are due
  bool has_verdicts_ = false;
};

}  // namespace madmux::cm
