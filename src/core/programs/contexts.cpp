#include "src/core/programs/contexts.hpp"

namespace madmux::cm {

void Context::read_old_head(Decoder& in) {
  std::array<uint64_t, 2> secret{};
  uint32_t wide_role = 0;
  in(secret, wide_role, credentials.process.pid, credentials.process.start_ticks, credentials.uid, since,
     closing);
  role = wide_role == 0 ? Role::Program : wide_role == 1 ? Role::HandOff : Role{UINT8_MAX};
  is_migrated = true;
}

void Context::read_format2(Decoder& in) {
  std::array<uint64_t, 2> taken_event{};
  bool is_heritable = false;
  read_old_head(in);
  in(taken_event, credentials.groups, credentials.low_ports.end, credentials.is_invited, is_heritable);
}

void Contexts::index(Context& context) {
  context.hold = accounts_.open(context.client(), context.credentials.uid);
  if (context.closing) closing_.emplace(context.client(), context.id);
  if (!context.closing && context.is_dependent()) dependents_[context.opener].insert(context.id);
}

void Contexts::open(Context context) {
  const ClientId id = context.id;
  if (context.credentials.in_other_netns) elsewhere_.put(id, {});
  index(contexts_.put(id, std::move(context)));
}

void Contexts::begin_closing(ClientId id, bool is_announced) {
  for (const ClientId dependent : std::set(dependents_of(id))) begin_closing(dependent, is_announced);
  Context& context = contexts_.edit(id);
  context.closing = true;
  closing_.emplace(context.client(), id);
  if (context.is_dependent()) {
    dependents_[context.opener].erase(id);
    if (dependents_of(context.opener).empty()) dependents_.erase(context.opener);
  }
  if (is_announced) events_.context_closed(id);
}

ClientId Contexts::next_closing() {
  const auto served = closing_.lower_bound({last_served_, kNoClient});
  const auto [client, context] = *std::prev(served == closing_.begin() ? closing_.end() : served);
  last_served_ = client;
  return context;
}

const Context* Contexts::find_closing(ClientId id) const {
  const Context* found = contexts_.find(id);
  return found && found->closing ? found : nullptr;
}

void Contexts::erase(ClientId id) {
  has_verdicts_ |= at(id).role == Role::EventChannel;
  closing_.erase({at(id).client(), id});
  contexts_.erase(id);
  elsewhere_.erase(id);
}

const Context* Contexts::find(ClientId id) const {
  const Context* found = contexts_.find(id);
  return found && !found->closing ? found : nullptr;
}

const Context* Contexts::find_own(ClientId caller, ClientId event_channel) const {
  if (event_channel == kNoClient) return find(caller);
  const Context* found = find(event_channel);
  return found && found->role == Role::EventChannel && found->opener == caller ? found : nullptr;
}

void Contexts::report_failure(const Endpoint& end, const Resolution& way, const Failure& failure) const {
  if (way.port == kNoPort) return;
  const Context& owner = at(end.owner);
  events_.attempt_failed({way.port, way.source_gid(), way.destination_gid(), way.service_id, end.passive,
                          owner.client(), owner.credentials.process.pid},
                         failure);
}

Status Contexts::refuse(ClientId id, Reason reason, Status status) {
  events_.refused(reason, at(id));
  return status;
}

void Contexts::check(Flaws& flaws, ClientId next_client) {
  contexts_.check(flaws, [&](ClientId id, Context& context) -> BrokenRule {
    context.id = id;
    if (id < kFirstClientId || id >= next_client) return "its number was never given out";
    if (context.role > Role::Door || context.since < Instant{}) return "its role or its age is out of range";
    const Context* opener = context.opener < id ? find(context.opener) : nullptr;
    const bool is_held =
        !context.is_dependent() || context.closing || (opener && opener->role == Role::Program);
    return is_held ? kSound : "the program that opened it is missing";
  });
  elsewhere_.check(
      flaws, [this](ClientId id, Mark) { return all().contains(id) ? kSound : "its context is missing"; });
}

void Contexts::link() {
  contexts_.link([this](ClientId id, Context& context) {
    context.credentials.in_other_netns = elsewhere_.find(id) != nullptr;
    index(context);
  });
}

}  // namespace madmux::cm
