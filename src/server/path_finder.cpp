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
  const kernel::Number number = channel_->create(key, query.port_space, MADMUX_QP_RC);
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
    if (!lookups_.contains(event.key)) continue;
    const bool goes_on = event.type == CmEventType::AddressResolved &&
                         channel_->carry_out({Verb::ResolveRoute, event.key, event.number}).error == 0;
    if (!goes_on) finish(event.key, event.type == CmEventType::RouteResolved);
  }
}

void PathFinder::finish(kernel::Key key, bool is_found) {
  const auto [query, number] = lookups_.extract(key).mapped();
  const kernel::Answer found = channel_->carry_out({Verb::Describe, key, number});
  channel_->carry_out({Verb::Destroy, key, number});
  const kernel::Facts& facts = found.facts;
  // An iWARP device on the same netdev can have the same GUID, but has no path.
  const bool is_for_port =
      query.node_guid == 0 ||
      (facts.node_guid == query.node_guid && facts.port_number == query.port_number && facts.path.mtu != 0);
  const bool counts = is_found && found.error == 0 && is_for_port;
  core_.path_found(query,
                   counts ? PathAnswer{PathAnswer::Found, facts.path} : PathAnswer{PathAnswer::NotFound},
                   monotonic_now());
}

}  // namespace madmux
