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
                                .has_tos = query.tos.has_value(),
                                .flow_label = query.flow_info,
                                .pkey = query.pkey,
                                .service_id = query.service_id};
  if (const int error = channel_->carry_out(resolve).error) finish(key, error);
}

void PathFinder::read_events() {
  for (kernel::Receipts::EventSlot slot{}; channel_->read_event(slot.event);) {
    const kernel::CmEvent event = kernel::event_of(slot);
    if (!lookups_.contains(event.key)) continue;
    const bool has_address = event.type == CmEventType::AddressResolved;
    if (has_address && lookups_.at(event.key).query.step != kernel::PathQuery::Address) {
      if (const int error = channel_->carry_out({Verb::ResolveRoute, event.key, event.number}).error)
        finish(event.key, error);
    } else {
      const bool is_found = has_address || event.type == CmEventType::RouteResolved;
      finish(event.key, is_found ? 0 : event.status < 0 ? -event.status : ENODEV);
    }
  }
}

void PathFinder::finish(kernel::Key key, int error) {
  const auto [query, number] = lookups_.extract(key).mapped();
  const kernel::Answer found = channel_->carry_out({Verb::Describe, key, number});
  channel_->carry_out({Verb::Destroy, key, number});
  const kernel::Facts& facts = found.facts;
  // An iWARP device on the same netdev can have the same GUID, but has no path.
  const bool is_for_port =
      query.node_guid == 0 ||
      (facts.node_guid == query.node_guid && facts.port_number == query.port_number && facts.path.mtu != 0);
  if (error == 0 && (found.error != 0 || !is_for_port)) error = ENODEV;
  core_.path_found(query,
                   error == 0 ? PathAnswer{PathAnswer::Found, facts.path}
                              : PathAnswer{PathAnswer::NotFound, {}, static_cast<uint32_t>(error)},
                   monotonic_now());
}

}  // namespace madmux
