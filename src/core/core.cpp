#include "src/core/core.hpp"

#include <cerrno>

#include "src/core/router/records.hpp"

namespace madmux {

Core::Core(CoreOutputs& outputs, RecordSink& records, uint64_t secret, std::string boot)
    : outputs_(outputs),
      records_(records),
      boot_(std::move(boot)),
      daemon_(tables_, Table::Daemon),
      port_names_(tables_, Table::Port),
      guests_(tables_, Table::Guest),
      numbers_(tables_, KeyedHash(secret)(0)),
      router_(*this, secret),
      handshake_(tables_, router_, programs_.connections, numbers_),
      back_ends_(router_, handshake_, kernel_),
      programs_(tables_, router_.ports(), router_.limits(), router_.accounts(), numbers_, back_ends_,
                back_ends_, *this, *this, now_),
      kernel_(
          tables_, router_.ports(), router_.limits(), numbers_, programs_,
          [this](Reason reason) { router_.count_refusal(reason); },
          [this](Duration took) { router_.count_handshake(took); }, now_),
      raw_(
          tables_, router_, programs_.contexts, programs_.ids, programs_.events,
          [this] { return new_client_id(); }, std::bind_front(&CoreOutputs::register_gid, &outputs), now_),
      conversations_(
          programs_, {programs_, raw_, [this] { return new_client_id(); }, now_}, router_.ports(),
          [this] {
            handshake_.end_transaction();
            handshake_.begin_transaction(now_);
          },
          [this](ClientId program) { return kernel_.claims().is_releasing(program); }) {
  daemon_.put(0, {boot_});
}

void Core::transact(Instant now, const std::function<void()>& work) {
  now_ = now;
  records_.begin_batch();
  handshake_.begin_transaction(now);
  work();
  handshake_.end_transaction();
  for (const auto& [name, table] : tables_) table->save_changes(records_, encoder_);
  records_.end_batch();
  kernel_.submit_ready();
  for (const ClientId context : waiting_) {
    if (programs_.contexts.find(context)) outputs_.events_waiting(context);
  }
  waiting_.clear();
}

void Core::advance(Instant now, Instant read_until) {
  if (next_deadline() > now) return;
  transact(now, [&] {
    programs_.addresses.review(now_);
    programs_.notes.expire();
    programs_.work();
    kernel_.advance();
    handshake_.run_timers(read_until);
  });
}

Instant Core::next_deadline() const {
  if (programs_.has_work() || !waiting_.empty()) return Instant{};
  return std::min({router_.next_deadline(), handshake_.next_deadline(), programs_.addresses.next_deadline(),
                   programs_.notes.next_deadline(), kernel_.next_deadline()});
}

PortId Core::port_named(const PortName& name) {
  for (const auto& [id, known] : port_names()) {
    if (known == name) return static_cast<PortId>(id);
  }
  const auto id = static_cast<PortId>(port_names().size());
  router_.set_port(id, {.device = name.device, .number = static_cast<uint8_t>(name.number)});
  port_names_.put(id, name);
  tables_.at(Table::Port)->save_changes(records_, encoder_);
  return id;
}

void Core::set_port(PortId port, PortInfo info) {
  const PortInfo* before = find_in(router_.ports(), port);
  if (before && before->default_tos != info.default_tos) paths().forget_classes();
  router_.set_port(port, std::move(info));
  programs_.addresses.ports_changed();
}

ClientId Core::add_guest(PortId port, Credentials who, Instant now) {
  const ClientId client = new_client_id();
  router_.add_client(client, port, who.uid);
  transact(now, [&] { guests_.put(client, {port, std::move(who), now}); });
  return client;
}

void Core::remove_guest(ClientId guest, Instant now) {
  transact(now, [&] {
    guests_.erase(guest);
    router_.remove_client(guest, now);
  });
}

ClientId Core::open_context(Credentials who, Instant now) {
  const ClientId id = new_client_id();
  transact(now, [&] { programs_.contexts.open({id, cm::Role::Program, std::move(who), now}); });
  return id;
}

void Core::close_context(ClientId context, Instant now) {
  if (!programs_.contexts.find(context)) return;
  transact(now, [&] {
    programs_.contexts.begin_closing(context);
    programs_.work();
  });
}

void Core::abandon_context(ClientId context, Instant now) {
  transact(now, [&] { programs_.abandon(context); });
}

void Core::welcome(ClientId program, const library::Welcome& welcome, Instant now) {
  transact(now, [&] { conversations_.begin(program, welcome); });
}

library::Verdict Core::call(ClientId program, std::span<const uint8_t> batch, const library::Passed& passed,
                            Instant now, library::IfPortTaken if_taken) {
  library::Verdict verdict{};
  transact(now, [&] { verdict = conversations_.receive(program, batch, passed, if_taken); });
  return verdict;
}

void Core::neighbour_found(uint32_t netdev, const Gid& neighbour, Instant now) {
  if (programs_.notes.is_awaited(netdev, neighbour))
    transact(now, [&] { programs_.notes.found(netdev, neighbour); });
}

// On its own devices, the kernel's CM says so itself.
// As in Linux, an ID hears nothing of a move back to the MAC that it was resolved to.
void Core::neighbours_moved(const Moves& moves, Instant now) {
  transact(now, [&] {
    for (const auto& [id, end] : programs_.ids.all()) {
      const Move* move = find_in(moves, std::pair(end.netdev, end.destination_gid()));
      if (!move || kernel_.handshake().of(end)) continue;
      const bool came_after = end.resolved_at > move->last_at;  // moves are reported late
      if (end.peer_mac == 0)
        programs_.ids.update(end,
                             [&](cm::Endpoint& own) { own.peer_mac = came_after ? move->last : move->from; });
      if (!came_after && (!move->is_one || move->last != end.peer_mac)) programs_.connections.peer_moved(end);
    }
  });
}

void Core::path_found(const kernel::PathQuery& query, const kernel::PathAnswer& answer, Instant now) {
  const uint32_t status = answer.outcome == kernel::PathAnswer::Found ? 0 : answer.error;
  transact(now, [&] {
    for (const cm::Id id : paths().answered(query, answer, now)) programs_.notes.path_found(id, status);
  });
}

void Core::group_answered(uint64_t key, uint32_t error, const madmux_group& way, Instant now) {
  transact(now, [&] { programs_.memberships.answered(key, error, way); });
}

void Core::in_kernel(Instant now, const std::function<void(kernel::BackEnd&)>& work) {
  transact(now, [&] { work(kernel_); });
}

void Core::end_connection(const cm::Endpoint& end, Instant now) {
  transact(now, [&] {
    const bool is_up = programs_.state_of(end.id) >= cm::State::Accepted;
    is_up ? void(programs_.connections.disconnect(end))
          : programs_.connections.fail(end, {MADMUX_EVENT_UNREACHABLE, ECONNRESET});
  });
}

void Core::context_closed(ClientId context) {
  conversations_.end(context);
  outputs_.context_closed(context);
}

Refusal Core::deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId sender) {
  if (raw_.by_client().contains(receiver)) return raw_.deliver(receiver, envelope);
  if (receiver != kHostClient) return outputs_.deliver(receiver, envelope, sender);
  handshake_.receiver().deliver(port, envelope);
  return {};
}

