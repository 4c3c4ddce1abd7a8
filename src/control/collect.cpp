#include "src/control/collect.hpp"

#include <sys/stat.h>

#include "src/server/worker.hpp"

namespace madmux {
namespace {

constexpr size_t kRowsPerPage = 128;
constexpr size_t kConnectionsPerPage = 256;  // as text, they still fit into a socket's buffer
constexpr size_t kRoutesScannedPerPage = 4096;
constexpr uint64_t kInKernel = uint64_t{1} << 63;  // marks the cursor once it has passed the routes

ino_t inode_of(int socket) {
  struct stat status {};
  return socket >= 0 && ::fstat(socket, &status) == 0 ? status.st_ino : 0;
}

// The context of a raw endpoint, or else the client itself.
ClientId context_of(const Core& core, ClientId client) {
  const auto raw = core.raw_endpoints().by_client().find(client);
  return raw == core.raw_endpoints().by_client().end() ? client : core.programs().ids.at(raw->second).owner;
}

Holder holder_of(const WorkerTables& worker, ClientId client) {
  if (const Guest* guest = worker.guests.find(client)) {
    return {client, "guest", guest->credentials().process, guest->credentials().uid,
            guest->link ? inode_of(guest->link->socket()) : 0};
  }
  const ClientId id = context_of(worker.core, client);
  const cm::Context* context = worker.core.programs().contexts.find(id);
  if (!context) return {client};
  return {id == client ? context->client() : client, id == client ? "program" : "raw",
          context->credentials.process, context->credentials.uid, inode_of(worker.programs.socket_of(id))};
}

// A page has few holders, and each costs a system call.
class HolderLookup {
 public:
  explicit HolderLookup(const WorkerTables& worker) : worker_(worker) {}

  Holder of(ClientId client) {
    const auto [found, is_new] = known_.try_emplace(client);
    if (is_new) found->second = holder_of(worker_, client);
    return found->second;
  }
  Holder of(const cm::Endpoint& end) {
    Holder holder = of(end.owner);
    holder.creator = end.creator;
    return holder;
  }

