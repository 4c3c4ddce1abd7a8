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
              EventQueues& events, Connections& connections, Numbers& numbers)
      : memberships_(tables, Table::Membership),
        ports_(ports),
        contexts_(contexts),
        ids_(ids),
        events_(events),
        connections_(connections),
        numbers_(numbers) {}

  // Without a token it gives kLater until the answer has come. With one, each answer is a note.
  Status join(const Endpoint& end, const library::Join& wish);
  void leave(const Endpoint& end, const library::Leave& wish);
  void leave_all(Id id);
  madmux_group way_of(const Endpoint& end, const library::Join& wish) const;

  const Membership* find(uint64_t key) const { return memberships_.find(key); }
  std::set<uint64_t> take_changes() { return std::exchange(changes_, {}); }  // to join anew, or to leave
  void answered(uint64_t key, uint32_t error, const madmux_group& way);
  bool take_verdicts() { return std::exchange(has_verdicts_, false); }  // whether a wait may be over

  void check(Flaws& flaws);
  void link();

 private:
  using Name = std::tuple<Id, uint32_t, Gid>;
  void index(uint64_t key, const Membership& membership);
  void erase(uint64_t key);

  SavedMap<Membership> memberships_;
  const PortTable& ports_;
  Contexts& contexts_;
  const Ids& ids_;
  EventQueues& events_;
  Connections& connections_;
  Numbers& numbers_;
  std::map<Name, uint64_t> keys_;
  std::map<uid_t, size_t> by_user_;
  std::set<uint64_t> changes_;
  bool has_verdicts_ = false;
};

}  // namespace madmux::cm
