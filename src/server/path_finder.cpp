#include "src/server/path_finder.hpp"

namespace madmux {

using kernel::PathAnswer;
using kernel::Verb;

void PathFinder::start_queries() {
  for (const kernel::PathQuery& query : paths_.take_queries()) start(query);
  if (!lookups_.empty()) return;
  watch_.reset();
  channel_.reset();
}

void PathFinder::start(const kernel::PathQuery& query) {
  if (!channel_) {
    auto opened = kernel::EventChannel::open();
    if (!opened) return paths_.answered(query, {}, monotonic_now());
    watch_.emplace(loop_, channel_.emplace(std::move(*opened)).fd(), [this](int) { read_events(); });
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
  if (channel_->carry_out(resolve).error != 0) finish(key, PathAnswer::NoAddress);
}

void PathFinder::read_events() {
  for (kernel::Receipts::EventSlot slot{}; channel_->read_event(slot.event);) {
    const kernel::CmEvent event = kernel::event_of(slot);
    if (!lookups_.contains(event.key)) continue;
    if (event.type == CmEventType::AddressResolved) {
      if (channel_->carry_out({Verb::ResolveRoute, event.key, event.number}).error != 0)
        finish(event.key, PathAnswer::NoRoute);
    } else {
      finish(event.key, event.type == CmEventType::RouteResolved ? PathAnswer::Found
                        : event.type == CmEventType::RouteError  ? PathAnswer::NoRoute
                                                                 : PathAnswer::NoAddress);
    }
  }
}

void PathFinder::finish(kernel::Key key, PathAnswer::Outcome outcome) {
  const auto [query, number] = lookups_.extract(key).mapped();
  const kernel::Answer found = channel_->carry_out({Verb::Describe, key, number});
  channel_->carry_out({Verb::Destroy, key, number});
  paths_.answered(query, {found.error == 0 ? outcome : PathAnswer::NoAddress, found.facts.path},
                  monotonic_now());
}

}  // namespace madmux
