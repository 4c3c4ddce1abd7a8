#pragma once

#include <map>

#include "proto/gid.hpp"
#include "src/base/event_loop.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// Tells of each entry of the host's neighbour table that has an address: those that are there, and later
// ones. It also tells of a neighbour that has moved to another MAC, or cannot be found again.
class NeighbourWatch {
 public:
  using OnFound = std::function<void(uint32_t netdev, const Gid& neighbour)>;
  // `to` is 0 for one that cannot be found.
  using OnMoved = std::function<void(uint32_t netdev, const Gid& neighbour, uint64_t from, uint64_t to)>;

  // Throws std::system_error if it cannot watch.
  NeighbourWatch(EventLoop& loop, OnFound on_found, OnMoved on_moved);

 private:
  struct Known {
    uint64_t mac = 0;
    bool is_deleted = false;
  };

  void read(int events);
  void note(uint32_t netdev, const Gid& neighbour, uint64_t mac, bool has_failed);
  void ask_for_all();

  OnFound on_found_;
  OnMoved on_moved_;
  std::map<std::pair<uint32_t, Gid>, Known> known_;
  UniqueFd socket_;
  FdWatch watch_;
  bool has_missed_ = false;
};

}  // namespace madmux
