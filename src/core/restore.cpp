// How saved records become a core again. All are decoded, then checked, and only then linked, so a flawed one
// is discarded before any index or account knows of it. Its client then leaves as one that has died does.

#include "src/core/blame.hpp"
#include "src/core/core.hpp"
#include "src/core/router/records.hpp"

namespace madmux {
namespace {

bool is_daemon_wide(Table table) {
  return table == Table::Daemon || table == Table::Port || table == Table::Numbers ||
         table == Table::KernelProgress;
}

Restored fatal(Table table, uint64_t key, BrokenRule rule) { return tl::unexpected(Flaw{table, key, rule}); }

// The router refuses kNone.
uint32_t router_id(uint64_t key) { return static_cast<uint32_t>(std::min<uint64_t>(key, kNone)); }

}  // namespace

// After a reboot no saved process can be alive, and the routes are kept only to tell their peers.
Restored Core::restore(const SavedRecord& record, uint32_t version, Instant now) {
  const Table table = record.table;
  if (table == Table::Lease || table == Table::Route) {
    return link_clients(now).map([&] {
      table == Table::Lease ? restore_lease(record, version) : restore_route(record, version, now);
    });
  }
  if (!format1_ || !tables_.contains(table)) return fatal(table, record.key, "no such table is known");
  if (table > Table::Port && !same_boot_) return {};
  if (!decode_into_table(record, version)) {
    if (is_daemon_wide(table)) return fatal(table, record.key, kUndecodable);
    tables_.at(table)->mark_undecodable(record.key);
  }
  if (table == Table::Daemon) same_boot_ = std::exchange(daemon_.edit(0).boot, boot_) == boot_;
  return {};
}

bool Core::decode_into_table(const SavedRecord& record, uint32_t version) {
  if (version == 1 && record.table == Table::Context) return format1_->restore_context(record);
  if (version == 1 && record.table == Table::Id) return format1_->restore_id(record);
  if (version == 1 && record.table == Table::Event) return format1_->restore_event(record);
  return tables_.at(record.table)->restore(record.key, Decoder(record.value, version));
}

// The host's lease is shared by all programs, so none is dropped for it. They hear that its routes have
// ended.
void Core::restore_lease(const SavedRecord& record, uint32_t version) {
  Lease lease;
  BrokenRule broken = decode(Decoder(record.value, version), lease);
  lease.registered = lease.registered && same_boot_;
  if (!broken && lease.client >= daemon_.at(0).next_client)
    broken = "its client's number was never given out";
  if (!broken) broken = router_.restore_lease(router_id(record.key), lease);
  if (!broken && !lease.of_host()) outputs_.guest_lease_changed(router_id(record.key));
  if (broken)
    discarded_.push_back({Table::Lease, record.key, broken, record.key, client_behind(lease.client)});
}

void Core::restore_route(const SavedRecord& record, uint32_t version, Instant now) {
  Route route;
  BrokenRule broken = decode(Decoder(record.value, version), route);
  if (!same_boot_) route.created = route.state_since = now;
  if (!broken) broken = router_.restore_route(router_id(record.key), route);
  if (!broken) return;
  const Lease* lease = router_.routes().find_lease(route.lease);
  const cm::Endpoint* end = lease ? handshake_.endpoint_on(route) : nullptr;
  const ClientId client =
      end ? end->charge.account().client : client_behind(lease ? lease->client : kNoClient);
  discarded_.push_back({Table::Route, record.key, broken, record.key, client});
}

// The guest itself, or the program that has the raw endpoint.
ClientId Core::client_behind(ClientId router_client) const {
  if (guests_.find(router_client)) return router_client;
  const cm::Id* raw = find_in(raw_.by_client(), router_client);
  return raw ? programs_.ids.at(*raw).charge.account().client : kNoClient;
}

Restored Core::link_clients(Instant now) {
  if (!format1_) return {};
  format1_.reset();
  const ClientId next_client = daemon_.at(0).next_client;
  if (next_client < kFirstClientId || next_client >= INT64_MAX)
    return fatal(Table::Daemon, 0, "its next client number is out of range");
  if (!numbers_.is_sound()) return fatal(Table::Numbers, 0, "its next number is out of range");
  for (const auto& [id, name] : port_names()) {
    if (id != router_.ports().size() || id >= cm::kNoPort)
      return fatal(Table::Port, id, "the port before it is missing");
    if (port_named(name) != id) return fatal(Table::Port, id, "its name is taken");
    router_.set_port(id, {.device = name.device, .number = static_cast<uint8_t>(name.number)});
  }
  check_clients();
  guests_.link([&](ClientId id, GuestRecord& guest) {
    guest.since = std::clamp(guest.since, Instant{}, now);
    router_.add_client(id, guest.port, guest.credentials.uid);
    router_.set_away(id, true);
  });
  programs_.link();
  handshake_.link();
  kernel_.link();
  raw_.link();
  return {};
}

void Core::check_clients() {
  const ClientId next_client = daemon_.at(0).next_client;
  const auto was_given = [=](ClientId id) { return id >= kFirstClientId && id < next_client; };
  guests_.check(discarded_, [&](ClientId id, const GuestRecord& guest) -> BrokenRule {
    if (!was_given(id)) return "its number was never given out";
    return router_.ports().contains(guest.port) ? kSound : "its port is missing";
  });
  for (Flaw& flaw : discarded_) flaw.client = flaw.key;
  // The records that depend on a discarded one break a rule in turn, so this goes on until all are sound.
  for (size_t before = SIZE_MAX; std::exchange(before, discarded_.size()) != discarded_.size();) {
    programs_.contexts.check(discarded_, next_client);
    programs_.ids.check(discarded_, router_.ports());
    back_ends_.check(discarded_, programs_.ids);
    programs_.check(discarded_);
    raw_.check(discarded_, [&](ClientId id) { return was_given(id) && !guests_.find(id); });
  }
  blame_programs(discarded_, programs_);
}

// A payer is a client that has let its route go, so none is dropped for one.
void Core::link_payers() {
  payers_.check(discarded_, [this](uint64_t id, const PayerRecord& payer) -> BrokenRule {
    const Route* route = id < kNone ? router_.routes().find(id) : nullptr;
    if (!route || !router_.routes().lease(route->lease).of_host())
      return "its route is missing, or is a guest's";
    const bool was_given = payer.context >= kFirstClientId && payer.context < daemon_.at(0).next_client;
    return was_given ? kSound : "its client's number was never given out";
  });
  for (const auto& [id, payer] : payers_.all())
    router_.assign(id, router_.accounts().open(payer.context, payer.user).account());
}

// In one transaction, so that no later start finds the flaws gone and their clients still there.
Restored Core::finish_restore(Instant now) {
  if (Restored linked = link_clients(now); !linked) return linked;
  link_payers();
  transact(now, [&] {
    for (const Flaw& flaw : discarded_) {
      if (!tables_.contains(flaw.table)) records_.erase(flaw.table, flaw.key);
    }
    router_.finish_restore(now);
    handshake_.catch_up(std::ranges::count(discarded_, Table::Connection, &Flaw::table) > 0);
    drop_clients();
  });
  return {};
}

void Core::drop_clients() {
  std::set<ClientId> dropped;
  Flaws first;
  for (const Flaw& flaw : discarded_) {
    if (flaw.client == kNoClient || dropped.insert(flaw.client).second) first.push_back(flaw);
  }
  discarded_ = std::move(first);
  for (const ClientId client : dropped) {
    // The server has not heard of the context in this run.
    if (programs_.contexts.find(client)) programs_.contexts.begin_closing(client, false);
    if (guests_.find(client)) router_.remove_client(client, now_);
    guests_.erase(client);
  }
}

}  // namespace madmux
