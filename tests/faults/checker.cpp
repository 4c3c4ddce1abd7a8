#include "tests/faults/checker.hpp"

#include <bitset>
#include <numeric>

#include "proto/describe.hpp"

namespace madmux::faults {
namespace {

template <typename Counts>
uint64_t sum(const Counts& counts) {
  return std::accumulate(counts.begin(), counts.end(), uint64_t{0});
}

bool differ_only_in_ids(Mad a, const Mad& b) {
  a.set(header::local_id, b.get(header::local_id));
  const auto kind = kind_of(b);
  if (kind && !is_request(*kind) && kind != Kind::SidrRep) a.set(header::remote_id, b.get(header::remote_id));
  return a == b;
}

}  // namespace

Actor* Checker::owner_of(const Gid& gid) const {
  const auto found = owners_.find(gid);
  return found == owners_.end() ? nullptr : found->second;
}

void Checker::registered(Actor& guest, const Gid& gid, Refusal refusal) {
  const Actor* owner = owner_of(gid);
  require(!refusal || owner != &guest, "ownership: {} was refused its own GID", guest.name);
  if (refusal) return;
  require(!owner || owner == &guest, "ownership: {} registered another's GID", guest.name);
  owners_[gid] = &guest;
  const size_t held = std::count_if(owners_.begin(), owners_.end(),
                                    [&](const auto& entry) { return entry.second == &guest; });
  require(held <= limits_.gids_per_client, "limits: {} has {} GIDs", guest.name, held);
}

void Checker::unregistered(const Actor& guest, const Gid& gid, Refusal refusal) {
  require(refusal.has_value() == (owner_of(gid) != &guest), "ownership: wrong answer to {}'s UNREG",
          guest.name);
  if (!refusal) owners_.erase(gid);
}

void Checker::left(const Actor& guest) {
  std::erase_if(owners_, [&](const auto& entry) { return entry.second == &guest; });
}

void Checker::entered(const Letter& letter, ClientId sender) {
  ++seen_.entered;
  cause_ = &letter;
  sender_ = sender;
}

Truth Checker::leaving(const Router& router, const Envelope& envelope, const Actor* receiver,
                       bool to_fabric) {
  require(to_fabric || owner_of(envelope.destination) == receiver,
          "ownership: a MAD went to a client that does not own its GID");
  const Kind kind = kind_of(envelope.mad).value();
  if (!cause_ || !differ_only_in_ids(cause_->envelope.mad, envelope.mad)) {
    const bool of_program = sent_before_cm_turn_ && !owner_of(envelope.source);
    require(
        of_program || kind == Kind::Rej || kind == Kind::Dreq || kind == Kind::Drep || kind == Kind::SidrRep,
        "accounting: the daemon made up or changed a {}", name_of(kind));
    return Truth{};
  }

  const Truth& truth = cause_->truth;
  if (sender_ == kNoClient) {
    require(!to_fabric && envelope.source == cause_->envelope.source &&
                envelope.destination == cause_->envelope.destination,
            "ownership: a {} from the fabric was passed on under other addresses", name_of(kind));
  } else {
    check_sender(router, envelope);
  }
  const bool right_gid = truth.to_gid.is_zero() || truth.to_gid == envelope.destination;
  const bool right_client = !receiver || !truth.to || !truth.to->is_honest() || truth.to == receiver;
  const bool right_source = truth.to_gid.is_zero() || envelope.source == cause_->envelope.source;
  if (right_gid && right_client && right_source) return truth;
  throw Violation(fmt::format(
      "ownership: a {} went to another than its sender meant: {} from {} to {} left as {} from {} to {}",
      name_of(kind), describe(cause_->envelope.mad), cause_->envelope.source.to_ip_string(),
      truth.to_gid.to_ip_string(), describe(envelope.mad), envelope.source.to_ip_string(),
      envelope.destination.to_ip_string()));
}

void Checker::check_sender(const Router& router, const Envelope& envelope) const {
  const auto owns = [&](const Gid& gid) {
    const Actor* owner = owner_of(gid);
    return (owner ? owner->client : kHostClient) == sender_;
  };
  const auto kind = kind_of(envelope.mad);
  require(owns(envelope.source) && (kind != Kind::Req || owns(envelope.mad.get(req::local_gid))),
          "ownership: client {} sent from another's GID", sender_);
  if (sender_ == kHostClient || (kind != Kind::Req && kind != Kind::Rep)) return;
  const uint64_t guid = envelope.mad.get(kind == Kind::Req ? req::ca_guid : rep::ca_guid);
  const RouteTable& routes = router.routes();
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    const Route* route = routes.find(id);
    require(
        !route || route->orphan || route->client_guid != guid || routes.lease(route->lease).client == sender_,
        "ownership: client {} used another's CA GUID", sender_);
  }
}

void Checker::begin_cm_turn(const Router& router) {
  sent_before_cm_turn_ = sum(router.counters().from_clients);
}

void Checker::end_cm_turn(const Router& router) {
  seen_.entered += sum(router.counters().from_clients) - sent_before_cm_turn_.value_or(0);
  sent_before_cm_turn_.reset();
}

void Checker::observed(const Observation& observation) {
  if (sent_before_cm_turn_ && observation.origin == Origin::Fabric) ++seen_.dropped_by_cm;
}

void Checker::end_step(const Core& core, bool tables_changed) {
  check_accounting(core.router().counters());
  if (tables_changed) check_limits(core);
  cause_ = nullptr;
}

