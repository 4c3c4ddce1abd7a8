#include "tests/faults/host.hpp"

#include "src/cm/tables.hpp"
#include "src/core/router/records.hpp"

namespace madmux::faults {
namespace {
constexpr size_t kUnreadMax = 16;

AccountId account_of(ClientId client) { return client % kAccounts; }
}  // namespace

Host::Host(World& world, std::vector<Gid> guest_gids, std::vector<Gid> own_gids, const HostLimits& limits)
    : world_(world),
      name_(fmt::format("daemon{}", world.new_serial())),
      limits_(limits),
      own_gids_(std::move(own_gids)),
      port_{.device = "rxe0", .open = true, .active = true, .node_guid = world.new_serial()},
      checker_(limits) {
  world.host_guids.insert(port_.node_guid);
  guest_gids.insert(guest_gids.begin(), own_gids_.begin(), own_gids_.end());
  for (const Gid& gid : guest_gids) {
    port_.gids.push_back({gid, static_cast<uint8_t>(port_.gids.size()), RoceVersion::V2, "eth0"});
    world.plug_in(gid, [this](const Letter& letter) { receive(letter); });
  }
  start();
}

void Host::start() {
  world_.trace(name_, "starts", {});
  router_ =
      std::make_unique<Router>(static_cast<RouterOutputs&>(*this), world_.random.next(), limits_.router);
  cm_ =
      std::make_unique<cm::Cm>(*router_, static_cast<cm::Outputs&>(*this), world_.random.next(), limits_.cm);
  checker_.restarted();
  up_ = true;
  records_left_ = 0;
  restart_due_ = false;
  router_->set_port(0, port_);
  for (AccountId account = 0; account < kAccounts; ++account) {
    router_->accounts().set_limit(account, limits_.connections_per_account);
  }
  for (const auto& [client, actor] : guests_) router_->add_client(client, 0, account_of(client));
  cm_turn([this] { restore(); });
  rewrite();
  end_step();
}

void Host::restore() {
  for (const auto& [name, value] : saved_) {
    require(
        static_cast<uint8_t>(name.first) < kFirstHostTable || cm_->restore({name.first, name.second, value}),
        "restart: a saved record of the CM was refused");
  }
  for (const auto& [name, value] : saved_) {
    if (static_cast<uint8_t>(name.first) >= kFirstHostTable) break;
    const auto id = static_cast<uint32_t>(name.second);
    const auto lease = decode_lease(value);
    const auto route = decode_route(value);
    require(name.first == Table::Lease ? lease && router_->restore_lease(id, *lease)
                                       : route && router_->restore_route(id, *route),
            "restart: a saved record was refused");
  }
  router_->finish_restore(world_.now());
  cm_->finish_restore(world_.now());
  for (const auto& [id, context] : std::map(cm_->contexts())) {
    if (!open_contexts_.contains(id)) cm_->close_context(id, world_.now());
  }
}

// As the daemon does after a restart, it writes a new file.
void Host::rewrite() {
  saved_.clear();
  for (uint64_t cursor = 0; cm_->save_some(cursor);) continue;
  const RouteTable& routes = router_->routes();
  for (uint32_t id = 0; id < routes.end_lease_id(); ++id) {
    if (routes.find_lease(id)) lease_changed(id, routes.lease(id));
  }
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    if (routes.find(id)) route_changed(id, routes[id]);
  }
}

void Host::end_step() {
  checker_.end_step(*router_, *cm_);
  if (!up_) {
    if (std::exchange(restart_due_, true)) return;
    ++world_.tally["daemons: killed"];
    world_.trace(name_, "is killed", {});
    world_.after(world_.random.up_to(10s), [this, run = ++run_] {
      if (!up_ && run == run_) start();
    });
    return;
  }
  const Instant next = std::max(std::min(router_->next_deadline(), cm_->next_deadline()), world_.now());
  if (next >= alarm_at_) return;
  alarm_at_ = next;
  world_.at(next, [this, next] {
    if (alarm_at_ != next) return;
    alarm_at_ = Instant::max();
    if (!up_) return;
    router_->advance(world_.now());
    cm_turn([this] { cm_->advance(world_.now()); });
    end_step();
  });
}

void Host::put(Table table, uint64_t key, std::span<const uint8_t> value) {
  save({table, key}, std::vector(value.begin(), value.end()));
}

void Host::save(const RecordName& name, RecordValue value) {
  if (records_left_ > 0 && --records_left_ == 0) up_ = false;
  if (!up_) return;
  if (!in_batch_) return store(name, std::move(value));
  batch_.emplace_back(name, std::move(value));
}

void Host::store(const RecordName& name, RecordValue value) {
  if (value) {
    saved_[name] = std::move(*value);
  } else {
    saved_.erase(name);
  }
}

void Host::lease_changed(uint32_t id, const Lease& lease) {
  encode(encoder_.clear(), lease);
  put(Table::Lease, id, encoder_.bytes());
}

void Host::route_changed(RouteId id, const Route& route) {
  encode(encoder_.clear(), route);
  put(Table::Route, id, encoder_.bytes());
}

const Actor* Host::guest(ClientId client) const {
  const auto found = guests_.find(client);
  return found == guests_.end() ? nullptr : found->second;
}

