#pragma once

#include "src/core/programs/ids.hpp"
#include "src/core/programs/port_shares.hpp"

namespace madmux::cm {

// A claim on a service ID, for some or all addresses.
struct Binding {
  uint64_t service_id = 0;
  Gid remote{};  // zero for any
  Gid local{};   // zero for any, and 0.0.0.0 for any IPv4
  uid_t user = 0;
  uint32_t netdev = 0;  // of a link-local `local`; 0 for any
  uint8_t traits = 0;   // under which it is indexed

  static void members(auto& io, auto& self) {
    io(self.service_id, self.remote, self.local, self.user, self.netdev);
  }
};

// Who holds which service ID, for which addresses. A binding lasts until its ID is closed.
class Bindings {
 public:
  Bindings(SavedTables& tables, const Ids& ids) : bindings_(tables, Table::Binding), ids_(ids) {}

  void add(const Endpoint& end, const Binding& binding);  // that has passed check()
  void review(const Endpoint& end);                       // after its options, state or owner have changed
  void release(const Endpoint& end);
  const Binding* of(const Endpoint& end) const { return bindings_.find(end.id); }
  bool is_unused(uint64_t service_id) const;
  const PortShares& shares() const { return shares_; }
  bool exceeds_share(uid_t user, uint64_t service_id) const {
    return is_unused(service_id) && !shares_.has_room(user, service_id);
  }
  // An error if another ID stands in the way of this one having `binding`, with these options.
  Status check(Id id, const Options& options, const Binding& binding, bool listening) const;
  // The most specific listener for a request between these addresses, or null.
  const Endpoint* find_listener(uint64_t service_id, const Gid& local, uint32_t netdev,
                                const Gid& remote) const;
  void check(Flaws& flaws);
  void link();

 private:
  // A binding is listed under its addresses, and again under "any peer" and "any address of its family".
  // Those that differ only in user and ID stand in another's way alike, so a check looks at a few of each
  // such group.
  struct Key {
    uint64_t service_id = 0;
    bool any_remote = false, any_local = false;
    Gid remote{}, local{};
    uint32_t netdev = 0;
    uint8_t traits = 0;
    uid_t user = 0;
    Id id = 0;

    auto operator<=>(const Key&) const = default;
  };
  void index(Id id, const Binding& binding, bool present);
  std::vector<Id> samples_at(const Key& addresses) const;

  SavedMap<Binding> bindings_;
  const Ids& ids_;
  std::set<Key> index_;
  PortShares shares_;
};

}  // namespace madmux::cm
