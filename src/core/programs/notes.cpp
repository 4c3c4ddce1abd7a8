#include "src/core/programs/notes.hpp"

#include <algorithm>
#include <cerrno>

#include "proto/cm.hpp"

namespace madmux::cm {

void Notes::index(Id id, const Wait& wait) {
  by_deadline_.emplace(wait.deadline, id);
  by_neighbour_.emplace(wait.netdev, wait.neighbour, id);
}

void Notes::cancel(Id id) {
  const Wait* wait = waits_.find(id);
  if (!wait) return;
  by_deadline_.erase({wait->deadline, id});
  by_neighbour_.erase({wait->netdev, wait->neighbour, id});
  waits_.erase(id);
}

Status Notes::add(const Endpoint& end, const library::Note& wanted) {
  cancel(end.id);
  if (wanted.timeout_ms == 0)
    return events_.post_note(end, {.channel_index = wanted.token}, limits_.queued_mads);
  index(end.id,
        waits_.put(end.id, {Gid::from_bytes(wanted.neighbour.raw), wanted.netdev, wanted.token,
                            now_ + std::chrono::milliseconds(wanted.timeout_ms),
                            Gid::from_bytes(wanted.peer.raw), static_cast<uint16_t>(wanted.peer_port)}));
  return 0;
}

Status Notes::add_outcome(const Endpoint& end, library::Op call, Status status) {
  cancel(end.id);
  return events_.post_note(end,
                           {.status = static_cast<uint32_t>(-status), .cause = static_cast<uint8_t>(call)},
                           limits_.queued_mads);
}

// An ID that waits for its next hop is not resolved yet, and has neither a peer nor a port.
void Notes::report_failure(const Endpoint& end, const Wait& wait) const {
  Resolution way = end;
  if (!wait.peer.is_zero()) {
    std::ranges::copy(wait.peer.bytes, way.path.dgid.raw);
    way.service_id = ip_service_id(static_cast<PortSpace>(end.port_space), wait.peer_port);
  }
  for (const auto& [id, port] : ports_) {
    if (way.port == kNoPort && std::ranges::count(port.gids, wait.netdev, &GidEntry::netdev_index) > 0)
      way.port = id;
  }
  contexts_.report_failure(end, way, {FailureCause::NoPath});
}

void Notes::finish(Id id, uint32_t status) {
  const uint32_t token = waits_.at(id).token;
  if (status != 0) report_failure(ids_.at(id), waits_.at(id));
  cancel(id);
  events_.post_note(ids_.at(id), {.status = status, .channel_index = token}, limits_.queued_mads);
}

bool Notes::is_awaited(uint32_t netdev, const Gid& neighbour) const {
  const auto first = by_neighbour_.lower_bound({netdev, neighbour, 0});
  return first != by_neighbour_.end() && std::get<0>(*first) == netdev && std::get<1>(*first) == neighbour;
}

void Notes::found(uint32_t netdev, const Gid& neighbour) {
  while (is_awaited(netdev, neighbour))
    finish(std::get<2>(*by_neighbour_.lower_bound({netdev, neighbour, 0})), 0);
}

void Notes::path_found(Id id, uint32_t status) {
  if (const Wait* wait = waits_.find(id); wait && wait->netdev == library::Note::kPath) finish(id, status);
}

void Notes::expire() {
  for (size_t step = 0; step < kStepsPerTurn && next_deadline() <= now_; ++step)
    finish(by_deadline_.begin()->second, next_deadline() == Instant{} ? 0 : ETIMEDOUT);
}

void Notes::check(Flaws& flaws) {
  waits_.check(flaws, [this](Id id, const Wait& wait) -> BrokenRule {
    if (!ids_.find(id)) return "its ID is missing";
    return wait.deadline >= Instant{} ? kSound : "its deadline is out of range";
  });
}

// The question for a path has gone with the last run. So its note comes at once, and the preload asks again.
void Notes::link() {
  waits_.link([this](Id id, Wait& wait) {
    if (wait.netdev == library::Note::kPath) wait.deadline = {};
    index(id, wait);
  });
}

}  // namespace madmux::cm
