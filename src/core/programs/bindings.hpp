#pragma once

#include <tuple>

#include "src/core/programs/ids.hpp"

namespace madmux::cm {

// A claim on a service ID, for some or all addresses.
struct Binding {
  uint64_t service_id = 0;
  Gid remote{};  // zero for any
  Gid local{};   // zero for any, and 0.0.0.0 for any IPv4
  uid_t user = 0;
  uint32_t netdev = 0;  // of a link-local `local`; 0 for any

  static void members(auto& io, auto& self) {
    io(self.service_id, self.remote, self.local, self.user, self.netdev);
  }
};

// Who holds which service ID, for which addresses. A binding lasts until its ID is closed.
class Bindings {
 public:
  Bindings(SavedTables& tables, Ids& ids);

  Status add(const Endpoint& end, const Binding& binding);
  const Binding* of(const Endpoint& end) const { return bindings_.find(end.id); }
  bool is_unused(uint64_t service_id) const;
  // An error if another ID stands in the way of this one having `binding`, with these options.
  Status check(Id id, const Options& options, const Binding& binding, bool listening) const;
  // The most specific listener for a request between these addresses, or null.
  const Endpoint* find_listener(uint64_t service_id, const Gid& local, uint32_t netdev,
                                const Gid& remote) const;
  bool link();

 private:
  using Key = std::tuple<uint64_t, Gid, Gid, uint32_t, Id>;  // service, remote, local, netdev
  static Key key_of(Id id, const Binding& binding) {
    return {binding.service_id, binding.remote, binding.local, binding.netdev, id};
  }

  SavedMap<Binding> bindings_;
  const Ids& ids_;
  std::set<Key> index_;
};

}  // namespace madmux::cm