void Host::attach(Actor& guest) {
  guest.client = next_client_++;
  guests_[guest.client] = &guest;
  if (up_) router_->add_client(guest.client, 0, account_of(guest.client));
  for (const Gid& gid : guest.gids) register_gid(guest, gid);
}

void Host::detach(Actor& guest) {
  world_.trace(guest.name, "dies", {});
  guest.alive = false;
  guests_.erase(guest.client);
  checker_.left(guest);
  if (!up_) return;
  router_->remove_client(guest.client, world_.now());
  end_step();
}

// No kill falls inside these two, as the guest could not know whether its request had been carried out.
bool Host::register_gid(Actor& guest, const Gid& gid) {
  if (!up_) return false;
  const unsigned records_left = std::exchange(records_left_, 0);
  const Refusal refusal = router_->register_gid(guest.client, gid);
  records_left_ = records_left;
  checker_.registered(guest, gid, refusal);
  end_step();
  return !refusal;
}

bool Host::unregister_gid(Actor& guest, const Gid& gid) {
  if (!up_) return false;
  world_.trace(guest.name, "unregisters", {.source = gid});
  const unsigned records_left = std::exchange(records_left_, 0);
  const Refusal refusal = router_->unregister_gid(guest.client, gid, world_.now());
  records_left_ = records_left;
  checker_.unregistered(guest, gid, refusal);
  end_step();
  return !refusal;
}

bool Host::send(const Actor& guest, const Letter& letter) {
  if (!up_) return false;
  checker_.entered(letter, guest.client);
  router_->send(guest.client, 0, {.source = letter.envelope.source, .mad = letter.envelope.mad},
                world_.now());
  end_step();
  return up_;
}

void Host::receive(const Letter& letter) {
  if (!up_) return;
  world_.trace(name_, "receives", letter.envelope);
  checker_.entered(letter, kNoClient);
  router_->receive(0, letter.envelope, world_.now());
  end_step();
}

void Host::disconnect_any() {
  const RouteTable& routes = router_->routes();
  const RouteId id = world_.random.below(routes.end_id() + 1);
  if (!up_ || !routes.find(id)) return;
  const auto owner = guests_.find(routes.lease(routes[id].lease).client);
  if (owner != guests_.end()) owner->second->ended_by_operator(routes[id].client_id);
  ++world_.tally["daemons: operator's disconnects"];
  router_->disconnect(id, world_.now());
  end_step();
}

Refusal Host::deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId /*sender*/) {
  if (receiver == kHostClient) {
    const auto truth = checker_.leaving(*router_, envelope, nullptr, false);
    checker_.taken(false);
    return truth ? cm_->deliver(receiver, port, envelope) : Refusal{};
  }
  require(guests_.contains(receiver), "ownership: a MAD went to client {}, which has gone", receiver);
  Actor& guest = *guests_.at(receiver);
  const auto truth = checker_.leaving(*router_, envelope, &guest, false);
  if (!truth) ++world_.tally["daemons: strays after a restart"];
  if (guest.unread >= kUnreadMax) return Reason::ClientQueueFull;
  checker_.taken(false);
  if (!up_ || !truth) return {};
  ++guest.unread;
  guest.reads_at = std::max(guest.reads_at, world_.now()) + 50us;
  world_.at(guest.reads_at, [this, &guest, letter = Letter{envelope, *truth, run_}] {
    --guest.unread;
    // A kill loses the daemon's queue, but not what is in the socket.
    if (!guest.alive || (letter.daemon_run != run_ && world_.random.percent(50))) return;
    world_.trace(guest.name, "reads", letter.envelope);
    guest.read(letter);
  });
  return {};
}

Refusal Host::transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) {
  const auto truth = checker_.leaving(*router_, envelope, nullptr, true);
  if (!truth) ++world_.tally["daemons: strays after a restart"];
  if (!port_.lists(envelope.source)) return Reason::SourceGidMissing;
  if (world_.random.percent(world_.faults.send_failure_percent)) return Reason::SendQueueFull;
  checker_.taken(true);
  if (up_ && truth) world_.transmit({envelope, *truth});
  return {};
}

void Host::observe(const Observation& observation) {
  constexpr std::array<std::string_view, 4> kFates{"delivers", "transmits", "answers", "drops"};
  const std::string_view fate = kFates.at(static_cast<size_t>(observation.fate));
  world_.trace(name_, observation.reason ? name_of(*observation.reason) : fate, *observation.envelope);
  checker_.observed(observation);
  if (observation.reason) ++world_.tally[name_of(*observation.reason)];
}

void Host::check_empty() {
  const RouteTable& routes = router_->routes();
  require(cm_->is_empty() && cm_->contexts().empty(), "drain: {}'s CM keeps {} IDs", name_,
          cm_->endpoints().size());
  saved_.erase({cm::kCounterTable, 0});
  require(routes.empty() && routes.lease_count() == 0 && saved_.empty(),
          "drain: {} keeps {} routes, {} leases and {} saved records", name_, routes.size(),
          routes.lease_count(), saved_.size());
  for (AccountId account = 0; account < kAccounts; ++account) {
    require(router_->accounts().used(account) == 0, "drain: {} still charges a user", name_);
  }
}

}  // namespace madmux::faults
