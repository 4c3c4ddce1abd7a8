#include "src/server/group_joiner.hpp"

#include "src/core/programs/views.hpp"

namespace madmux {

using kernel::Verb;

void GroupJoiner::take_over() {
  for (const std::string& name : fd_store_.inherited_names(kGroupsFdPrefix))
    fd_store_.hold(name, (earlier_[name] = fd_store_.inherited(name)).get());
}

void GroupJoiner::advance(Instant now) {
  const cm::Memberships& memberships = core_.programs().memberships;
  for (const uint64_t key : core_.take_group_changes(now)) {
    unanswered_.erase(key);
    if (const auto old = ids_.extract(key)) channel_->carry_out({Verb::Destroy, key, old.mapped()});
    const cm::Membership* wanted = memberships.find(key);
    if (const int error = wanted ? join(key, *wanted) : 0) core_.group_answered(key, error, {}, now);
  }
  const bool has_caught_up = memberships.next_change() == Instant::max() && unanswered_.empty();
  for (; has_caught_up && !earlier_.empty(); earlier_.erase(earlier_.begin()))
    fd_store_.forget(earlier_.begin()->first);
  if (channel_ && ids_.empty()) {
    fd_store_.forget(name_);
    watch_.reset();
    channel_.reset();
  }
}

int GroupJoiner::join(uint64_t key, const cm::Membership& membership) {
  if (!channel_) {
    auto opened = kernel::EventChannel::open();
    if (!opened) return errno == ENODEV ? ENOENT : errno;
    watch_ = std::make_unique<FdWatch>(loop_, channel_.emplace(std::move(*opened)).fd(),
                                       [this](int) { read_events(); });
    name_ = fmt::format("{}{}", kGroupsFdPrefix, monotonic_now().time_since_epoch().count());
    fd_store_.hold(name_, channel_->fd());
  }
  const cm::Endpoint& end = core_.programs().ids.at(membership.id);
  const kernel::Number number = ids_[key] = channel_->create(key, end.port_space, MADMUX_QP_UD);
  kernel::Command bind{.verb = Verb::Bind, .number = number, .local = end.local, .pkey = end.path.pkey};
  bind.local.port = 0;
  if (end.port_space == MADMUX_PS_SERVICE) bind.local = cm::native_address_of(end.source_gid());
  // To join the wildcard is to have the subnet administrator make a new group.
  const bool was_assigned = membership.is_joined && membership.group.is_wildcard();
  const cm::Address group = was_assigned
                                ? cm::native_address_of(Gid::from_bytes(membership.way.ah_attr.dgid.raw))
                                : membership.group;
  int error = channel_->carry_out(bind).error;
  if (error == 0) error = channel_->join(key, number, group, membership.send_only);
  if (error == 0) unanswered_.insert(key);
  return error;
}

void GroupJoiner::read_events() {
  for (kernel::Receipts::EventSlot slot{}; channel_->read_event(slot.event);) {
    const kernel::CmEvent event = kernel::event_of(slot);
    if (event.type == CmEventType::AddressChange) continue;
    unanswered_.erase(event.key);
    const bool has_joined = event.type == CmEventType::MulticastJoin;
    core_.group_answered(event.key,
                         has_joined         ? 0
                         : event.status < 0 ? -event.status
                                            : ENODEV,
                         has_joined ? kernel::group_of(slot) : madmux_group{}, monotonic_now());
  }
}

}  // namespace madmux
