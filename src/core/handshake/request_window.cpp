#include "src/core/handshake/request_window.hpp"

namespace madmux::cm {

void RequestWindow::add(Id id, ClientId program, const Gid& peer) {
  const LaneKey key{program, peer};
  places_[id] = {key};
  lanes_[key].waiting.insert(id);
  review(key);
}

void RequestWindow::remove(Id id) {
  const auto place = places_.extract(id);
  if (!place) return;
  Lane& lane = lanes_.at(place.mapped().lane);
  lane.waiting.erase(id);
  lane.in_flight -= in_flight_.erase({place.mapped().sent_at, id});
  review(place.mapped().lane);
}

void RequestWindow::review(const LaneKey& key) {
  const Lane& lane = lanes_.at(key);
  if (!lane.waiting.empty() && lane.in_flight < kInFlight) {
    open_lanes_.insert(key);
    return;
  }
  open_lanes_.erase(key);
  if (lane.in_flight == 0) lanes_.erase(key);
}

Id RequestWindow::take_next(Instant now) {
  while (!in_flight_.empty() && in_flight_.begin()->first + kCountedFor <= now)
    remove(in_flight_.begin()->second);
  if (open_lanes_.empty()) return 0;
  const LaneKey key = *open_lanes_.begin();
  Lane& lane = lanes_.at(key);
  const Id id = *lane.waiting.begin();
  lane.waiting.erase(lane.waiting.begin());
  ++lane.in_flight;
  places_.at(id).sent_at = now;
  in_flight_.emplace(now, id);
  review(key);
  return id;
}

Instant RequestWindow::next_deadline() const {
  if (!open_lanes_.empty()) return Instant{};
  return in_flight_.empty() ? Instant::max() : in_flight_.begin()->first + kCountedFor;
}

}  // namespace madmux::cm