Refusal Core::transmit(PortId port, const Envelope& envelope, ClientId sender) {
  return outputs_.transmit(port, envelope, sender);
}

// A program's MADs are the daemon's own work, and are not dropped. Those that the pacer does not hold back
// end a connection, or follow one that does, so there is room for two from each.
size_t Core::send_queue_limit(ClientId sender) const {
  const Limits& limits = router_.limits();
  const bool is_program = sender != kNoClient && !guests_.find(sender) && !raw_.by_client().contains(sender);
  return limits.queued_mads + (is_program && !limits.short_of_memory ? 2 * limits.connections_per_client : 0);
}

Admission Core::admit(PortId port, const Envelope& request) {
  return handshake_.receiver().admit(port, request);
}

bool Core::host_is_bound_to(PortId port, const Gid& gid) const {
  return programs_.ids.needs_address(port, gid);
}

void Core::route_ended(const Route& route, const Lease& lease) {
  if (lease.of_host()) handshake_.receiver().route_ended(route);
}

void Core::route_failed(const Route& route, const Lease& lease, const Failure& failure) {
  const GuestRecord* guest = guests_.find(lease.client);
  attempt_failed({lease.port, lease.gid, route.peer_gid, route.service_id, route.passive, lease.client,
                  guest ? guest->credentials.process.pid : 0},
                 failure);
}

void Core::attempt_failed(const Attempt& attempt, const Failure& failure) {
  router_.count_failure(failure.cause);
  outputs_.attempt_failed(attempt, failure);
}

void Core::refused(Reason reason, const cm::Context& context) {
  router_.count_refusal(reason);
  outputs_.refused(reason, context);
}

template <typename Value>
void Core::save(Table table, uint32_t id, const Value& value) {
  encode(encoder_.clear(), value);
  records_.put(table, id, encoder_.bytes());
}

void Core::lease_changed(uint32_t id, const Lease& lease) {
  save(Table::Lease, id, lease);
  if (!lease.of_host()) outputs_.guest_lease_changed(id);
}

void Core::lease_removed(uint32_t id, const Lease& lease) {
  records_.erase(Table::Lease, id);
  if (!lease.of_host()) outputs_.guest_lease_changed(id);
}

void Core::route_changed(RouteId id, const Route& route) { save(Table::Route, id, route); }

// These two may come outside a transaction, so they save at once. No payer is ever saved without its route.
void Core::route_charged(RouteId id, const Account& program) {
  if (program.client == kHostClient) return;
  payers_.put(id, {program.client, program.user});
  tables_.at(Table::Payer)->save_changes(records_, encoder_);
}

void Core::route_removed(RouteId id) {
  if (payers_.find(id)) {
    payers_.erase(id);
    tables_.at(Table::Payer)->save_changes(records_, encoder_);
  }
  records_.erase(Table::Route, id);
}

std::optional<uint64_t> Core::save_some_of_router(Table table, uint64_t first) {
  const RouteTable& routes = router_.routes();
  const uint64_t end = table == Table::Lease ? routes.end_lease_id() : routes.end_id();
  auto id = static_cast<uint32_t>(first);
  for (; id < std::min(end, first + kRecordsPerStep); ++id) {
    if (table == Table::Lease && routes.find_lease(id)) save(table, id, routes.lease(id));
    if (table == Table::Route && routes.find(id)) save(table, id, routes[id]);
  }
  return id < end ? std::optional(id) : std::nullopt;
}

bool Core::save_some(SaveCursor& cursor) {
  const Table table = kRestoreOrder.at(cursor.table);
  const auto next = tables_.contains(table) ? tables_.at(table)->save_some(records_, encoder_, cursor.key)
                                            : save_some_of_router(table, cursor.key);
  cursor = next ? SaveCursor{cursor.table, *next} : SaveCursor{cursor.table + 1};
  return cursor.table < kRestoreOrder.size();
}

}  // namespace madmux
