#include "src/core/router/router.hpp"

namespace madmux {

Router::Router(RouterOutputs& outputs, uint64_t secret)
    : outputs_(outputs),
      lifetimes_(outputs, exits_, secret),
      arrivals_(outputs, exits_, lifetimes_, clients_, secret) {
  constexpr auto kNoUser = static_cast<uid_t>(-1);
  add_client(kHostClient, 0, kNoUser);
}

void Router::advance(Instant now, Instant until) {
  for (size_t step = 0; step < kStepsPerTurn && next_deadline() <= std::min(now, until); ++step) {
    const RouteId id = routes().next_due();
    routes()[id].orphan ? departures_.tell_peer(id, now, routes().account_of(id).client)
                        : lifetimes_.expire(id, now);
  }
}

}  // namespace madmux
