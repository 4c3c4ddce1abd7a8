#pragma once

#include <unordered_map>

#include "proto/library.hpp"
#include "src/core/common/maps.hpp"

namespace madmux::client {

// What the library can say of its IDs without asking the daemon.
class KnownIds {
 public:
  // Keeps them only in the states that no call on another ID ends, and that the peer cannot end without an
  // event. So they hold until the ID's next call or event.
  void learn(madmux_id id, const library::Details& details);
  void forget_details(madmux_id id);
  const library::Details* details(madmux_id id) const;

  // A call that changes the ID, or only its user data, is under way; and then no longer.
  void begin_change(madmux_id id, uint64_t sequence);
  void begin_relabel(madmux_id id, uint64_t user_data);
  void end_change(madmux_id id);
  std::optional<uint64_t> new_user_data(madmux_id id) const { return value_in(known_, id).user_data; }

  // The program has the ID, and the daemon does not: its creation failed, or it is a request that was
  // withdrawn as the program took it. Calls on it give `error` until it is destroyed.
  void mark_dead(madmux_id id, int error, const library::Details* last_details);
  int error_of(madmux_id id) const { return value_in(known_, id).error; }
  void remove(madmux_id id);

 private:
  struct Known {
    std::optional<library::Details> details;
    std::optional<uint64_t> user_data;
    uint64_t last_change = 0;
    unsigned changes = 0;
    int error = 0;
  };
  using Map = std::unordered_map<madmux_id, Known>;
  void prune(Map::iterator entry);

  Map known_;
};

}  // namespace madmux::client
