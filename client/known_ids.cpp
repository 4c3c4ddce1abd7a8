#include "client/known_ids.hpp"

namespace madmux::client {

using library::Details;

void KnownIds::prune(Map::iterator entry) {
  const Known& known = entry->second;
  if (!known.details && known.changes == 0 && known.error == 0) known_.erase(entry);
}

void KnownIds::learn(madmux_id id, const Details& details) {
  const madmux_info& info = details.info;
  const bool lasts = info.kind == MADMUX_KIND_CONNECTION && info.session == 0 &&
                     (info.state == MADMUX_STATE_RESOLVED || info.state == MADMUX_STATE_REQUESTED ||
                      info.state == MADMUX_STATE_RESPONDED);
  if (!lasts) return forget_details(id);
  Known& known = known_[id];
  if (details.as_of < known.last_change) return forget_details(id);
  known.details = details;
  known.details->info.user_data = known.user_data.value_or(info.user_data);
}

void KnownIds::forget_details(madmux_id id) {
  const auto found = known_.find(id);
  if (found == known_.end() || found->second.error != 0) return;
  found->second.details.reset();
  prune(found);
}

const Details* KnownIds::details(madmux_id id) const {
  const Known* known = find_in(known_, id);
  return known && known->details ? &*known->details : nullptr;
}

void KnownIds::begin_change(madmux_id id, uint64_t sequence) {
  Known& known = known_[id];
  ++known.changes;
  known.last_change = sequence;
  if (known.error == 0) known.details.reset();
}

void KnownIds::begin_relabel(madmux_id id, uint64_t user_data) {
  Known& known = known_[id];
  ++known.changes;
  known.user_data = user_data;
  if (known.details) known.details->info.user_data = user_data;
}

void KnownIds::end_change(madmux_id id) {
  const auto found = known_.find(id);
  if (found == known_.end()) return;
  Known& known = found->second;
  if (--known.changes == 0) known.last_change = 0;
  if (known.changes == 0 && known.error == 0) known.user_data.reset();
  prune(found);
}

void KnownIds::mark_dead(madmux_id id, int error, const Details* last_details) {
  Known& known = known_[id];
  known.error = error;
  if (!last_details) return;
  known.details = Details{.info = last_details->info};
  known.details->info.state = MADMUX_STATE_CLOSED;
  known.details->info.user_data = known.user_data.value_or(last_details->info.user_data);
}

void KnownIds::remove(madmux_id id) {
  const auto found = known_.find(id);
  if (found == known_.end()) return;
  found->second.error = 0;
  forget_details(id);
}

}  // namespace madmux::client
