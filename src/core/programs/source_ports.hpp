#pragma once

#include "src/core/programs/bindings.hpp"

namespace madmux::cm {

// The ports that IDs get without naming one. Those of unbound IDs are held here, until the ID is closed.
class SourcePorts {
 public:
  SourcePorts(const Ids& ids, const Bindings& bindings, const Numbers& numbers)
      : ids_(ids), bindings_(bindings), numbers_(numbers) {}

  // One that no other ID has. Once there is none, one that only unbound IDs have: a peer does no more than
  // report it, so the host need not stop at 28,232 connections. 0 if every one is bound.
  uint16_t pick(const Endpoint& end, uint16_t port_space);
  bool pick_anew(const Endpoint& end);            // makes pick() give another; false once it has too often
  void set_held(const Endpoint& end, bool held);  // its local address and port
  void release(const Endpoint& end);
  // An error if an unbound ID stands in the way of this one binding `local` and `service_id`.
  Status check(const Endpoint& end, const Gid& local, uint64_t service_id) const;
  static bool is_sound(const Endpoint& end);  // after a restart
  void link();

 private:
  using Holders = std::map<std::pair<uint64_t, Gid>, size_t>;  // by service ID and address

  Holders::const_iterator first_holder(uint64_t service_id) const;

  const Ids& ids_;
  const Bindings& bindings_;
  const Numbers& numbers_;
  Holders holders_;
  std::map<Id, uint64_t> attempts_;
  std::map<uint16_t, std::array<char, kFreePorts>> held_;  // by port space, to search quickly
};

}  // namespace madmux::cm
