// The commands that print tables.

#include <map>
#include <set>

#include "tools/ctl/output.hpp"
#include "tools/ctl/owners.hpp"

namespace madmux::ctl {
namespace {

using Cell = std::function<std::string(const Record&)>;
struct Column {
  const char* heading;
  Cell cell;
};

Cell plain(const char* key) {
  return [key](const Record& row) { return row.text(key); };
}

Cell hex(const char* key, int digits) {
  return [=](const Record& row) {
    return row.has(key) ? fmt::format("0x{:0{}x}", row.number(key), digits) : "";
  };
}

Cell address(const char* key, const char* if_none = "") {
  return [=](const Record& row) { return row.has(key) ? row.text(key) : if_none; };
}

Cell duration(const char* key) {
  return [key](const Record& row) {
    const double seconds = row.real(key);
    const auto whole = static_cast<uint64_t>(seconds);
    if (whole < 60) return fmt::format("{:.1f}s", seconds);
    if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
    if (whole < 86400) return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
    return fmt::format("{}d{:02}h", whole / 86400, whole / 3600 % 24);
  };
}

Cell ratio(const char* part, const char* whole) {
  return [=](const Record& row) { return row.text(part) + "/" + row.text(whole); };
}

std::string creator(const Record& row) {
  if (!row.has("creator_pid")) return "?";
  const bool exited = row.has("creator_running") && !row.flag("creator_running");
  return row.text("creator_pid") + (exited ? "(exited)" : "");
}

std::string owners(const Record& row) { return row.text("owner_pids") + (row.has("owners_note") ? "?" : ""); }
std::string name(const Record& row) { return row.text(row.has("name") ? "name" : "command"); }
std::string mode(const Record& row) { return row.flag("simulated") ? "simulated" : "real"; }
std::string saved(const Record& row) {
  return !row.has("state_saved") ? "" : row.flag("state_saved") ? "yes" : "NO";
}
std::string link(const Record& row) { return row.flag("simulated") ? "simulated" : row.text("link_layer"); }
std::string gid_count(const Record& row) { return std::to_string(row.children("gids").size()); }

std::vector<Column> columns_of(const std::string& command) {
  // clang-format off
  const std::map<std::string, std::vector<Column>> columns{
      {"status", {
          {"DAEMON", plain("daemon")}, {"PID", plain("pid")}, {"VERSION", plain("version")}, {"MODE", mode},
          {"UPTIME", duration("uptime_seconds")}, {"PORTS-UP", ratio("ports_active", "ports")},
          {"CLIENTS", plain("clients")}, {"GUESTS", plain("guests")}, {"CONNECTIONS", plain("connections")},
          {"QUEUED", plain("queued_mads")}, {"SAVED", saved}}},
      {"ports", {
          {"PORT", plain("port")}, {"DAEMON", plain("daemon")}, {"STATE", plain("state")}, {"LINK", link},
          {"NETDEV", plain("netdev")}, {"GIDS", gid_count}, {"GUESTS", plain("guests")},
          {"QUEUED", plain("queued_mads")}, {"SOCKET", plain("socket")}, {"PROBLEM", plain("problem")}}},
      {"clients", {
          {"ID", plain("id")}, {"KIND", plain("client_kind")}, {"NAME", name}, {"PORT", plain("port")},
          {"STATE", plain("state")}, {"AGE", duration("age_seconds")}, {"UID", plain("uid")},
          {"CREATOR", creator}, {"OWNERS", owners}, {"CONNECTIONS", plain("connections")},
          {"QUEUED", plain("queued_mads")}, {"GIDS", plain("gids")}}},
      {"connections", {
          {"ID", plain("id")}, {"PORT", plain("port")}, {"STATE", plain("state")},
          {"FOR", duration("state_seconds")}, {"RETRIES", plain("retries")}, {"ROLE", plain("role")},
          {"LOCAL-GID", plain("local_gid")}, {"REMOTE-GID", plain("remote_gid")}, {"SERVICE", plain("service")},
          {"CLIENT-ID", hex("client_comm_id", 8)}, {"WIRE-ID", hex("wire_comm_id", 8)},
          {"REMOTE-ID", hex("remote_wire_comm_id", 8)}, {"QPN", plain("local_qpn")},
          {"REMOTE-QPN", plain("remote_qpn")}, {"CREATOR", creator}, {"OWNERS", owners}, {"NAME", name}}},
      {"listeners", {
          {"ID", plain("id")}, {"SERVICE", plain("service")}, {"LOCAL-GID", address("local_gid", "*")},
          {"REMOTE-GID", address("remote_gid", "*")}, {"PENDING", ratio("pending", "backlog")},
          {"UID", plain("uid")}, {"CREATOR", creator}, {"OWNERS", owners}, {"NAME", name}}},
      {"sessions", {
          {"ID", plain("id")}, {"PORT", plain("port")}, {"STATE", plain("state")},
          {"LOCAL-GID", plain("local_gid")}, {"REMOTE-GID", plain("remote_gid")}, {"SERVICE", plain("service")},
          {"CHANNELS-UP", ratio("established", "channels")}, {"CREATOR", creator}, {"OWNERS", owners},
          {"NAME", name}}}};
  // clang-format on
  return columns.at(command);
}

Table table_for(const std::vector<Column>& columns) {
  std::vector<std::string> heading;
  heading.reserve(columns.size());
  for (const Column& column : columns) heading.emplace_back(column.heading);
  return Table(std::move(heading));
}

std::vector<std::string> cells_of(const Record& row, const std::vector<Column>& columns) {
  std::vector<std::string> cells;
  cells.reserve(columns.size());
  for (const Column& column : columns) cells.push_back(column.cell(row));
  return cells;
}

void add_counters(const Record& row, Table& kinds, Table& reasons) {
  const std::string daemon = row.text("daemon");
  for (const std::string& kind : row.child("delivered").keys()) {
    std::vector<std::string> cells{daemon, kind};
    for (const char* key :
         {"from_clients", "from_fabric", "generated", "delivered", "transmitted", "answered"})
      cells.push_back(row.child(key).text(kind.c_str()));
    kinds.add(std::move(cells));
  }
  const Record dropped = row.child("dropped"), refused = row.child("refused"),
               meanings = row.child("meanings");
  for (const std::string& reason : dropped.keys()) {
    const char* key = reason.c_str();
    if (dropped.number(key) + refused.number(key) > 0)
      reasons.add({daemon, reason, dropped.text(key), refused.text(key), meanings.text(key)});
  }
}

}  // namespace

Result<> list(const Options& options) {
  const std::vector<Column> columns = columns_of(options.command);
  const bool has_clients = options.command != "status" && options.command != "ports";
  Table table = table_for(columns);
  JsonArray array;
  Owners finder;
  std::set<std::string> notes;

  const Daemons daemons = Daemons::find(options);
  auto done = daemons.for_each(options, [&](const Daemon& daemon) {
    return daemon.each_row(make_filtered_request(options.command, options), [&](Record row) {
      if (has_clients && !finder.annotate(daemon, row, options.pid)) return;
      if (options.json) return array.add(row);
      table.add(cells_of(row, columns));
      if (row.has("owners_note")) notes.insert(row.text("owners_note"));
    });
  });
  if (daemons.answering.empty()) return done;
  options.json ? array.close() : table.flush();
  for (const std::string& note : notes) warn("? " + note);
  daemons.warn_if_port_is_unknown(options);
  return done;
}

Result<> stats(const Options& options) {
  Table kinds(
      {"DAEMON", "KIND", "FROM-CLIENTS", "FROM-FABRIC", "GENERATED", "DELIVERED", "TRANSMITTED", "ANSWERED"});
  Table reasons({"DAEMON", "REASON", "DROPPED", "REFUSED", "MEANING"});
  JsonArray array;
  const Daemons daemons = Daemons::find(options);
  auto done = daemons.for_each(options, [&](const Daemon& daemon) {
    return daemon.each_row(make_request("stats"), [&](const Record& row) {
      options.json ? array.add(row) : add_counters(row, kinds, reasons);
    });
  });
  if (daemons.answering.empty()) return done;
  if (options.json) {
    array.close();
  } else {
    kinds.flush();
    print("\n");
    reasons.flush();
  }
  return done;
}

}  // namespace madmux::ctl
