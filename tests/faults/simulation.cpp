#include "tests/faults/simulation.hpp"

#include "tests/faults/rogue.hpp"

namespace madmux::faults {
namespace {

constexpr uint64_t kStormSteps = 10'000, kSettlingStepsMax = 1'000'000;
constexpr uint8_t kSeatsPerHost = 3, kProgramsPerHost = 3;

bool is_established(const ModelCm& cm, uint32_t id) {
  return cm.connections().contains(id) && cm.connections().at(id).state == ModelCm::State::Established;
}

// The other end, if both are sure that they are connected to each other.
const ModelCm::Connection* other_end(const ModelCm::Connection& end) {
  const auto* peer = dynamic_cast<const ModelCm*>(end.peer);
  if (!peer || !peer->alive || !peer->has_fresh_ids() || end.ended_by_operator) return nullptr;
  for (const auto& [id, other] : peer->connections()) {
    if (other.serial == end.peer_serial && other.peer_serial == end.serial && !other.ended_by_operator &&
        is_established(*peer, id)) {
      return &other;
    }
  }
  return nullptr;
}

}  // namespace

Simulation::Simulation(World& world, bool by_kernel)
    : world_(world), random_(world.random), by_kernel_(by_kernel) {
  const unsigned daemons = 1 + random_.below(3), nodes = daemons + 1 + random_.below(3);
  for (unsigned number = 0; number < nodes; ++number)
    add_node(number + 1, number < daemons,
             by_kernel && number < daemons && (number == 0 || random_.percent(50)));
  for (Seat& seat : seats_) fill(seat);
}

void Simulation::add_node(uint8_t number, bool has_daemon, bool by_kernel) {
  std::vector<Gid> all;
  const size_t first = seats_.size();
  for (unsigned place = 1; !by_kernel && place <= (has_daemon ? kSeatsPerHost : 1); ++place) {
    // The IPv6 addresses of a host's seats differ only in their prefixes.
    Seat seat{.gids = {Gid::parse(fmt::format("10.0.{}.{}", number, place)).value(),
                       Gid::parse(fmt::format("2001:db8:{}::{}", place, number)).value()},
              .honest = seats_.empty() || random_.percent(75)};
    all.insert(all.end(), seat.gids.begin(), seat.gids.end());
    seats_.push_back(seat);
  }
  if (!has_daemon) {
    for (const Gid& gid : all) {
      world_.plug_in(gid, [this, first](const Letter& letter) {
        Actor* machine = seats_[first].actor;
        if (!machine) return;
        world_.trace(machine->name, "reads", letter.envelope);
        machine->read(letter);
      });
    }
    return;
  }
  const size_t per_client = random_.percent(50) ? 4 + random_.below(8) : 64;
  const size_t in_all = per_client * 3 + random_.below(per_client);
  const size_t in_flight = random_.percent(50) ? 1 + random_.below(2) : 256;
  const HostLimits limits{{.gids_per_client = 3,
                           .connections_per_client = per_client,
                           .connections = in_all,
                           .in_flight = in_flight},
                          per_client * 2};
  const std::vector own{Gid::parse(fmt::format("10.0.{}.100", number)).value(),
                        Gid::parse(fmt::format("2001:db8:100::{}", number)).value()};
  hosts_.push_back(std::make_unique<Host>(world_, all, own, limits, by_kernel));
  for (size_t place = first; place < seats_.size(); ++place) seats_[place].host = hosts_.back().get();
}

// All start from the same ID. Only successive owners of a GID keep apart: what is in flight to an address
// and ID is its owner's by definition.
void Simulation::fill(Seat& seat) {
  if (seat.honest) {
    const uint32_t first_id = seat.occupants++ << 16;
    actors_.push_back(std::make_unique<ModelCm>(world_, seat.host, seat.gids, first_id, random_.percent(25)));
  } else {
    actors_.push_back(std::make_unique<Rogue>(world_, seat.host, seat.gids));
  }
  seat.actor = actors_.back().get();
  if (seat.host) seat.host->attach(*seat.actor);
}

void Simulation::vacate(Seat& seat) {
  if (!seat.actor) return;
  seat.actor->alive = false;
  if (seat.host) seat.host->detach(*seat.actor);
  seat.actor = nullptr;
}

void Simulation::run() {
  storm();
  world_.faults = {};
  for (const auto& host : hosts_) host->spare();
  for (Seat& seat : seats_) {
    if (!seat.honest) vacate(seat);
  }
  for (ModelCm* cm : survivors()) cm->become_obliging();
  for (Program* program : running_) program->become_obliging();
  settle();
  for (const auto& host : hosts_) host->check_listeners();
  check_established_survived();
  check_programs_survived();
  end_programs();
  for (ModelCm* cm : survivors()) cm->close_all();
  settle();
  check_only_unheard_routes_remain();

  for (Seat& seat : seats_) {
    vacate(seat);
    if (seat.honest) fill(seat);
  }
  settle();
  check_all_can_connect();
  check_ends_agree_without_rtus();
  for (Seat& seat : seats_) vacate(seat);
  settle();
  for (const auto& host : hosts_) host->check_empty();
}

void Simulation::act_as_program() {
  const size_t place = random_.below(hosts_.size() * kProgramsPerHost);
  if (place < running_.size()) return running_[place]->act();
  Host& host = *random_.pick(hosts_);
  if (!host.is_up()) return;
  programs_.push_back(std::make_unique<Program>(world_, host, random_.below(kAccounts)));
  running_.push_back(programs_.back().get());
  host.attach(*running_.back());
}

void Simulation::storm() {
  const auto some = [&](unsigned most) { return random_.percent(25) ? 0 : random_.below(most); };
  world_.faults = {some(40), some(30), some(30), some(10), some(100)};
  if (by_kernel_) world_.faults.slow_command_percent = some(40);
  if (by_kernel_) world_.faults.command_failure_per_mille = some(50);
  const unsigned faults_per_mille = some(60);
  const unsigned programs_percent = by_kernel_ ? 50 + some(45) : some(90);
  const Duration pace = 20ms * (1 << random_.below(9));
  while (world_.steps() < kStormSteps) {
    const Instant next = world_.now() + random_.up_to(pace);
    world_.at(next, [this, faults_per_mille, programs_percent] {
      Seat& seat = random_.pick(seats_);
      if (random_.below(1000) < faults_per_mille) return inject_fault();
      if (random_.percent(programs_percent)) return act_as_program();
      if (seat.actor) return seat.actor->act();
      if (random_.percent(20)) fill(seat);
    });
    while (world_.step(next)) continue;
  }
}

void Simulation::inject_fault() {
  Seat& seat = random_.pick(seats_);
  Host& host = *random_.pick(hosts_);
  Program* program = host.any_program();
  if (host.kernel() && random_.percent(40)) return trouble_kernel(host);
  switch (random_.below(11)) {
    case 0: ++world_.tally["guests: died"]; return vacate(seat);
    case 1: return host.kill_after(random_.below(8));
    case 2: return host.disconnect_any();
    case 3:
      ++world_.tally["fabric: partitions"];
      return world_.cut_off(seat.gids.front(), random_.up_to(5min));
    case 4:
      if (!program) return;
      ++world_.tally["programs: died"];
      std::erase(running_, program);
      return host.detach(*program);
    case 5:
      if (program) program->reads_at = world_.now() + random_.up_to(5min);
      return;
    case 6: return host.stall(random_.up_to(5min));
    case 7:
    case 8: return host.trouble_storage();
    default:
      ++world_.tally["guests: stalled"];
      if (seat.actor)
        seat.actor->reads_at = std::max(seat.actor->reads_at, world_.now()) + random_.up_to(1min);
  }
}

void Simulation::trouble_kernel(Host& host) {
  if (random_.percent(50)) return host.kernel()->act();
  if (random_.percent(5)) host.kernel()->lose_channels();
  host.kill_after(random_.below(8));
}

// Runs until nothing at all is left to happen, and partitions have healed.
void Simulation::settle() {
  world_.after(5min, [] {});
  const uint64_t limit = world_.steps() + kSettlingStepsMax;
  while (world_.step()) require(world_.steps() < limit, "drain: the traffic never ends");
}

std::vector<ModelCm*> Simulation::survivors() const {
  std::vector<ModelCm*> cms;
  for (const Seat& seat : seats_) {
    if (auto* cm = dynamic_cast<ModelCm*>(seat.actor)) cms.push_back(cm);
  }
  return cms;
}

void Simulation::check_established_survived() {
  for (ModelCm* cm : survivors()) {
    for (const auto& [id, connection] : std::map(cm->connections())) {
      const ModelCm::Connection* other = cm->has_fresh_ids() ? other_end(connection) : nullptr;
      if (!other || !is_established(*cm, id)) continue;
      const uint32_t other_id = other->id;
      cm->close(id);
      settle();
      require(!is_established(static_cast<const ModelCm&>(*connection.peer), other_id),
              "agreement: established connection {:#x} of {} was lost", id, cm->name);
      ++world_.tally["guests: connections that outlived the storm"];
    }
  }
}

// Whether the other end, a program or a model CM, is sure of this connection too.
bool Simulation::is_connected_to(const Program& program, const Program::Story& story) const {
  for (const Program* peer : running_) {
    for (const auto& [id, other] : peer->stories()) {
      if (other.phase == Program::Phase::Established && peer->host.guid() == story.peer_guid &&
          other.qpn == story.peer_qpn && other.peer_qpn == story.qpn) {
        return true;
      }
    }
  }
  for (const ModelCm* cm : survivors()) {
    if (cm->guid != story.peer_guid || !cm->has_fresh_ids() || !is_established(*cm, story.peer_qpn)) continue;
    const ModelCm::Connection& other = cm->connections().at(story.peer_qpn);
    return other.peer_guid == program.host.guid() && other.peer_qpn == story.qpn && !other.ended_by_operator;
  }
  return false;
}

void Simulation::check_programs_survived() {
  for (Program* program : running_) {
    program->check_handshakes_ended();
    for (const auto& [id, story] : program->stories()) {
      require(story.phase != Program::Phase::Established || story.is_session ||
                  program->host.has_connection(story.qpn),
              "accounting: ID {} has ended without an event", id);
    }
    for (const auto& [id, story] : Program::Stories(program->stories())) {
      if (program->stories().at(id).phase != Program::Phase::Established || story.is_session) continue;
      const bool mutual = is_connected_to(*program, story);
      program->disconnect(id);
      settle();
      require(program->stories().at(id).phase == Program::Phase::Ended, "drain: ID {} does not end", id);
      require(!mutual || !is_connected_to(*program, story), "agreement: established ID {} was lost", id);
      world_.tally["programs: connections that outlived the storm"] += mutual;
    }
  }
}

void Simulation::end_programs() {
  for (Program* program : std::exchange(running_, {})) {
    for (const auto& [id, story] : program->stories()) {
      require(story.phase == Program::Phase::Ended || story.phase == Program::Phase::Listening,
              "drain: ID {} got no final event", id);
    }
    program->host.detach(*program);
  }
}

void Simulation::check_only_unheard_routes_remain() const {
  for (const auto& host : hosts_) {
    const RouteTable& routes = host->router().routes();
    for (RouteId id = 0; id < routes.end_id(); ++id) {
      const Route* route = routes.find(id);
      if (!route) continue;
      const auto* cm = dynamic_cast<const ModelCm*>(host->guest(routes.lease(route->lease).client));
      require(cm && cm->left_unheard(route->client_id), "drain: a route of {} with ID {:#x} is left {}",
              cm ? cm->name : "nobody", route->client_id, name_of(route->state));
      ++world_.tally["daemons: routes kept until their guest left"];
    }
  }
}

void Simulation::check_all_can_connect() {
  for (ModelCm* cm : survivors()) cm->become_obliging();
  for (ModelCm* from : survivors()) {
    for (const ModelCm* to : survivors()) {
      const uint32_t id = from->connect(Kind::Req, from->gids.front(), to->gids.front());
      settle();
      require(is_established(*from, id), "drain: {} cannot connect to {}", from->name, to->name);
      from->close(id);
      settle();
      require(to->connections().empty(), "drain: {} did not hear {} disconnect", to->name, from->name);
    }
  }
}

// With no other fault, the daemon of a listener has all that it needs to bring the two ends to one view.
void Simulation::check_ends_agree_without_rtus() {
  world_.faults.rtu_loss_percent = 100;
  for (ModelCm* from : survivors()) {
    const ModelCm* to = nullptr;
    for (const ModelCm* candidate : survivors()) {
      if (candidate->host && candidate != from && (!to || random_.percent(50))) to = candidate;
    }
    if (!to) continue;
    const uint32_t id = from->connect(Kind::Req, from->gids.front(), to->gids.front());
    settle();
    require(from->connections().size() == to->connections().size(),
            "agreement: only one of {} and {} is connected", from->name, to->name);
    if (is_established(*from, id)) from->close(id);
    settle();
    require(to->connections().empty(), "agreement: {} did not hear {} disconnect", to->name, from->name);
  }
  world_.faults = {};
}

}  // namespace madmux::faults
