#include "tests/faults/host.hpp"

namespace madmux::faults {
namespace {
constexpr size_t kUnreadMax = 16, kMadsPerTurn = 4;
}  // namespace

Host::Host(World& world, std::vector<Gid> guest_gids, std::vector<Gid> own_gids, const HostLimits& limits,
           bool by_kernel)
    : world_(world),
      name_(fmt::format("daemon{}", world.new_serial())),
      limits_(limits),
      own_gids_(std::move(own_gids)),
      port_{.device = "rxe0", .open = true, .active = true, .node_guid = world.new_serial()},
      checker_(limits) {
  if (by_kernel) {
    port_.node_guid = kernel_.emplace(world, *this, own_gids_).guid;
    port_.open = false;
    port_.by_kernel = true;
    port_.device_index = FakeUcma::kDeviceIndex;
  }
  world.host_guids.insert(port_.node_guid);
  guest_gids.insert(guest_gids.begin(), own_gids_.begin(), own_gids_.end());
  for (const Gid& gid : guest_gids) {
    port_.gids.push_back({gid, static_cast<uint8_t>(port_.gids.size()), RoceVersion::V2, "eth0"});
    if (!by_kernel) world.plug_in(gid, [this](const Letter& letter) { receive(letter); });
  }
  if (world.random.percent(33)) disk_.emplace(world);
  start();
}

void Host::start() {
  world_.trace(name_, "starts", {});
  core = std::make_unique<Core>(*this, static_cast<RecordSink&>(*this), world_.random.next(), "boot");
  checker_.restarted();
  send_watch_.restarted();
  up_ = true;
  records_left_ = 0;
  restart_due_ = false;
  backlog_.clear();
  catching_up_.reset();
  core->router().set_limits(limits_);
  for (uid_t user = 0; user < kAccounts; ++user)
    core->router().accounts().quota(user).limit = limits_.connections_per_account;
  cm_turn([this] {
    is_starting_ = true;
    // Losing the state would end the run's other promises, so the daemon is given it back.
    require((disk_ && disk_->restore(*core, *this)) ||
                restore(*core, world_.now(), !disk_ && world_.random.percent(50)),
            "restart: a saved record was refused");
    is_starting_ = false;
    if (disk_) disk_->begin_serving();
    core->set_port(core->port_named({port_.device}), port_);
    if (kernel_) kernel_->restart();
    see_who_returns();
  });
  end_step();
}

void Host::see_who_returns() {
  for (const auto& [client, record] : std::map(core->guests())) {
    core->router().set_away(client, false);
    if (!guests_.contains(client)) core->remove_guest(client, world_.now());
  }
  for (Actor* guest : std::exchange(newcomers_, {})) admit(*guest);
  resume_programs();
}

void Host::end_step() {
  checker_.end_step(*core, std::exchange(tables_changed_, false));
  if (!up_) {
    if (std::exchange(restart_due_, true)) return;
    ++world_.tally["daemons: killed"];
    world_.trace(name_, "is killed", {});
    world_.after(world_.random.up_to(10s), [this, run = ++run_] {
      if (!up_ && run == run_) start();
    });
    return;
  }
  write_to_sockets();
  if (catching_up_) return;
  if (disk_) disk_->advance();
  if (kernel_ && !is_kernel_idle_) kernel_->wake();
  const Instant next = std::max(core->next_deadline(), world_.now());
  if (next >= alarm_at_) return;
  alarm_at_ = next;
  world_.at(next, [this, next] {
    if (alarm_at_ != next) return;
    alarm_at_ = Instant::max();
    if (!up_ || catching_up_) return;
    cm_turn([this] { core->advance(world_.now()); });
    end_step();
  });
}

void Host::stall(Duration time) {
  if (!up_ || catching_up_) return;
  ++world_.tally["daemons: stalled"];
  world_.trace(name_, "stalls", {});
  catching_up_.emplace().end_turn(world_.now());
  world_.after(time, [this, stall = ++stalls_] { read_backlog(stall); });
}

// As the worker does: a few MADs in a turn, and then the timers that it is sure about.
void Host::read_backlog(unsigned stall) {
  const auto goes_on = [&] { return up_ && catching_up_ && stall == stalls_; };
  for (size_t left = kMadsPerTurn; left > 0 && !backlog_.empty() && goes_on(); --left) {
    const auto [letter, guest] = backlog_.front();
    backlog_.pop_front();
    ++world_.tally["daemons: MADs read after a stall"];
    if (!guest || guest->alive) route(letter, guest);
  }
  if (!goes_on()) return;
  if (!backlog_.empty()) catching_up_->note_backlog();
  const Instant read_until = catching_up_->end_turn(world_.now(), [] { return Duration{}; });
  cm_turn([&] { core->advance(world_.now(), read_until); });
  if (backlog_.empty()) catching_up_.reset();
  if (catching_up_) world_.after(100us, [this, stall] { read_backlog(stall); });
  end_step();
}

void Host::in_kernel(const std::function<bool()>& work) {
  if (!up_ || catching_up_) return;
  cm_turn([&] { is_kernel_idle_ = !work(); });
  end_step();
  is_kernel_idle_ = false;
}

void Host::trouble_storage() {
  if (disk_) disk_->inject_fault();
}

void Host::put(Table table, uint64_t key, std::span<const uint8_t> value) {
  if (disk_ && disk_->is_restating()) return disk_->restated(table, key, value);
  save({table, key}, std::vector(value.begin(), value.end()));
}

void Host::save(const RecordName& name, RecordValue value) {
  tables_changed_ = tables_changed_ || name.first == Table::Route || name.first == Table::Id;
  if (records_left_ > 0 && --records_left_ == 0) up_ = false;
  if (!up_) return;
  if (disk_) disk_->changed(name.first, name.second, value);
  if (!in_batch_) return store(name, std::move(value));
  batch_.emplace_back(name, std::move(value));
}

void Host::store(const RecordName& name, RecordValue value) {
  if (disk_) disk_->committed(name.first, name.second);
  if (value) {
    MemoryRecords::put(name.first, name.second, *value);
  } else {
    MemoryRecords::erase(name.first, name.second);
  }
}

const Actor* Host::guest(ClientId client) const {
  const auto found = guests_.find(client);
  return found == guests_.end() ? nullptr : found->second;
}

// No kill falls inside this: QEMU would dial again.
void Host::admit(Actor& guest) {
  const unsigned records_left = std::exchange(records_left_, 0);
  guest.client = core->add_guest(0, {.uid = world_.random.below(kAccounts)}, world_.now());
  records_left_ = records_left;
  guests_[guest.client] = &guest;
}

void Host::attach(Actor& guest) {
  if (!up_) return newcomers_.push_back(&guest);
  cm_turn([&] { admit(guest); });
  end_step();
  for (const Gid& gid : guest.gids) register_for(guest, gid);
}

void Host::detach(Actor& guest) {
  world_.trace(guest.name, "dies", {});
  guest.alive = false;
  guests_.erase(guest.client);
  std::erase(newcomers_, &guest);
  checker_.left(guest);
  if (!up_) return;
  cm_turn([&] { core->remove_guest(guest.client, world_.now()); });
  end_step();
}

// No kill falls inside these two, as the guest could not know whether its request had been carried out.
bool Host::register_for(Actor& guest, const Gid& gid) {
  if (!up_) return false;
  const unsigned records_left = std::exchange(records_left_, 0);
  const Refusal refusal = core->router().register_gid(guest.client, gid);
  records_left_ = records_left;
  checker_.registered(guest, gid, refusal);
  end_step();
  return !refusal;
}

bool Host::unregister_for(Actor& guest, const Gid& gid) {
  if (!up_ || catching_up_) return false;
  world_.trace(guest.name, "unregisters", {.source = gid});
  const unsigned records_left = std::exchange(records_left_, 0);
  const Refusal refusal = core->router().unregister_gid(guest.client, gid, world_.now());
  records_left_ = records_left;
  checker_.unregistered(guest, gid, refusal);
  end_step();
  return !refusal;
}

// False if the guest cannot be sure that the daemon has it.
bool Host::send(const Actor& guest, const Letter& letter) {
  if (!up_) return false;
  if (catching_up_) {
    backlog_.emplace_back(letter, &guest);
    return false;
  }
  route(letter, &guest);
  return up_;
}

void Host::receive(const Letter& letter) {
  if (!up_) return;
  if (!catching_up_) return route(letter, nullptr);
  backlog_.emplace_back(letter, nullptr);
}

void Host::route(const Letter& letter, const Actor* guest) {
  checker_.entered(letter, guest ? guest->client : kNoClient);
  if (guest) {
    const Refusal refusal = core->router().send(
        guest->client, 0, {.source = letter.envelope.source, .mad = letter.envelope.mad}, world_.now());
    if (refusal == Reason::ConnectionLimit) checker_.refused(*core, guest->client);
  } else {
    world_.trace(name_, "receives", letter.envelope);
    core->router().receive(0, letter.envelope, world_.now());
  }
  end_step();
}

void Host::disconnect_any() {
  const RouteTable& routes = core->router().routes();
  const RouteId id = world_.random.below(routes.end_id() + 1);
  if (!up_ || !routes.find(id)) return;
  const auto owner = guests_.find(routes.lease(routes[id].lease).client);
  if (owner != guests_.end()) owner->second->ended_by_operator(routes[id].client_id);
  ++world_.tally["daemons: operator's disconnects"];
  core->router().disconnect(id, world_.now());
  end_step();
}

Refusal Host::deliver(ClientId receiver, const Envelope& envelope, ClientId /*sender*/) {
  // A restore may send before anybody can know who has left meanwhile.
  if (is_starting_ && !guests_.contains(receiver)) return Reason::ClientGone;
  require(guests_.contains(receiver), "ownership: a MAD went to client {}, which has gone", receiver);
  Actor& guest = *guests_.at(receiver);
  const Truth truth = checker_.leaving(router(), envelope, &guest, false);
  if (guest.unread >= kUnreadMax) return Reason::ClientQueueFull;
  checker_.taken(false);
  if (!up_) return {};
  ++guest.unread;
  guest.reads_at = std::max(guest.reads_at, world_.now()) + 50us;
  world_.at(guest.reads_at, [this, &guest, letter = Letter{envelope, truth, run_}] {
    --guest.unread;
    // A kill loses the daemon's queue, but not what is in the socket.
    if (!guest.alive || (letter.daemon_run != run_ && world_.random.percent(50))) return;
    world_.trace(guest.name, "reads", letter.envelope);
    guest.read(letter);
  });
  return {};
}

Refusal Host::transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) {
  const Truth truth = checker_.leaving(router(), envelope, nullptr, true);
  if (!port_.lists(envelope.source)) return Reason::SourceGidMissing;
  if (world_.random.percent(world_.faults.send_failure_percent)) return Reason::SendQueueFull;
  checker_.taken(true);
  if (up_) world_.transmit({envelope, truth});
  return {};
}

void Host::observe(const Observation& observation) {
  constexpr std::array<std::string_view, 4> kFates{"delivers", "transmits", "answers", "drops"};
  const std::string_view fate = kFates.at(static_cast<size_t>(observation.fate));
  world_.trace(name_, observation.reason ? name_of(*observation.reason) : fate, *observation.envelope);
  if (observation.fate == Fate::Delivered && observation.receiver == kHostClient) {
    checker_.leaving(router(), *observation.envelope, nullptr, false);
    checker_.taken(false);
  }
  checker_.observed(observation);
  send_watch_.observed(*core, observation, world_.now());
  if (observation.reason) ++world_.tally[name_of(*observation.reason)];
}

void Host::check_empty() {
  const RouteTable& routes = core->router().routes();
  require(is_drained(*core), "drain: {} keeps {} routes, {} leases and {} IDs, or a record or charge", name_,
          routes.size(), routes.lease_count(), core->programs().ids.all().size());
  require(!kernel_ || kernel_->ids().empty(), "drain: {} leaves IDs in the kernel", name_);
}

}  // namespace madmux::faults
