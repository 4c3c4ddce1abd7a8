#pragma once

#include <deque>
#include <set>

#include "src/core/core.hpp"

namespace madmux::faults {

// Holds what programs send to the promise "pacing", from the MADs alone:
//   - A message is repeated no more often than its REQ says, and its repeats last as long as Linux's would.
//   - Fewer than half of them come early, none sooner than 20 ms, and none at all where the program has set
//     the timeout.
//   - A program has no more new requests in flight to one peer than the window holds.
// It starts afresh with each run of the daemon, since a kill may undo the count of a MAD that has left.
class SendWatch {
 public:
  void restarted() {
    series_.clear();
    recent_.clear();
  }
  void observed(const Core& core, const Observation& observation, Instant now);

 private:
  struct Series {
    Instant first{}, last{};
    unsigned sends = 0, early = 0;
    bool is_fixed = false;
  };
  struct NewRequest {
    Instant time;
    ClientId program;
    Gid peer;
    uint32_t wire_id;
  };

  void check_repeat(Series& series, const Mad& request, Instant now);
  void check_window(const Router& router, const NewRequest& request);

  std::map<std::pair<uint32_t, uint64_t>, Series> series_;  // by comm ID and TID
  std::deque<NewRequest> recent_;
  std::set<uint32_t> with_mra_;  // comm IDs; as the daemon does, it remembers them across a restart
};

}  // namespace madmux::faults
