// Turns, and the tables of endpoints.

#include "src/cm/cm.hpp"

#include "src/cm/addressing.hpp"

namespace madmux::cm {
namespace {

template <typename Index, typename Key>
void erase_entry(Index& index, const Key& key, Id id) {
  const auto entry = index.find(key);
  if (entry != index.end() && entry->second == id) index.erase(entry);
}

std::pair<PortId, Gid> tie_of(const Endpoint& endpoint) {
  return {endpoint.port, Gid::from_bytes(endpoint.path.sgid.raw)};
}

// Raw endpoints, like guests, stay registered while their device is away.
bool depends_on_port(const Endpoint& endpoint) {
  return endpoint.port != kNoPort && endpoint.role != Role::Raw && !endpoint.finished;
}

}  // namespace

Cm::Cm(Router& router, Outputs& outputs, uint64_t secret, Limits limits)
    : router_(router), outputs_(outputs), limits_(limits), secret_(secret), hash_(secret) {}

void Cm::begin_turn(Instant now) {
  now_ = now;
  outputs_.begin_batch();
}

// A MAD between two programs is acted on within the turn that sent it, so no restart falls between them.
void Cm::end_turn() {
  for (size_t started = 0;; ++started) {
    for (; !mail_.empty(); mail_.pop_front()) receive(mail_.front());
    const Id next = started < kStepsPerTurn ? window_.take_next(now_) : 0;
    if (next == 0) break;
    send_and_wait(endpoints_.at(next));
  }
  save_changes();
  outputs_.end_batch();
}

void Cm::advance(Instant now) {
  if (next_deadline() > now) return;
  begin_turn(now);
  for (; !mail_.empty(); mail_.pop_front()) receive(mail_.front());
  if (std::exchange(ports_changed_, false)) review_ports();
  for (size_t step = 0; step < kStepsPerTurn && !timers_.empty() && timers_.begin()->first <= now; ++step) {
    Endpoint& due = endpoints_.at(timers_.begin()->second);
    set_deadline(due, Instant::max());
    time_out(due);
  }
  continue_closing();
  review_lingering_routes();
  end_turn();
}

Instant Cm::next_deadline() const {
  if (!mail_.empty() || ports_changed_ || !closing_contexts_.empty()) return Instant{};
  return std::min({window_.next_deadline(), timers_.empty() ? Instant::max() : timers_.begin()->first,
                   lingering_.empty() ? Instant::max() : lingering_.begin()->first});
}

void Cm::open_context(const library::Key& key, library::ContextRole role, Credentials who, Instant now) {
  begin_turn(now);
  contexts_[key.context] = {.key = key, .role = role, .credentials = std::move(who), .since = now};
  changed_contexts_.insert(key.context);
  end_turn();
}

const Context* Cm::find_context(ClientId context) const {
  const auto found = contexts_.find(context);
  return found == contexts_.end() || found->second.closing ? nullptr : &found->second;
}

Endpoint* Cm::find(Id id) {
  const auto found = endpoints_.find(id);
  return found == endpoints_.end() ? nullptr : &found->second;
}

const Endpoint* Cm::endpoint_of(const Route& route) const {
  if (route.orphan) return nullptr;
  if (route.passive) {
    const auto found = by_requester_.find({route.is_sidr(), route.peer_alias});
    return found == by_requester_.end() ? nullptr : &endpoints_.at(found->second);
  }
  const auto found = by_comm_id_.find(route.client_id);
  return found == by_comm_id_.end() ? nullptr : &endpoints_.at(found->second);
}

bool Cm::is_empty() const {
  return endpoints_.empty() && events_.empty() && listeners_.empty() && sessions_.empty() &&
         raw_clients_.empty() && ties_.empty() && by_comm_id_.empty() && by_requester_.empty() &&
         by_own_qp_.empty() && by_peer_qp_.empty() && timers_.empty() && window_.empty() &&
         lingering_.empty();
}

const PortInfo* Cm::port_of(const Endpoint& endpoint) const {
  return endpoint.port == kNoPort ? nullptr : &router_.port(endpoint.port);
}

bool Cm::has_room(const Context& context) const {
  return context.endpoints.size() + context.lingering_routes < limits_.ids_per_context &&
         endpoints_.size() < limits_.ids && router_.accounts().has_room(context.credentials.uid);
}

Error Cm::refuse(Reason reason, const Context& context, Error error) {
  router_.count_refusal(reason);
  outputs_.refused(reason, context);
  return error;
}

Error Cm::refuse_for_room(const Context& context) {
  return refuse(router_.accounts().reason_for_refusing(context.credentials.uid), context, MADMUX_E_LIMIT);
}

Endpoint& Cm::add_endpoint(Context& owner) {
  const Id id = next_number_++;
  Endpoint& endpoint = endpoints_[id];
  endpoint.id = id;
  endpoint.owner = owner.key.context;
  endpoint.creator = owner.credentials.process;
  owner.endpoints.insert(id);
  router_.accounts().charge(owner.credentials.uid);
  touch(endpoint);
  return endpoint;
}

void Cm::tie(Endpoint& endpoint, PortId port, const madmux_path& path) {
  untie(endpoint);
  endpoint.port = port;
  endpoint.path = path;
  if (depends_on_port(endpoint)) ++ties_[tie_of(endpoint)];
}

void Cm::untie(const Endpoint& endpoint) {
  if (depends_on_port(endpoint) && --ties_.at(tie_of(endpoint)) == 0) ties_.erase(tie_of(endpoint));
}

void Cm::review_ports() {
  const auto is_gone = [this](const std::pair<PortId, Gid>& tie) {
    const PortInfo& port = router_.port(tie.first);
    return !port.open || (!port.simulated && !port.lists(tie.second));
  };
  if (std::none_of(ties_.begin(), ties_.end(), [&](const auto& tie) { return is_gone(tie.first); })) return;
  std::vector<Id> stranded;
  for (const auto& [id, endpoint] : endpoints_) {
    if (depends_on_port(endpoint) && is_gone(tie_of(endpoint))) stranded.push_back(id);
  }
  // A session comes before its channels, so that it reports this cause and not their ending.
  for (const Id id : stranded) {
    Endpoint* endpoint = find(id);
    if (!endpoint || endpoint->finished) continue;
    tell_peer(*endpoint);
    const auto type = port_of(*endpoint)->open ? MADMUX_EVENT_ADDRESS_GONE : MADMUX_EVENT_DEVICE_GONE;
    fail(*endpoint, {.type = static_cast<uint8_t>(type)});
  }
}

void Cm::set_deadline(Endpoint& endpoint, Instant deadline) {
  timers_.erase({endpoint.deadline, endpoint.id});
  endpoint.deadline = deadline;
  if (deadline != Instant::max()) timers_.emplace(deadline, endpoint.id);
  touch(endpoint);
}

void Cm::index_live(const Endpoint& endpoint) {
  by_comm_id_[endpoint.comm_id] = endpoint.id;
  if (endpoint.passive) by_requester_[{endpoint.is_sidr(), endpoint.peer_comm_id}] = endpoint.id;
  if (const QpName own = own_qp(endpoint); own.ca_guid != 0) by_own_qp_.emplace(own, endpoint.id);
  if (const QpName peer = peer_qp(endpoint); peer.ca_guid != 0) by_peer_qp_[peer] = endpoint.id;
}

void Cm::unindex_live(const Endpoint& endpoint) {
  erase_entry(by_comm_id_, endpoint.comm_id, endpoint.id);
  erase_entry(by_requester_, std::pair(endpoint.is_sidr(), endpoint.peer_comm_id), endpoint.id);
  erase_entry(by_own_qp_, own_qp(endpoint), endpoint.id);
  erase_entry(by_peer_qp_, peer_qp(endpoint), endpoint.id);
  window_.remove(endpoint.id);
}

// Both follow from the ID, so a call that is repeated after a restart sends the same message again.
uint32_t Cm::psn_of(const Endpoint& endpoint) const { return hash_(endpoint.id) & 0xffffff; }

uint32_t Cm::pick_comm_id(const Endpoint& endpoint) const {
  for (uint64_t attempt = 1;; ++attempt) {
    const auto id = static_cast<uint32_t>(hash_(endpoint.id, attempt));
    if (id != 0 && !by_comm_id_.contains(id) &&
        router_.routes().by_client_id(kHostClient, endpoint.is_sidr(), id) == kNone) {
      return id;
    }
  }
}

}  // namespace madmux::cm
