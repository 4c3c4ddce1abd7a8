#pragma once

#include <map>
#include <set>

#include "src/core/programs/endpoint.hpp"

namespace madmux::cm {

// Lets a program's new requests to one peer out a few at a time. The rest wait here and not in the port's
// queue, so replies never queue behind them and a burst does not overrun the peer's 512 receive buffers.
class RequestWindow {
 public:
  static constexpr size_t kInFlight = 256;
  // After this a request stops counting, so a silent peer delays the others only so much.
  static constexpr Duration kCountedFor = std::chrono::milliseconds(100);

  void add(Id id, ClientId program, const Gid& peer);
  void remove(Id id);             // it was answered or has ended; an unknown ID is ignored
  Id take_next(Instant now);      // one that may be sent now, or 0
  Instant next_deadline() const;  // when take_next() may give more

 private:
  using LaneKey = std::pair<ClientId, Gid>;
  struct Lane {
    std::set<Id> waiting;
    size_t in_flight = 0;
  };
  struct Place {
    LaneKey lane;
    Instant sent_at = Instant::max();
  };
  void review(const LaneKey& key);

  std::map<LaneKey, Lane> lanes_;
  std::set<LaneKey> open_lanes_;  // with room and something waiting
  std::map<Id, Place> places_;
  std::set<std::pair<Instant, Id>> in_flight_;
};

}  // namespace madmux::cm
