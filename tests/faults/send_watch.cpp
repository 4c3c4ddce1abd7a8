#include "tests/faults/send_watch.hpp"

#include "tests/faults/world.hpp"

namespace madmux::faults {

void SendWatch::observed(const Core& core, const Observation& observation, Instant now) {
  const Mad& mad = observation.envelope->mad;
  const Router& router = core.router();
  if (kind_of(mad) == Kind::Mra && observation.receiver == kHostClient)
    with_mra_.insert(mad.get32(header::remote_id));
  if (kind_of(mad) != Kind::Req || observation.sender != kHostClient || observation.fate != Fate::Transmitted)
    return;
  const uint32_t wire_id = mad.get32(header::local_id);
  Series& series = series_[{wire_id, mad.get(header::tid)}];
  if (series.sends > 0) return check_repeat(series, mad, now);
  const Route& route = router.routes()[router.routes().by_wire_id(0, false, wire_id)];
  const cm::Endpoint* end = core.endpoint_on(route);
  series = {.first = now,
            .last = now,
            .sends = 1,
            .is_fixed = end && end->options.cm_timeout != cm::Options::kAdaptive};
  // After a restart, the first that is seen may be a repeat.
  if (route.created == now)
    check_window(router, {now, observation.payer, observation.envelope->destination, wire_id});
}

void SendWatch::check_repeat(Series& series, const Mad& request, Instant now) {
  const Duration gap = now - std::exchange(series.last, now);
  const unsigned retries = request.get8(req::max_cm_retries), repeats = series.sends++;
  const Duration interval =
      cm_timeout(request.get8(req::remote_cm_timeout)) + cm_timeout(request.get8(req::ack_timeout));
  require(gap >= std::chrono::milliseconds(20), "pacing: a REQ is repeated after {} ns", gap.count());
  if (with_mra_.contains(request.get32(header::local_id))) return;
  require(repeats <= retries, "pacing: a REQ is repeated {} times, and says {}", repeats, retries);
  series.early += gap < interval;
  require(series.early == 0 || (!series.is_fixed && 2 * series.early < retries),
          "pacing: {} of a REQ's {} repeats come early", series.early, retries);
  // The last wait is under twice Linux's.
  require(repeats < retries || now - series.first >= (retries - 1) * interval,
          "pacing: a REQ's repeats run out too soon");
}

void SendWatch::check_window(const Router& router, const NewRequest& request) {
  while (!recent_.empty() && recent_.front().time + std::chrono::milliseconds(100) <= request.time)
    recent_.pop_front();
  const RouteTable& routes = router.routes();
  const auto is_in_flight = [&](const NewRequest& one) {
    const Route* route = routes.find(routes.by_wire_id(0, false, one.wire_id));
    return one.program == request.program && one.peer == request.peer && route && !route->orphan &&
           route->state == RouteState::ReqSent && route->retries == 0 && route->created == one.time;
  };
  const size_t in_flight = std::ranges::count_if(recent_, is_in_flight);
  require(in_flight < router.limits().in_flight, "pacing: a program has {} requests in flight to one peer",
          in_flight + 1);
  recent_.push_back(request);
}

}  // namespace madmux::faults
