// Ending IDs and contexts, and handing IDs from one context to another.

#include "src/cm/cm.hpp"
#include "src/cm/tables.hpp"

namespace madmux::cm {
namespace {

using namespace std::chrono_literals;

// Between farewells, so that a program with 65,536 connections does not flood the fabric as it dies.
constexpr Duration kFarewellSpacing = 100us;
constexpr Duration kFirstLingerCheck = 10ms, kLingerCheckInterval = 500ms;

}  // namespace

void Cm::destroy(Endpoint& endpoint) {
  if (endpoint.joining && endpoint.is_live() && !endpoints_.at(endpoint.parent).finished) {
    undo_joining(endpoints_.at(endpoint.parent), &endpoint, {.type = MADMUX_EVENT_CLOSED});
  }
  untie(endpoint);
  endpoint.finished = true;
  while (!endpoint.children.empty()) destroy_alone(endpoints_.at(*endpoint.children.begin()));
  destroy_alone(endpoint);
}

// As for a full backlog: the peer is not told, and asks again.
Error Cm::ignore_request(Endpoint& endpoint) {
  if (endpoint.state != State::Requested) return MADMUX_E_STATE;
  const madmux_path& path = endpoint.path;
  router_.count_drop(endpoint.port, Origin::Fabric, kHostClient, Reason::BacklogFull,
                     {Gid::from_bytes(path.dgid.raw), Gid::from_bytes(path.sgid.raw), {}, endpoint.request});
  unindex_live(endpoint);
  endpoint.state = State::Closed;
  destroy_alone(endpoint);
  return 0;
}

void Cm::destroy_alone(Endpoint& endpoint) {
  Context& owner = contexts_.at(endpoint.owner);
  const bool was_live = endpoint.is_live();
  tell_peer(endpoint);
  unindex_live(endpoint);
  release_service(endpoint);
  untie(endpoint);
  set_deadline(endpoint, Instant::max());
  while (!endpoint.events.empty()) {
    const uint64_t number = *endpoint.events.begin();
    if (const Event& event = events_.at(number); event.type == MADMUX_EVENT_MAD) {
      router_.count_drop(endpoint.port, Origin::Daemon, endpoint.raw_client, Reason::ClientGone,
                         event.message);
    }
    unqueue_event(endpoint, number);
    forget_event(number);
  }
  if (endpoint.role == Role::Raw) {
    router_.remove_client(endpoint.raw_client, now_);
    raw_clients_.erase(endpoint.raw_client);
    --owner.raw_endpoints;
  }
  Endpoint* session = endpoint.is_channel() && was_live ? find(endpoint.parent) : nullptr;
  if (Endpoint* parent = find(endpoint.parent)) parent->children.erase(endpoint.id);
  const Id id = endpoint.id;
  router_.accounts().refund(owner.credentials.uid);
  owner.endpoints.erase(id);
  sessions_.erase(id);
  endpoints_.erase(id);
  if (session) channel_ended(*session);
}

// The router does the retrying, since the ID may be gone by then.
void Cm::tell_peer(Endpoint& endpoint) {
  const RouteId route = endpoint.is_live() ? route_of(endpoint) : kNone;
  if (route == kNone) return;
  if (endpoint.state == State::Requested && !send(endpoint, make_rejection(endpoint, {}))) return;
  if (route_of(endpoint) == kNone) return;
  Context& owner = contexts_.at(endpoint.owner);
  owner.next_farewell = std::max(owner.next_farewell + kFarewellSpacing, now_);
  router_.abandon(route, owner.next_farewell);
  router_.accounts().charge(owner.credentials.uid);
  ++owner.lingering_routes;
  lingering_.insert({owner.next_farewell + kFirstLingerCheck,
                     {route, router_.routes()[route].created, owner.credentials.uid, endpoint.owner}});
}

void Cm::review_lingering_routes() {
  for (size_t step = 0; step < kStepsPerTurn && !lingering_.empty() && lingering_.begin()->first <= now_;
       ++step) {
    auto entry = lingering_.extract(lingering_.begin());
    const Lingering& lingering = entry.mapped();
    const Route* route = router_.routes().find(lingering.route);
    if (route && route->orphan && route->created == lingering.created) {
      entry.key() = now_ + kLingerCheckInterval;
      lingering_.insert(std::move(entry));
      continue;
    }
    router_.accounts().refund(lingering.account);
    if (const auto owner = contexts_.find(lingering.context); owner != contexts_.end())
      --owner->second.lingering_routes;
  }
}

void Cm::close_context(ClientId context, Instant now) {
  if (!find_context(context)) return;
  begin_turn(now);
  for (; !mail_.empty(); mail_.pop_front()) receive(mail_.front());
  begin_closing(contexts_.at(context));
  continue_closing();
  end_turn();
}

void Cm::begin_closing(Context& context) {
  forget_taken_event(context);
  context.closing = true;
  closing_contexts_.insert(context.key.context);
  changed_contexts_.insert(context.key.context);
  outputs_.context_removed(context.key.context);
}

// The newest first, so that a small context is not kept waiting by a large one that began earlier.
void Cm::continue_closing() {
  for (size_t step = 0; step < kStepsPerTurn && !closing_contexts_.empty(); ++step) {
    const ClientId id = *closing_contexts_.rbegin();
    Context& context = contexts_.at(id);
    if (!context.endpoints.empty()) {
      destroy(endpoints_.at(*context.endpoints.begin()));
      continue;
    }
    closing_contexts_.erase(id);
    changed_contexts_.insert(id);
    contexts_.erase(id);
  }
}

Context* Cm::find_parcel(const library::Key& key) {
  const Context* found = find_context(key.context);
  const bool matches = found && found->key == key && found->role == library::ContextRole::HandOff;
  return matches ? &contexts_.at(key.context) : nullptr;
}

Error Cm::export_id(Endpoint& endpoint, const library::Key& parcel_key) {
  if (endpoint.role == Role::Raw || endpoint.is_channel()) return MADMUX_E_STATE;
  Context* parcel = find_parcel(parcel_key);
  if (!parcel || !parcel->endpoints.empty()) return MADMUX_E_TAKEN;
  if (parcel->credentials.uid != contexts_.at(endpoint.owner).credentials.uid) return MADMUX_E_DENIED;
  discard_unstarted_channels(endpoint);
  move(endpoint, *parcel);
  return 0;
}

Error Cm::import_id(Context& context, const library::Key& parcel_key, Reply& reply) {
  Context* parcel = find_parcel(parcel_key);
  if (!parcel || parcel->endpoints.empty()) return MADMUX_E_TAKEN;
  Endpoint& exported = endpoints_.at(*parcel->endpoints.begin());  // older than its children
  const size_t count = parcel->endpoints.size();
  const AccountId user = context.credentials.uid;
  if (context.endpoints.size() + count > limits_.ids_per_context ||
      (user != parcel->credentials.uid && !router_.accounts().has_room(user, count))) {
    return refuse_for_room(context);
  }
  move(exported, context);
  begin_closing(*parcel);
  reply.id = exported.id;
  return 0;
}

// One change of owner in one turn, so there is no instant with two owners or none.
void Cm::move(Endpoint& endpoint, Context& to) {
  Context& from = contexts_.at(endpoint.owner);
  const bool had_events = !to.events.empty();
  for (const uint64_t number : endpoint.events) to.events.insert(from.events.extract(place_in_queue(number)));
  to.endpoints.insert(from.endpoints.extract(endpoint.id));
  router_.accounts().refund(from.credentials.uid);
  router_.accounts().charge(to.credentials.uid);
  endpoint.owner = to.key.context;
  touch(endpoint);
  if (!had_events && !to.events.empty()) outputs_.events_waiting(to.key.context);

  const bool keeps_peer_waiting = endpoint.is_live() && !endpoint.is_sidr() &&
                                  !endpoint.is_unread_request() &&
                                  (endpoint.state == State::Requested || endpoint.state == State::Responded);
  if (keeps_peer_waiting && to.role == library::ContextRole::HandOff) send(endpoint, make_mra(endpoint));
  for (const Id child : endpoint.children) move(endpoints_.at(child), to);
}

}  // namespace madmux::cm
