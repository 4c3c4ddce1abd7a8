#pragma once

#include <map>
#include <tuple>

#include "src/cm/endpoint.hpp"

namespace madmux::cm {

// Who holds which service ID, for which addresses. Endpoints must be removed before they are destroyed.
class Bindings {
 public:
  void add(Endpoint& endpoint) { entries_.emplace(key_of(endpoint), &endpoint); }
  void remove(const Endpoint& endpoint) { entries_.erase(key_of(endpoint)); }

  bool is_unused(uint64_t service_id) const;
  // An error if another endpoint stands in the way of `endpoint.binding`.
  Error check_conflicts(const Endpoint& endpoint, bool listening) const;
  // The most specific listener for a request between these addresses, or null.
  Endpoint* find_listener(uint64_t service_id, const Gid& local, const Gid& remote) const;

 private:
  using Key = std::tuple<uint64_t, Gid, Gid, Id>;  // service, remote, local
  static Key key_of(const Endpoint& endpoint) {
    return {endpoint.binding.service_id, endpoint.binding.remote, endpoint.binding.local, endpoint.id};
  }

  std::map<Key, Endpoint*> entries_;
};

}  // namespace madmux::cm