 private:
  const WorkerTables& worker_;
  std::map<ClientId, Holder> known_;
};

// Ports that a reload has retired stay in the worker's table, with neither a socket nor a problem.
bool is_wanted(const PortSet::Slot& slot) { return slot.acceptor || !slot.problem.empty(); }
bool is_served(const PortSet::Slot& slot) { return is_wanted(slot) || slot.kernels; }

std::string_view port_state(const PortSet::Slot& slot, const PortInfo& info) {
  return is_wanted(slot) && !info.open ? "closed" : info.active ? "active" : "down";
}

Page status(const WorkerTables& worker) {
  StatusRow row{.simulated = worker.settings.simulate,
                .clients = worker.gatekeeper.clients(),
                .guests = worker.guests.all().size(),
                .connections = worker.core.connections(),
                .queued_mads = worker.guests.queued_mads() + worker.ports.queued_mads(),
                .limits = worker.core.router().limits(),
                .state = worker.state.status(),
                .kernel_cm = worker.settings.kernel_cm,
                .kernel_problem = worker.kernel_problem};
  for (const auto& [id, slot] : worker.ports.all()) {
    if (!is_served(slot)) continue;
    ++row.ports;
    if (port_state(slot, worker.core.router().port(id)) == "active") ++row.ports_active;
  }
  return {row};
}

bool has_gid_in(const WorkerTables& worker, PortId port, const GidPrefix& prefix) {
  const Router& router = worker.core.router();
  const auto within = [&](const Gid& gid) { return prefix.contains(gid); };
  if (std::ranges::any_of(router.port(port).gids, within, &GidEntry::gid)) return true;
  if (prefix.length_bits == 128) return router.owner_of(port, prefix.base) != kNoClient;
  return std::ranges::any_of(worker.guests.all(), [&](const auto& guest) {
    return guest.second.record.port == port && std::ranges::any_of(router.gids_of(guest.first), within);
  });
}

Page ports(const WorkerTables& worker, const Filter& filter) {
  std::map<PortId, size_t> guests;
  for (const auto& [client, guest] : worker.guests.all()) ++guests[guest.record.port];
  std::vector<PortRow> rows;
  for (const auto& [id, slot] : worker.ports.all()) {
    const PortInfo& info = worker.core.router().port(id);
    const std::string_view state = port_state(slot, info);
    if (!is_served(slot) || !filter.admits_port(info) || !filter.admits_state(state)) continue;
    if (filter.gid && !has_gid_in(worker, id, *filter.gid)) continue;
    rows.push_back({info, state, is_wanted(slot) ? worker.settings.guest_socket_path(slot.name) : "",
                    slot.problem, guests[id], slot.open.senders ? slot.open.senders->queued() : 0});
  }
  return {std::move(rows)};
}

ClientRow client_row(const WorkerTables& worker, ClientId client) {
  const Router& router = worker.core.router();
  ClientRow row{.holder = holder_of(worker, client),
                .gids = router.gids_of(client),
                .connections = router.connections_of(client)};
  row.state = row.holder.socket_inode != 0 ? "connected" : "away";
  if (const Guest* guest = worker.guests.find(client)) {
    row.port = router.port(guest->record.port).name();
    row.since = guest->record.since;
    row.traffic = {guest->mads_sent, guest->mads_received, guest->inbox.size()};
  } else {
    const cm::Programs& programs = worker.core.programs();
    row.since = programs.contexts.at(context_of(worker.core, client)).since;
    if (row.holder.kind == "program") {
      // The context holds its account open, and so does each of its dependents and routes.
      const std::set<ClientId>& dependents = programs.contexts.dependents_of(client);
      row.connections = programs.contexts.at(client).account().holds() - 1 - dependents.size();
      row.ids = programs.ids.owned_by(client).size();
      for (const ClientId channel : dependents) *row.ids += programs.ids.owned_by(channel).size();
    }
  }
  return row;
}

// Guests, contexts and raw endpoints draw their IDs from one sequence, so one cursor serves all.
Page clients(const WorkerTables& worker, const Filter& filter, ClientId after) {
  const Core& core = worker.core;
  const auto next_in = [&](const auto& clients) {
    const auto next = clients.upper_bound(after);
    return next == clients.end() ? UINT64_MAX : next->first;
  };
  std::vector<ClientRow> rows;
  for (size_t seen = 0; seen < kRowsPerPage; ++seen) {
    after = std::min({next_in(core.guests()), next_in(core.programs().contexts.all()),
                      next_in(core.raw_endpoints().by_client())});
    if (after == UINT64_MAX) return {std::move(rows)};
    if (const cm::Context* context = core.programs().contexts.find(after); context && context->is_dependent())
      continue;
    ClientRow row = client_row(worker, after);
    const Guest* guest = worker.guests.find(after);
    const bool on_port =
        guest ? filter.admits_port(core.router().port(guest->record.port)) : filter.port.empty();
    const bool has_gid =
        !filter.gid || std::ranges::any_of(row.gids, std::bind_front(&Filter::admits_gid, &filter));
    if (!row.holder.kind.empty() && on_port && has_gid && filter.admits_state(row.state) &&
        filter.admits_client(after))
      rows.push_back(std::move(row));
  }
  return {std::move(rows), after};
}

ConnectionRow connection_row(const WorkerTables& worker, HolderLookup& holders, RouteId id) {
  const RouteTable& routes = worker.core.router().routes();
  const Route& route = routes[id];
  const Lease& lease = routes.lease(route.lease);
  ConnectionRow row{id, route, lease.gid, worker.core.router().port(lease.port).name()};
  if (!lease.of_host()) {
    row.holder = holders.of(lease.client);
  } else if (const cm::Endpoint* owned = worker.core.endpoint_on(route)) {
    row.holder = holders.of(*owned);
    row.session = owned->is_channel() ? owned->parent : 0;
  }
  return row;
}

RouteState route_state_of(const kernel::Connection& connection) {
  const bool is_sidr = connection.end->is_sidr();
  switch (connection.state) {
    case cm::State::Connecting: return is_sidr ? RouteState::SidrSent : RouteState::ReqSent;
    case cm::State::Requested: return is_sidr ? RouteState::SidrReceived : RouteState::ReqReceived;
    case cm::State::Responded: return RouteState::RepReceived;
    case cm::State::Accepted: return RouteState::RepSent;
    case cm::State::Established: return RouteState::Established;
    default: return RouteState::Closing;
  }
}

// As the route that it would have. The kernel tells no comm IDs.
ConnectionRow connection_row(const WorkerTables& worker, HolderLookup& holders,
                             const kernel::Connection& connection) {
  const cm::Endpoint& end = *connection.end;
  const Route route{.peer_gid = end.destination_gid(),
                    .service_id = end.service_id,
                    .created = connection.since,
                    .state_since = connection.state_since,
                    .client_qpn = connection.own.qp_num,
                    .peer_qpn = connection.peer.qp_num,
                    .state = route_state_of(connection),
                    .passive = end.passive};
  return {end.id,
          route,
          end.source_gid(),
          worker.core.router().port(end.port).name(),
          holders.of(end),
          end.is_channel() ? end.parent : 0,
          true};
}

Page kernel_connections(const WorkerTables& worker, const Filter& filter, cm::Id after) {
  const auto& all = worker.core.kernel().handshake().all();
  HolderLookup holders(worker);
  std::vector<ConnectionRow> rows;
  auto next = all.upper_bound(after);
  for (size_t seen = 0; seen < kConnectionsPerPage && next != all.end(); ++seen, ++next) {
    after = next->first;
    const cm::Endpoint& end = *next->second.end;
    if (is_live(next->second.state) && filter.admits_either(end.source_gid(), end.destination_gid()) &&
        filter.admits_state(name_of(route_state_of(next->second))) && filter.admits_service(end.service_id) &&
        filter.admits_client(end.charge.account().client) &&
        filter.admits_port(worker.core.router().port(end.port)))
      rows.push_back(connection_row(worker, holders, next->second));
  }
  return {std::move(rows), next == all.end() ? std::nullopt : std::optional(kInKernel | after)};
}

Page connections(const WorkerTables& worker, const Filter& filter, uint64_t first) {
  if (first & kInKernel) return kernel_connections(worker, filter, first & ~kInKernel);
  const RouteTable& routes = worker.core.router().routes();
  const uint64_t end = std::min<uint64_t>(routes.end_id(), first + kRoutesScannedPerPage);
  HolderLookup holders(worker);
  std::vector<ConnectionRow> rows;
  rows.reserve(kConnectionsPerPage);
  auto id = static_cast<RouteId>(first);
  for (; id < end && rows.size() < kConnectionsPerPage; ++id) {
    const Route* route = routes.find(id);
    if (!route) continue;
    const Lease& lease = routes.lease(route->lease);
    if (filter.admits_either(lease.gid, route->peer_gid) && filter.admits_state(name_of(route->state)) &&
        filter.admits_service(route->service_id) && filter.admits_client(routes.account_of(id).client) &&
        filter.admits_port(worker.core.router().port(lease.port)))
      rows.push_back(connection_row(worker, holders, id));
  }
  if (id < routes.end_id()) return {std::move(rows), id};
  return {std::move(rows),
          worker.core.kernel().handshake().live() > 0 ? std::optional(kInKernel) : std::nullopt};
}

// `make_row` gives nothing for an entry that the filter leaves out.
template <typename Row, typename Entries, typename MakeRow>
Page page_of_ids(const WorkerTables& worker, const Filter& filter, const Entries& entries, cm::Id after,
                 MakeRow make_row) {
  HolderLookup holders(worker);
  std::vector<Row> rows;
  auto next = entries.upper_bound(after);
  for (size_t seen = 0; seen < kRowsPerPage && next != entries.end(); ++seen, ++next) {
    const cm::Endpoint& end = worker.core.programs().ids.at(after = next->first);
    if (!filter.admits_service(end.service_id) || !filter.admits_client(end.charge.account().client))
      continue;
    if (const std::optional<Row> row = make_row(end, next->second))
      rows.emplace_back(*row).holder = holders.of(end);
  }
  return {std::move(rows), next == entries.end() ? std::nullopt : std::optional(after)};
}

std::string_view family_of(const cm::Endpoint& listener) {
  if (listener.local.gid.is_ipv4()) return "ipv4";
  return listener.local.is_wildcard() && !listener.options.af_only ? "" : "ipv6";
}

std::string_view backend_of(const WorkerTables& worker, const cm::Endpoint& listener) {
  const bool by_kernel = worker.core.kernel().claims().serves(listener.id);
  const auto is_held = [&](const auto& slot) { return worker.core.router().port(slot.first).open; };
  const bool has_both =
      by_kernel && listener.local.is_wildcard() && std::ranges::any_of(worker.ports.all(), is_held);
  return has_both ? "both" : backend_name(by_kernel);
}

Page listeners(const WorkerTables& worker, const Filter& filter, cm::Id after) {
  const cm::Programs& programs = worker.core.programs();
  const auto unless_any = [](const cm::Address& address) {
    return address.is_wildcard() ? std::nullopt : std::optional(address.gid);
  };
  const auto make_row = [&](const cm::Endpoint& end, const cm::Listener& listener) {
    const ListenerRow row{end.id,
                          end.service_id,
                          unless_any(end.local),
                          unless_any(end.remote),
                          listener.backlog,
                          programs.ids.children_of(end).size(),
                          family_of(end),
                          backend_of(worker, end)};
    const bool wanted = !filter.gid || (row.local && filter.admits_gid(*row.local)) ||
                        (row.remote && filter.admits_gid(*row.remote));
    return wanted ? std::optional(row) : std::nullopt;
  };
  return page_of_ids<ListenerRow>(worker, filter, programs.listeners.all(), after, make_row);
}

std::string_view session_state(cm::State state) {
  if (state < cm::State::Established) return "connecting";
  return state == cm::State::Established     ? "established"
         : state == cm::State::Disconnecting ? "closing"
                                             : "closed";
}

Page sessions(const WorkerTables& worker, const Filter& filter, cm::Id after) {
  const cm::Programs& programs = worker.core.programs();
  const auto make_row = [&](const cm::Endpoint& end, const cm::Sessions::Session& session) {
    const PortInfo& port = worker.core.router().port(end.port);
    SessionRow row{end.id,
                   end.service_id,
                   end.source_gid(),
                   end.destination_gid(),
                   port.name(),
                   session_state(end.state),
                   programs.ids.children_of(end).size()};
    row.by_kernel = port.by_kernel;
    for (const cm::Id id : session.live) row.established += programs.state_of(id) == cm::State::Established;
    const bool wanted = filter.admits_port(port) && filter.admits_either(row.local, row.remote) &&
                        filter.admits_state(row.state);
    return wanted ? std::optional(row) : std::nullopt;
  };
  return page_of_ids<SessionRow>(worker, filter, programs.sessions.all(), after, make_row);
}

Page refusals(const WorkerTables& worker, const Filter& filter) {
  std::vector<RefusalRow> rows;
  for (const RecentRefusal& refusal : worker.refusals.all()) {
    const PortInfo& port = worker.core.router().port(refusal.key.port);
    if (filter.admits_port(port) && filter.admits_either(refusal.key.source, refusal.key.destination) &&
        filter.admits_client(refusal.client) &&
        (!filter.service || (refusal.key.service_id && filter.admits_service(*refusal.key.service_id))))
      rows.push_back({refusal, port.name(), port.by_kernel});
  }
  return {std::move(rows)};
}

Page limits_reached(const WorkerTables& worker) {
  std::vector<LimitReached> rows = worker.gatekeeper.limits_reached();
  std::ranges::sort(rows, std::greater{}, &LimitReached::used);
  rows.resize(std::min(rows.size(), kRowsPerPage));
  return {std::move(rows)};
}

Page disconnect(const WorkerTables& worker, const std::string& name) {
  HolderLookup holders(worker);
  std::vector<ConnectionRow> rows;
  if (const auto id = leading_number<RouteId>(name); worker.core.router().routes().find(id))
    rows.push_back(connection_row(worker, holders, id));
  const auto& in_kernel = worker.core.kernel().handshake().all();
  const auto found = in_kernel.find(leading_number<cm::Id>(name));
  if (found != in_kernel.end() && is_live(found->second.state))
    rows.push_back(connection_row(worker, holders, found->second));
  std::erase_if(rows, [&](const ConnectionRow& row) { return connection_name(row.id, row.route) != name; });
  if (rows.empty())
    return {.error = fmt::format("there is no connection {}; see madmuxctl connections", name)};
  const ConnectionRow& row = rows.front();
  row.by_kernel ? worker.core.end_connection(*found->second.end, monotonic_now())
                : void(worker.core.router().disconnect(static_cast<RouteId>(row.id), monotonic_now()));
  log_info("the operator ended connection {}, between {} and {}", name, row.gid.to_string(),
           row.route.peer_gid.to_string());
  return {std::vector{row}};
}

Page kick(const WorkerTables& worker, const std::string& name) {
  const auto client = leading_number<ClientId>(name);
  const std::string description = worker.guests.describe(client);
  if (std::to_string(client) != name ||
      (!worker.guests.remove(client) && !worker.programs.kick(context_of(worker.core, client))))
    return {.error = fmt::format("there is no client {}; see madmuxctl clients", name)};
  log_info("the operator kicked {}", description);
  return {};
}

}  // namespace

std::string connection_name(uint64_t id, const Route& route) {
  const uint64_t tag = KeyedHash()(route.created.time_since_epoch().count(), route.tid);
  return fmt::format("{}.{:08x}", id, static_cast<uint32_t>(tag));
}

Page collect_page(const WorkerTables& worker, const ControlRequest& request, uint64_t cursor) {
  switch (request.command) {
    case ControlCommand::Status: return status(worker);
    case ControlCommand::Stats: return {worker.core.router().counters()};
    case ControlCommand::Ports: return ports(worker, request.filter);
    case ControlCommand::Clients: return clients(worker, request.filter, cursor);
    case ControlCommand::Connections: return connections(worker, request.filter, cursor);
    case ControlCommand::Listeners: return listeners(worker, request.filter, cursor);
    case ControlCommand::Sessions: return sessions(worker, request.filter, cursor);
    case ControlCommand::Disconnect: return disconnect(worker, request.id);
    case ControlCommand::Kick: return kick(worker, request.id);
    case ControlCommand::Refusals: return refusals(worker, request.filter);
    case ControlCommand::Limits: return limits_reached(worker);
    case ControlCommand::Trace:   // comes from a Tap
    case ControlCommand::Config:  // and these from the main thread
    case ControlCommand::Reload: break;
  }
  return {};
}

}  // namespace madmux
