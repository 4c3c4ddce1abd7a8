#include "src/server/path_finder.hpp"

namespace madmux {

using kernel::PathAnswer;
using kernel::Verb;

void PathFinder::start_queries() {
  for (const kernel::PathQuery& query : core_.paths().take_queries()) start(query);
  if (!lookups_.empty()) return;
  watch_.reset();
  channel_.reset();
}

void PathFinder::start(const kernel::PathQuery& query) {
  if (!channel_) {
    auto opened = kernel::EventChannel::open();
    if (!opened) return core_.path_found(query, {}, monotonic_now());
    watch_ = std::make_unique<FdWatch>(loop_, channel_.emplace(std::move(*opened)).fd(),
                                       [this](int) { read_events(); });
  }
  const kernel::Key key = ++last_key_;
  const kernel::Number number =
      channel_->create(key, query.port_space, query.asks_version ? MADMUX_QP_UD : MADMUX_QP_RC);
  lookups_[key] = {query, number};
  const kernel::Command resolve{.verb = Verb::ResolveAddress,
                                .number = number,
                                .local = query.local,
                                .remote = query.remote,
                                .tos = query.tos.value_or(0),
                                .has_tos = query.tos.has_value()};
  if (channel_->carry_out(resolve).error != 0) finish(key, false);
}

void PathFinder::read_events() {
  for (kernel::Receipts::EventSlot slot{}; channel_->read_event(slot.event);) {
    const kernel::CmEvent event = kernel::event_of(slot);
    Lookup* lookup = find_in(lookups_, event.key);
    if (!lookup) continue;
    const bool has_address = event.type == CmEventType::AddressResolved;
    // Without a connection, only a group's address handle shows the default version.
    if (has_address && lookup->query.asks_version && channel_->join_silently(event.key, lookup->number) == 0)
      continue;
    if (event.gid_index) lookup->default_entry = event.gid_index;
    const bool needs_route =
        has_address || event.type == CmEventType::MulticastJoin || event.type == CmEventType::MulticastError;
    const bool goes_on =
        needs_route && channel_->carry_out({Verb::ResolveRoute, event.key, lookup->number}).error == 0;
    if (!goes_on) finish(event.key, event.type == CmEventType::RouteResolved);
  }
}

void PathFinder::finish(kernel::Key key, bool is_found) {
  const auto [query, number, default_entry] = lookups_.extract(key).mapped();
  const kernel::Answer found = channel_->carry_out({Verb::Describe, key, number});
  channel_->carry_out({Verb::Destroy, key, number});
  const PathAnswer answer = is_found && found.error == 0
                                ? PathAnswer{PathAnswer::Found, found.facts.path, default_entry}
                                : PathAnswer{PathAnswer::NotFound};
  core_.path_found(query, answer, monotonic_now());
}

}  // namespace madmux
