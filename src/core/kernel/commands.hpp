#pragma once

#include <functional>
#include <list>
#include <set>

#include "src/core/kernel/device.hpp"
#include "src/core/programs/numbers.hpp"

namespace madmux::kernel {

constexpr BrokenRule kSpoiled = "another record of its kernel ID is discarded";

// The commands that have no answer yet. Each is saved before it leaves, and leaves again after a restart.
class Commands {
 public:
  Commands(SavedTables& tables, cm::Numbers& numbers)
      : pending_(tables, Table::KernelCommand), numbers_(numbers) {}

  void add(const Command& command);
  const Command* find(uint64_t serial) const { return pending_.find(serial); }
  std::optional<Command> finish(uint64_t serial);
  void cancel(Key key, uint64_t lane);  // none of them may have left
  void submit_ready(Device& device);    // once the transaction is saved

  bool empty() const { return lanes_.empty(); }
  // Destroying can take long, and nothing else counts an ID meanwhile.
  size_t destroys_of(uid_t user) const { return count(user, Verb::Destroy); }
  size_t unowned() const { return count(kNobody, Verb::Inspect) + destroys_of(kNobody); }
  const std::map<ClientId, size_t>& releases() const { return releases_; }  // by Command::released_by
  // Whether a connection of that user from that port is ending. If so, take_freed_port() will tell of its
  // end.
  bool awaits_ending(uid_t user, uint64_t service_id);
  bool take_freed_port() { return std::exchange(has_freed_port_, false); }
  bool is_adopting() const { return count(kNobody, Verb::Adopt) + count(kNobody, Verb::Inspect) > 0; }

  // After a restart. `owned` has an Adopt for each ID that the core goes on using.
  void check(Flaws& flaws, const std::set<Key>& spoiled, const std::function<bool(Key)>& is_owned);
  void link();
  void adopt(std::map<Key, Command> owned, bool may_be_destroyed);
  void clear();

 private:
  size_t count(uid_t user, Verb verb) const { return value_in(counts_, {user, verb}); }
  void tally(const Command& command, int change);
  void erase(uint64_t serial);

  SavedMap<Command> pending_;
  cm::Numbers& numbers_;
  std::map<uint64_t, std::list<uint64_t>> lanes_;
  std::set<uint64_t> ready_;  // lanes whose first command has not left
  std::map<std::pair<uid_t, Verb>, size_t> counts_;
  std::map<ClientId, size_t> releases_;
  std::map<std::pair<uid_t, uint64_t>, size_t> endings_;  // of bound connections, by user and service ID
  std::set<std::pair<uid_t, uint64_t>> awaited_endings_;
  bool has_freed_port_ = false;
};

}  // namespace madmux::kernel
