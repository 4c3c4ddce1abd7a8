#pragma once

#include <deque>

#include "proto/library2.hpp"
#include "tests/faults/world.hpp"

namespace madmux::faults {

class Host;

// Speaks protocol 2 for a Program, which words its wishes in protocol 1. As the library does, it lets calls
// gather, keeps the events that were sent, and after a kill repeats all that is unanswered.
class Batcher {
 public:
  Batcher(World& world, Host& host, library::Key key) : world_(world), host_(host), key_(key) {}

  // An export's reply has its hand-off's key, as a welcome.
  library::Reply call(const library::Request& request);

 private:
  template <typename Body>
  void add(const Body& body, uint8_t flags = 0) {
    library2::append_record(unanswered_.emplace_back(), body, flags);
  }
  void translate(const library::Request& request);
  library::Reply take_event();
  library::Reply exchange();  // gives the last call's answer
  bool try_exchange(library::Reply& reply);
  void hear(const library2::Bytes& datagram, library::Reply& reply);

  World& world_;
  Host& host_;
  const library::Key key_;
  std::optional<unsigned> run_;  // of the daemon that has welcomed it
  std::deque<library2::Bytes> unanswered_;
  uint64_t first_ = 1;
  madmux_id next_id_ = 0;
  std::deque<library2::EventRecord> inbox_;
};

}  // namespace madmux::faults
