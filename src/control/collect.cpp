#include "src/control/collect.hpp"

#include <sys/stat.h>

#include <charconv>

#include "src/server/worker.hpp"

namespace madmux {
namespace {

constexpr size_t kRowsPerPage = 128;
constexpr size_t kRoutesScannedPerPage = 4096;

ino_t inode_of(int socket) {
  struct stat status {};
  return socket >= 0 && ::fstat(socket, &status) == 0 ? status.st_ino : 0;
}

Holder holder_for(ClientId client, const Guest& guest) {
  return {client, "guest", guest.credentials().process, guest.credentials().uid,
          guest.link ? inode_of(guest.link->socket()) : 0};
}

Holder holder_for(const ProgramView& program) {
  return {program.client, program.raw ? "raw" : "program", program.credentials.process,
          program.credentials.uid, inode_of(program.socket)};
}

// Neighbouring rows mostly have one holder, which is then looked up once.
class HolderLookup {
 public:
  explicit HolderLookup(Worker& worker) : worker_(worker) {}

  Holder of(ClientId client) {
    if (client == last_.client) return last_;
    if (const Guest* guest = worker_.guests().find(client)) return last_ = holder_for(client, *guest);
    const auto program = worker_.host().find_program(client);
    return last_ = program ? holder_for(*program) : Holder{.client = client};
  }
  Holder of(const Holding& holding) {
    Holder holder = of(holding.holder);
    holder.creator = holding.creator;
    return holder;
  }

