#pragma once

#include "src/core/programs/contexts.hpp"
#include "src/core/programs/numbers.hpp"

namespace madmux::cm {

// Other classes keep more about an ID than Ids does. src/core/id_lifecycle.cpp tells each of them, in order.
class IdLifecycle {
 public:
  virtual ~IdLifecycle() = default;

  virtual void id_changed(const Endpoint& end) = 0;
  virtual void id_moved(const Endpoint& end, ClientId from) = 0;
  virtual void id_closed(const Endpoint& end) = 0;
  virtual void id_erased(const Endpoint& end) = 0;  // it is closed, and can still be found
};

// Every ID, and whose it is. Each is charged to its owner for as long as it exists.
class Ids {
 public:
  struct PortAddress {
    PortId port = 0;
    Gid gid{};
    uint32_t netdev = 0;  // of a link-local one

    auto operator<=>(const PortAddress&) const = default;
  };

  Ids(SavedTables& tables, Contexts& contexts, Numbers& numbers, const Limits& limits, IdLifecycle& lifecycle)
      : ids_(tables, Table::Id),
        contexts_(contexts),
        numbers_(numbers),
        limits_(limits),
        lifecycle_(lifecycle) {}

  // Null, and a refusal, if there is no room. `chosen` is a number that was set aside for the owner, or 0.
  const Endpoint* add(ClientId owner, Endpoint endpoint, Id chosen = 0);
  bool has_room(ClientId owner, size_t count) const;
  template <typename Change>
  void update(const Endpoint& end, Change change) {
    index(end, false);
    change(ids_.edit(end.id));
    index(end, true);
    lifecycle_.id_changed(end);
  }
  void set_state(const Endpoint& end, State state) { ids_.edit(end.id).state = state; }
  // Once a request is established, its owner pays for it. The first gives an error and a refusal if it
  // cannot.
  Status check_room_to_settle(const Endpoint& end);
  void settle(const Endpoint& end);
  void close(const Endpoint& end);
  void erase(const Endpoint& end);              // with its children
  void move(const Endpoint& end, ClientId to);  // likewise
  Refusal check_room_to_move(const Endpoint& end, ClientId to) const;

  uid_t user_of(const Endpoint& end) const { return contexts_.at(end.owner).credentials.uid; }
  bool is_on_event_channel(const Endpoint& end) const {
    return contexts_.at(end.owner).role == Role::EventChannel;
  }
  const Endpoint* find(Id id) const { return ids_.find(id); }
  const Endpoint& at(Id id) const { return ids_.at(id); }
  const std::map<Id, Endpoint>& all() const { return ids_.all(); }
  const std::set<Id>& owned_by(ClientId context) const { return value_in(by_owner_, context); }
  const std::set<Id>& children_of(const Endpoint& end) const { return value_in(by_parent_, end.id); }
  // The unfinished IDs that need each local address.
  const std::map<PortAddress, std::set<Id>>& by_address() const { return by_address_; }
  bool needs_address(PortId port, const Gid& gid) const {
    const auto first = by_address_.lower_bound({port, gid});
    return first != by_address_.end() && first->first.port == port && first->first.gid == gid;
  }
  const std::set<Id>& apart_from_qp() const { return apart_from_qp_; }  // those with a qp_process
  void check(Flaws& flaws, const PortTable& ports);
  // For a rule about what another table must have for an ID.
  template <typename RuleOf>
  void check_each(Flaws& flaws, RuleOf rule_of) {
    ids_.check(flaws, [&](Id, const Endpoint& end) { return rule_of(end); });
  }
  void link();

 private:
  Charge charge_for(const Endpoint& end) const;
  void index(const Endpoint& end, bool present);

  SavedMap<Endpoint> ids_;
  Contexts& contexts_;
  Numbers& numbers_;
  const Limits& limits_;
  IdLifecycle& lifecycle_;
  std::map<uint64_t, std::set<Id>> by_owner_, by_parent_;
  std::map<PortAddress, std::set<Id>> by_address_;
  std::set<Id> apart_from_qp_;
};

}  // namespace madmux::cm