void Checker::check_accounting(const Counters& counters) {
  const uint64_t answered = sum(counters.answered), generated = sum(counters.generated);
  require(sum(counters.delivered) == seen_.delivered && sum(counters.transmitted) == seen_.transmitted,
          "accounting: the counters disagree with what left");
  require(seen_.entered + generated + seen_.dropped_by_cm ==
              seen_.delivered + seen_.transmitted + answered + sum(counters.dropped),
          "accounting: a MAD is unaccounted for");
  const auto kind = cause_ ? kind_of(cause_->envelope.mad) : std::nullopt;
  if (kind && (is_request(*kind) || kind == Kind::Dreq) && answered > seen_.answered) {
    require(generated > seen_.generated, "accounting: a {} counts as answered, with no answer",
            name_of(*kind));
  }
  seen_.answered = answered;
  seen_.generated = generated;
}

Checker::Use& Checker::Usage::of(ClientId client) {
  for (auto& [known, use] : clients) {
    if (known == client) return use;
  }
  return clients.emplace_back(client, Use{}).second;
}

void Checker::Usage::add(ClientId client, uid_t user, bool half_open) {
  for (Use* use : {&of(client), &users.at(user)}) {
    use->half_open += half_open;
    use->own += !half_open;
  }
}

// It goes by states, and not by what the daemon has charged. So it may count too much as the client's own.
void Checker::refused(const Core& core, ClientId client) const {
  const RouteTable& routes = core.router().routes();
  const cm::Programs& programs = core.programs();
  Usage usage;
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    const Route* route = routes.find(id);
    if (!route || core.endpoint_on(*route) || routes.account_of(id).client == kHostClient) continue;
    usage.add(
        routes.account_of(id).client, routes.account_of(id).user,
        route->passive && route->state != RouteState::Established && route->state != RouteState::Closing);
  }
  for (const auto& [id, end] : programs.ids.all()) {
    const cm::State state = programs.state_of(id);
    const cm::Context& owner = programs.contexts.at(end.owner);
    usage.add(owner.client(), owner.credentials.uid,
              state == cm::State::Requested || state == cm::State::Accepted);
  }
  const Credentials& who = core.guests().contains(client) ? core.guests().at(client).credentials
                                                          : programs.contexts.at(client).credentials;
  require(usage.of(client).own >= limits_.connections_per_client ||
              usage.users.at(who.uid).own >= limits_.connections_per_account ||
              std::max(routes.size(), programs.ids.all().size()) >= limits_.connections,
          "service: client {} was refused with only {} connections", client, usage.of(client).own);
}

void Checker::check_programs(const Core& core, Usage& usage) const {
  const cm::Programs& programs = core.programs();
  const cm::Ids& ids = programs.ids;
  for (const auto& [id, end] : ids.all()) {
    require(!end.half_open || programs.state_of(id) != cm::State::Established,
            "limits: a peer pays for an established ID");
    const cm::Context& owner = programs.contexts.at(end.owner);
    usage.add(owner.client(), owner.credentials.uid, end.half_open);
  }
  // The kernel has told a peer to wait, so there requests queue up behind the backlog.
  for (const auto& [id, listener] : programs.listeners.all())
    require(ids.children_of(ids.at(id)).size() <= listener.backlog || core.kernel().claims().serves(id),
            "limits: a listener is past its backlog");
  require(ids.all().size() <= limits_.connections, "limits: programs have {} IDs", ids.all().size());
}

void Checker::check_limits(const Core& core) {
  const Router& router = core.router();
  const RouteTable& routes = router.routes();
  Usage& usage = usage_;
  usage.clients.clear();
  usage.users = {};
  check_programs(core, usage);
  wire_ids_.clear();
  std::bitset<4096> wire_id_hashes;  // which spare most IDs the search
  const Instant next_timer = router.next_deadline();
  size_t total = 0, half_open = 0;
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    const Route* route = routes.find(id);
    if (!route) continue;
    const Lease& lease = routes.lease(route->lease);
    ++total;
    half_open += route->half_open && !lease.of_host();
    if (!lease.of_host()) usage.add(lease.client, lease.user, route->half_open);
    require(!lease.of_host() || route->orphan || route->state != RouteState::ReqReceived ||
                core.endpoint_on(*route) || core.next_deadline() == Instant{},
            "limits: a request that no program has keeps its route");
    if (route->has_client_id) {
      const uint64_t wire_id = uint64_t{route->wire_id} << 1 | route->is_sidr();
      auto seen = wire_id_hashes[wire_id % 4093];
      require(!seen || std::ranges::count(wire_ids_, wire_id) == 0, "ownership: two routes share a wire ID");
      seen = true;
      wire_ids_.push_back(wire_id);
    }
    require(route->deadline >= next_timer, "limits: a route's timer is not running");
    require(
        (route->deadline == Instant::max()) == (route->state == RouteState::Established && !route->orphan),
        "limits: only an established route may live for ever, and it must");
  }
  require(total <= limits_.connections, "limits: the daemon has {} connections", total);
  require(half_open <= (limits_.connections + 1) / 2, "limits: {} routes are half-open", half_open);
  for (const Use& use : usage.users)
    require(use.own <= limits_.connections_per_account, "limits: a user has {} connections", use.own);
  for (const auto& [client, use] : usage.clients) {
    require(use.own <= limits_.connections_per_client && use.half_open <= 2 * limits_.connections_per_client,
            "limits: client {} has {} connections and {} requests", client, use.own, use.half_open);
    if (!core.guests().contains(client)) continue;
    const size_t charged = router.connections_of(client);
    require(use.own == charged, "limits: client {} has {} connections, and is charged for {}", client,
            use.own, charged);
  }
}

}  // namespace madmux::faults