 private:
  Worker& worker_;
  Holder last_{};
};

// Ports that a reload has retired stay in the worker's table, with neither a socket nor a problem.
bool is_served(const PortSet::Slot& slot) { return slot.acceptor || !slot.problem.empty(); }

Page status(Worker& worker) {
  StatusRow row{.simulated = worker.settings().simulate,
                .clients = worker.gatekeeper().clients(),
                .guests = worker.guests().all().size(),
                .connections = worker.router().routes().size(),
                .queued_mads = worker.guests().queued_mads(),
                .limits = worker.settings().limits};
  for (const auto& [id, slot] : worker.ports().all()) {
    if (!is_served(slot)) continue;
    const PortInfo& info = worker.router().port(id);
    ++row.ports;
    if (info.open && info.active) ++row.ports_active;
    if (slot.open.senders) row.queued_mads += slot.open.senders->queued();
  }
  return {row};
}

Page ports(Worker& worker, const Filter& filter) {
  std::map<PortId, size_t> guests;
  for (const auto& [client, guest] : worker.guests().all()) ++guests[guest.port];
  std::vector<PortRow> rows;
  for (const auto& [id, slot] : worker.ports().all()) {
    const PortInfo& info = worker.router().port(id);
    const std::string_view state = !info.open ? "closed" : info.active ? "active" : "down";
    if (!is_served(slot) || !filter.admits_port(info) || !filter.admits_state(state)) continue;
    if (filter.gid && !info.lists(*filter.gid) && worker.router().owner_of(id, *filter.gid) == kNoClient)
      continue;
    rows.push_back({info, state, worker.settings().guest_socket_path(slot.name), slot.problem, guests[id],
                    slot.open.senders ? slot.open.senders->queued() : 0});
  }
  return {std::move(rows)};
}

ClientRow guest_row(const Router& router, ClientId client, const Guest& guest) {
  return {holder_for(client, guest),
          router.port(guest.port).name(),
          guest.link ? "connected" : "away",
          guest.since,
          router.gids_of(client),
          router.connections_of(client),
          ClientRow::Traffic{guest.mads_sent, guest.mads_received, guest.inbox.size()}};
}

ClientRow program_row(const Router& router, const ProgramView& program) {
  return {.holder = holder_for(program),
          .state = program.socket >= 0 ? "connected" : "away",
          .since = program.since,
          .gids = router.gids_of(program.client),
          .connections = program.connections};
}

// Guests and programs draw their IDs from one sequence, so one cursor serves both.
Page clients(Worker& worker, const Filter& filter, ClientId after) {
  const Router& router = worker.router();
  const auto& guests = worker.guests().all();
  const auto programs = worker.host().programs(after, kRowsPerPage);
  auto guest = guests.upper_bound(after);
  auto program = programs.begin();
  std::vector<ClientRow> rows;
  for (size_t seen = 0; seen < kRowsPerPage; ++seen) {
    if (guest == guests.end() && program == programs.end()) return {std::move(rows)};
    const bool is_guest =
        program == programs.end() || (guest != guests.end() && guest->first < program->client);
    ClientRow row = is_guest ? guest_row(router, guest->first, guest->second) : program_row(router, *program);
    after = row.holder.client;
    const bool on_port = is_guest ? filter.admits_port(router.port(guest->second.port)) : filter.port.empty();
    const bool has_gid = !filter.gid || std::count(row.gids.begin(), row.gids.end(), *filter.gid) > 0;
    if (on_port && has_gid && filter.admits_state(row.state)) rows.push_back(std::move(row));
    if (is_guest) ++guest;
    if (!is_guest) ++program;
  }
  return {std::move(rows), after};
}

Page connections(Worker& worker, const Filter& filter, uint64_t first) {
  const RouteTable& routes = worker.router().routes();
  const uint64_t end = std::min<uint64_t>(routes.end_id(), first + kRoutesScannedPerPage);
  HolderLookup holders(worker);
  std::vector<ConnectionRow> rows;
  auto id = static_cast<RouteId>(first);
  for (; id < end && rows.size() < kRowsPerPage; ++id) {
    const Route* route = routes.find(id);
    if (!route) continue;
    const Lease& lease = routes.lease(route->lease);
    const PortInfo& port = worker.router().port(lease.port);
    if (!filter.admits_either(lease.gid, route->peer_gid) || !filter.admits_state(name_of(route->state)) ||
        !filter.admits_port(port))
      continue;
    ConnectionRow& row = rows.emplace_back(ConnectionRow{id, *route, lease.gid, port.name()});
    if (lease.client != kHostClient) {
      row.holder = holders.of(lease.client);
    } else if (const auto holding = worker.host().holding_of(*route)) {
      row.holder = holders.of(*holding);
      row.session = holding->session;
    }
  }
  return {std::move(rows), id < routes.end_id() ? std::optional<uint64_t>(id) : std::nullopt};
}

template <typename View>
std::optional<uint64_t> cursor_after(const std::vector<View>& views) {
  return views.size() < kRowsPerPage ? std::nullopt : std::optional(views.back().id);
}

Page listeners(Worker& worker, const Filter& filter, uint64_t after) {
  const auto views = worker.host().listeners(after, kRowsPerPage);
  HolderLookup holders(worker);
  std::vector<ListenerRow> rows;
  for (const ListenerView& view : views) {
    if (filter.admits_either(view.local.value_or(Gid{}), view.remote.value_or(Gid{})))
      rows.push_back({view, holders.of(view.holding)});
  }
  return {std::move(rows), cursor_after(views)};
}

Page sessions(Worker& worker, const Filter& filter, uint64_t after) {
  const auto views = worker.host().sessions(after, kRowsPerPage);
  HolderLookup holders(worker);
  std::vector<SessionRow> rows;
  for (const SessionView& view : views) {
    const PortInfo& port = worker.router().port(view.port);
    if (filter.admits_port(port) && filter.admits_either(view.local, view.remote) &&
        filter.admits_state(view.state))
      rows.push_back({view, port.name(), holders.of(view.holding)});
  }
  return {std::move(rows), cursor_after(views)};
}

template <typename Number>
Number leading_number(const std::string& text) {
  Number number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

Page disconnect(Worker& worker, const std::string& name) {
  const auto id = leading_number<RouteId>(name);
  const Route* route = worker.router().routes().find(id);
  if (!route || connection_name(id, *route) != name)
    return {.error = fmt::format("there is no connection {}; see madmuxctl connections", name)};
  worker.router().disconnect(id, Worker::now());
  log_info("the operator ended connection {}", name);
  return {};
}

Page kick(Worker& worker, const std::string& name) {
  const auto client = leading_number<ClientId>(name);
  const std::string description = worker.describe_client(client);
  if (std::to_string(client) != name || client < kFirstClientId || !worker.kick(client))
    return {.error = fmt::format("there is no client {}; see madmuxctl clients", name)};
  log_info("the operator kicked {}", description);
  return {};
}

}  // namespace

std::string connection_name(RouteId id, const Route& route) {
  const uint64_t tag = KeyedHash()(route.created.time_since_epoch().count(), route.tid);
  return fmt::format("{}.{:08x}", id, static_cast<uint32_t>(tag));
}

Page collect_page(Worker& worker, const ControlRequest& request, uint64_t cursor) {
  switch (request.command) {
    case Command::Status: return status(worker);
    case Command::Stats: return {worker.router().counters()};
    case Command::Ports: return ports(worker, request.filter);
    case Command::Clients: return clients(worker, request.filter, cursor);
    case Command::Connections: return connections(worker, request.filter, cursor);
    case Command::Listeners: return listeners(worker, request.filter, cursor);
    case Command::Sessions: return sessions(worker, request.filter, cursor);
    case Command::Disconnect: return disconnect(worker, request.id);
    case Command::Kick: return kick(worker, request.id);
    case Command::Trace: break;  // comes from a Tap
  }
  return {};
}

}  // namespace madmux
