// The CM's saved records. MADs that wait for a raw endpoint are not saved: as for a guest, peers retry.

#include <cerrno>

#include "src/cm/cm.hpp"
#include "src/cm/tables.hpp"

namespace madmux::cm {
namespace {

constexpr size_t kSavedGroupsMax = 512;
// save_some() keeps the table in the top bits of its cursor, and the last key in the rest.
constexpr unsigned kCursorKeyBits = 62;

template <typename Io, typename E>
void endpoint_members(Io& io, E& end) {
  auto& options = end.options;
  io(end.owner, end.creator.pid, end.creator.start_ticks, end.role, end.state, end.port_space, end.qp_type);
  io(options.user_data, options.tos, options.ack_timeout, options.cm_timeout, options.cm_retries);
  io(options.reuse_address, options.af_only, options.exclusive, options.timewait_event, options.manual_drep);
  io(end.finished, end.local, end.remote, end.service_id, end.is_bound);
  io(end.binding.service_id, end.binding.remote, end.binding.local, end.binding.user);
  io(end.port, end.path, end.roce, end.passive, end.request, end.reply, end.comm_id, end.peer_comm_id);
  io(end.dreq_tid, end.sends, end.mra_timeout, end.deadline);
  io(end.backlog, end.parent, end.joining, end.channel_index, end.raw_client);
}

template <typename Io, typename E>
void event_members(Io& io, E& event) {
  io(event.id, event.channel, event.status, event.channel_index, event.type, event.cause, event.is_final);
  io(event.message.mad);
}

template <typename Io, typename C>
void context_members(Io& io, C& context) {
  auto& who = context.credentials;
  io(context.key.token, context.role, who.process.pid, who.process.start_ticks, who.uid, context.since);
  io(context.closing, context.last_sequence, context.last_reply, context.taken_event, context.taken_from);
}

bool fits_role(const Endpoint& end) {
  const bool is_top = end.parent == 0 && !end.passive && !end.joining;
  switch (end.role) {
    case Role::Connection:
      return end.state != State::Listening && (!end.joining || end.is_channel()) &&
             (!end.is_unread_request() || end.state == State::Requested) &&
             (end.state != State::Connecting || !end.passive) &&
             (end.passive || (end.state != State::Requested && end.state != State::Accepted)) &&
             (!end.is_channel() || end.joining || end.state >= State::Established);
    case Role::Listener: return is_top && (end.state == State::Listening || end.state == State::Closed);
    case Role::Session: return is_top && end.state >= State::Connecting && end.state != State::Requested;
    case Role::Raw: return is_top && end.state == State::Established && end.raw_client >= kFirstClientId;
  }
  return false;
}

// Gives `save` some of the entries after `key`, which it moves on. False at the end.
template <typename Map, typename Save>
bool save_entries(const Map& entries, uint64_t& key, size_t count, Save save) {
  auto next = entries.upper_bound(key);
  for (; count > 0 && next != entries.end(); --count, ++next) {
    save(next->first, next->second);
    key = next->first;
  }
  return next != entries.end();
}

}  // namespace

void Cm::save_changes() {
  if (saved_number_ != next_number_) save_counters();
  for (const ClientId id : changed_contexts_) {
    const auto found = contexts_.find(id);
    found == contexts_.end() ? outputs_.erase(kContextTable, id) : save(found->second);
  }
  for (const Id id : changed_endpoints_) {
    const Endpoint* endpoint = find(id);
    endpoint ? save(*endpoint) : outputs_.erase(kEndpointTable, id);
  }
  changed_contexts_.clear();
  changed_endpoints_.clear();
}

void Cm::save_counters() {
  saved_number_ = next_number_;
  outputs_.put(kCounterTable, 0, encoder_.clear()(secret_, next_number_).bytes());
}

void Cm::save(const Context& context) {
  const auto& groups = context.credentials.groups;
  context_members(encoder_.clear(), context);
  encoder_(std::span(groups.data(), std::min(groups.size(), kSavedGroupsMax)));
  outputs_.put(kContextTable, context.key.context, encoder_.bytes());
}

void Cm::save(const Endpoint& endpoint) {
  endpoint_members(encoder_.clear(), endpoint);
  outputs_.put(kEndpointTable, endpoint.id, encoder_.bytes());
}

void Cm::save(uint64_t number, const Event& event) {
  if (event.type == MADMUX_EVENT_MAD) return;
  event_members(encoder_.clear(), event);
  outputs_.put(kEventTable, number, encoder_.bytes());
}

bool Cm::save_some(uint64_t& cursor) {
  if (cursor == 0) save_counters();
  uint64_t stage = cursor >> kCursorKeyBits, key = cursor & ((uint64_t{1} << kCursorKeyBits) - 1);
  const auto whole = [this](uint64_t /*key*/, const auto& value) { save(value); };
  const auto numbered = [this](uint64_t number, const Event& event) { save(number, event); };
  const bool more = stage == 0   ? save_entries(contexts_, key, kStepsPerTurn, whole)
                    : stage == 1 ? save_entries(endpoints_, key, kStepsPerTurn, whole)
                                 : save_entries(events_, key, kStepsPerTurn, numbered);
  cursor = more ? stage << kCursorKeyBits | key : ++stage << kCursorKeyBits;
  return stage < 3;
}

bool Cm::restore(const SavedRecord& record) {
  if (record.table == kContextTable) return restore_context(record);
  if (record.table == kEndpointTable) return restore_endpoint(record);
  if (record.table == kEventTable) return restore_event(record);
  if (record.table != kCounterTable || !Decoder(record.value)(secret_, next_number_).is_complete())
    return false;
  hash_ = KeyedHash(secret_);
  return next_number_ > 0 && next_number_ >> (kCursorKeyBits - 1) == 0;
}

bool Cm::restore_context(const SavedRecord& record) {
  Context context;
  Decoder in(record.value);
  context_members(in, context);
  in(context.credentials.groups);
  if (!in.is_complete() || record.key < kFirstClientId || record.key >> kCursorKeyBits != 0 ||
      context.role > library::ContextRole::HandOff || context.last_reply.size() > sizeof(Reply) ||
      context.since < Instant{}) {
    return false;
  }
  context.key.context = record.key;
  if (context.closing) closing_contexts_.insert(record.key);
  return contexts_.emplace(record.key, std::move(context)).second;
}

bool Cm::restore_endpoint(const SavedRecord& record) {
  Endpoint saved;
  Decoder in(record.value);
  endpoint_members(in, saved);
  saved.id = record.key;
  const bool needs_port = saved.state >= State::Resolved && saved.role != Role::Listener;
  if (!in.is_complete() || saved.id == 0 || saved.id >= next_number_ || !contexts_.contains(saved.owner) ||
      saved.state > State::Closed || !fits_role(saved) || saved.roce > RoceVersion::V2 ||
      (saved.port == kNoPort ? needs_port : !router_.ports().contains(saved.port)) ||
      saved.deadline < Instant{} || endpoints_.contains(saved.id)) {
    return false;
  }
  return adopt_restored(endpoints_[saved.id] = saved);
}

bool Cm::adopt_restored(Endpoint& endpoint) {
  Context& owner = contexts_.at(endpoint.owner);
  owner.endpoints.insert(endpoint.id);
  router_.accounts().charge(owner.credentials.uid);
  const madmux_path path = endpoint.path;
  tie(endpoint, std::exchange(endpoint.port, kNoPort), path);
  if (endpoint.is_bound) bindings_.add(endpoint);
  if (endpoint.state == State::Listening) listeners_.insert(endpoint.id);
  if (endpoint.role == Role::Session) sessions_.insert(endpoint.id);
  if (endpoint.deadline != Instant::max()) timers_.emplace(endpoint.deadline, endpoint.id);
  if (endpoint.deadline != Instant::max() && endpoint.role != Role::Connection) return false;
  if (endpoint.role == Role::Raw) {
    if (!raw_clients_.emplace(endpoint.raw_client, endpoint.id).second) return false;
    router_.add_client(endpoint.raw_client, endpoint.port, owner.credentials.uid);
    ++owner.raw_endpoints;
  }
  if (endpoint.is_live()) {
    if (by_comm_id_.contains(endpoint.comm_id)) return false;
    index_live(endpoint);
    if (endpoint.state == State::Connecting && endpoint.sends == 0)
      window_.add(endpoint.id, endpoint.owner, Gid::from_bytes(endpoint.path.dgid.raw));
  }
  if (endpoint.parent == 0) return true;

  Endpoint* parent = endpoint.parent < endpoint.id ? find(endpoint.parent) : nullptr;
  if (!parent || parent->owner != endpoint.owner || parent->parent != 0 || parent->role == Role::Raw ||
      endpoint.passive != (parent->role == Role::Listener) ||
      (endpoint.is_channel() && endpoint.is_live() && parent->role != Role::Session)) {
    return false;
  }
  parent->children.insert(endpoint.id);
  if (endpoint.is_channel() && endpoint.is_live()) ++parent->live_channels;
  if (endpoint.joining && endpoint.state == State::Connecting) ++parent->awaited_channels;
  return true;
}

bool Cm::restore_event(const SavedRecord& record) {
  Event event;
  Decoder in(record.value);
  event_members(in, event);
  Endpoint* endpoint = find(event.id);
  if (!in.is_complete() || !endpoint || record.key >= next_number_ || event.type == 0 ||
      event.type >= MADMUX_EVENT_MAD) {
    return false;
  }
  const Context& owner = contexts_.at(endpoint->owner);
  if (owner.taken_event != record.key) {
    queue_event(record.key, *endpoint, event);
    return true;
  }
  const Endpoint* listener = find(owner.taken_from);
  events_[record.key] = event;
  return !owner.closing && !endpoint->is_unread_request() &&
         (!listener ||
          (listener->role == Role::Listener && listener->owner == endpoint->owner && endpoint->passive));
}

// The router saves a MAD's effect before the CM sees the MAD, so a kill can leave either without the other.
void Cm::finish_restore(Instant now) {
  begin_turn(now);
  ports_changed_ = true;
  for (auto& [id, context] : contexts_) {
    const auto taken = events_.find(context.taken_event);
    if (taken == events_.end() || endpoints_.at(taken->second.id).owner != id) context.taken_event = 0;
  }
  const RouteTable& routes = router_.routes();
  for (auto& [id, endpoint] : endpoints_) {
    if (!endpoint.is_live()) continue;
    const Route* route = routes.find(route_of(endpoint));
    if (!route && endpoint.state == State::Established) {
      end_connection(endpoint, ECONNRESET);
    } else if (route && route->client_owes_drep) {  // the DREP may have left, and then no second DREQ comes
      receive_dreq(endpoint, make_dreq(route->tid, route->peer_alias, route->client_id, route->client_qpn));
    }
  }
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    const Route* route = routes.find(id);
    if (route && !route->orphan && routes.lease(route->lease).client == kHostClient &&
        route->deadline == Instant::max() && !endpoint_of(*route)) {
      router_.abandon(id, now);
    }
  }
  save_changes();
  outputs_.end_batch();
}

}  // namespace madmux::cm
