#pragma once

#include "proto/gid.hpp"
#include "src/base/event_loop.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// Tells of each entry of the host's neighbour table that has an address: those that are there, and later
// ones.
class NeighbourWatch {
 public:
  using OnFound = std::function<void(uint32_t netdev, const Gid& neighbour)>;

  // Throws std::system_error if it cannot watch.
  NeighbourWatch(EventLoop& loop, OnFound on_found);

 private:
  void read(int events);
  void ask_for_all();

  OnFound on_found_;
  UniqueFd socket_;
  FdWatch watch_;
  bool has_missed_ = false;
};

}  // namespace madmux
