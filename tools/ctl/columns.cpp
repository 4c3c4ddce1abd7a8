#include "tools/ctl/columns.hpp"

#include <fmt/compile.h>

#include <algorithm>
#include <map>

#include "tools/ctl/clients.hpp"

namespace madmux::ctl {
namespace {

Cell plain(std::string_view key) {
  return {[key](const Record& row) { return row.text(key); }};
}

Cell comm_id(std::string_view key) {
  return {[=](const Record& row) {
            return row.has(key) ? fmt::format(FMT_COMPILE("0x{:08x}"), row.number(key)) : "";
          },
          key};
}

Cell address(std::string_view key, const char* if_none = "") {
  return {[=](const Record& row) {
    std::string gid = row.text(key);
    return gid.empty() ? if_none : address_text(std::move(gid));
  }};
}

Cell duration(std::string_view key) {
  return {[key](const Record& row) { return row.has(key) ? duration_text(row.real(key)) : ""; }, key};
}

Cell ratio(std::string_view part, std::string_view whole) {
  return {[=](const Record& row) { return row.has(whole) ? row.text(part) + "/" + row.text(whole) : ""; }};
}

std::string creator(const Record& row) {
  if (row.has("module")) return "[" + row.text("module") + "]";
  std::string pid = row.text("creator_pid");
  if (pid.empty()) return "?";
  if (!row.flag("creator_running") && row.has("creator_running")) pid += "(exited)";
  return pid;
}

// "7,8?" may be incomplete, and in "7,(8)?" it is not known whether 8 is an owner.
std::string owners(const Record& row) {
  if (row.has("module")) return creator(row);
  std::string text = row.text("owner_pids");
  if (!row.has("owners_note")) return text;
  if (row.has("possible_owner_pids"))
    text += (text.empty() ? "(" : ",(") + row.text("possible_owner_pids") + ")";
  return text + "?";
}

std::string service_of(const Record& row) {
  std::string service = row.text("service");
  if (!service.empty() || !row.has("remote_ip_port")) return service;
  return row.text("local_ip_port") + "|" + row.text("remote_ip_port");  // either may be the server's
}

std::string listening_address(const Record& row) {
  if (row.has("local_gid")) return address_text(row.text("local_gid"));
  return !row.has("family") ? "*" : row.text("family") == "ipv4" ? "0.0.0.0" : "::";
}

std::string mode(const Record& row) { return row.flag("simulated") ? "simulated" : "real"; }
std::string saved(const Record& row) {
  return !row.has("state_saved") ? "" : row.flag("state_saved") ? "yes" : "NO";
}
std::string link(const Record& row) {
  return row.flag("simulated") ? "simulated" : row.flag("iwarp") ? "iwarp" : row.text("link_layer");
}
std::string gid_count(const Record& row) { return std::to_string(row.children("gids").size()); }
std::string refused_thing(const Record& row) {
  if (row.has("service")) return row.text("service");
  return row.text("fate") == "refused" ? "GID" : row.text("kind");
}
std::string process(const Record& row) {
  return row.has("pid") ? row.text("command") + "(" + row.text("pid") + ")" : "";
}
std::string refusal_reason(const Record& row) {
  return row.has("reason") ? row.text("reason") : "nobody_listens";
}

Column column(std::string_view name, Cell cell) { return {{name}, std::move(cell)}; }
Column wrapped(std::string_view name, Cell cell) { return {{name, true}, std::move(cell)}; }
Column ranked(Rank rank, Column column) {
  column.heading.rank = rank;
  return column;
}

}  // namespace

Columns columns_of(std::string_view command) {
  const auto keyed = [](std::string_view name, std::string_view key) { return column(name, plain(key)); };
  const Column id = ranked(Rank::Essential, keyed("ID", "id")), state = keyed("STATE", "state"),
               port = keyed("PORT", "port"), name = wrapped("NAME", {name_of_client}),
               client = keyed("CLIENT", "client"),
               service = ranked(Rank::Important, column("SERVICE", {service_of})),
               made_by = column("CREATOR", {creator}),
               held_by = ranked(Rank::Essential, wrapped("OWNERS", {owners})), uid = keyed("UID", "uid"),
               local = column("LOCAL-GID", address("local_gid", "*")),
               remote = column("REMOTE-GID", address("remote_gid", "*")), daemon = keyed("DAEMON", "daemon"),
               guests = keyed("GUESTS", "guests"), connections = keyed("CONNECTIONS", "connections"),
               queued = keyed("QUEUED", "queued_mads"), age = column("AGE", duration("age_seconds")),
               kind = keyed("KIND", "client_kind"), gids = wrapped("GIDS", {addresses_of_client}),
               backend = keyed("BACKEND", "backend"), peer = ranked(Rank::Important, remote),
               progress = ranked(Rank::Important, state), called = ranked(Rank::Important, name);
  // clang-format off
  const std::map<std::string_view, Columns> columns{
      {"status", {
          daemon, keyed("PID", "pid"), column("UPTIME", duration("uptime_seconds")),
          column("PORTS-UP", ratio("ports_active", "ports")), keyed("CLIENTS", "clients"), guests, connections,
          column("SAVED", {saved}), column("MODE", {mode}), queued, keyed("VERSION", "version")}},
      {"ports", {
          port, state, keyed("NETDEV", "netdev"), guests, wrapped("PROBLEM", plain("problem")),
          keyed("SOCKET", "socket"), daemon, column("LINK", {link}), column("GIDS", {gid_count}), queued, backend}},
      {"clients", {
          id, kind, name, state, gids, connections, held_by, port, age, queued, uid, made_by}},
      {"connections", {
          id, progress, local, peer, service, called, column("FOR", duration("state_seconds")),
          keyed("ROLE", "role"), port, client, made_by, held_by, keyed("RETRIES", "retries"),
          column("CLIENT-ID", comm_id("client_comm_id")), column("WIRE-ID", comm_id("wire_comm_id")),
          column("REMOTE-ID", comm_id("remote_wire_comm_id")), keyed("QPN", "local_qpn"),
          keyed("REMOTE-QPN", "remote_qpn"), backend}},
      {"listeners", {
          id, service, column("LOCAL-GID", {listening_address}), name, column("PENDING", ratio("pending", "backlog")),
          client, held_by, remote, uid, made_by, backend, progress}},
      {"sessions", {
          id, progress, peer, service, column("CHANNELS-UP", ratio("established", "channels")), name, local, client,
          port, made_by, held_by, backend}},
      {"refusals", {
          age, keyed("COUNT", "count"), column("WHAT", {refused_thing}),
          ranked(Rank::Essential, column("REASON", {refusal_reason})), column("SOURCE", address("source_gid")),
          column("DESTINATION", address("destination_gid")), column("PROCESS", {process}), client, port,
          wrapped("MEANING", plain("why"))}},
      {"top", {
          id, name, keyed("SENT/S", "sent_per_second"), keyed("RECEIVED/S", "received_per_second"), connections,
          queued, state, kind, gids, ranked(Rank::Ordinary, held_by), port, age}}};
  // clang-format on
  const auto found = columns.find(command);
  return found == columns.end() ? Columns{} : found->second;
}

std::string names_of(const Columns& columns) {
  std::string names;
  for (const Column& one : columns) names.append(names.empty() ? "" : " ").append(one.heading.name);
  return names;
}

Result<Column> find_column(const Columns& columns, std::string_view name) {
  std::string wanted;
  for (const unsigned char letter : name) {
    if (letter != ' ') wanted += letter == '_' ? '-' : static_cast<char>(std::toupper(letter));
  }
  for (const Column& one : columns) {
    if (one.heading.name == wanted) return one;
  }
  return misuse("there is no column '{}'; choose from: {}", name, names_of(columns));
}

void keep_column(Columns& columns, std::string_view name) {
  for (Column& one : columns) {
    if (one.heading.name == name) one.heading.rank = Rank::Kept;
  }
}

Result<Columns> choose_columns(const Columns& columns, std::string_view list) {
  if (list.empty()) return columns;
  const bool adds = list.starts_with('+');
  Columns chosen = adds ? columns : Columns{};
  for (size_t start = adds ? 1 : 0, end = 0; start <= list.size(); start = end + 1) {
    end = std::min(list.find(',', start), list.size());
    const auto found = find_column(columns, list.substr(start, end - start));
    if (!found) return tl::unexpected(found.error());
    if (!adds) chosen.push_back(*found);
    keep_column(chosen, found->heading.name);
  }
  return chosen;
}

std::vector<Heading> headings_of(const Columns& columns) {
  std::vector<Heading> headings(columns.size());
  std::ranges::transform(columns, headings.begin(), &Column::heading);
  return headings;
}

}  // namespace madmux::ctl
