#include "src/control/render.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "proto/describe.hpp"
#include "src/base/text.hpp"

namespace madmux {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json if_known(bool known, T&& value) {
  return known ? Json(std::forward<T>(value)) : Json();
}

Json text_or_null(std::string_view text) { return if_known(!text.empty(), printable(text)); }
Json gid_or_null(const std::optional<Gid>& gid) { return gid ? Json(gid->to_string()) : Json(); }

// As text, because many readers of JSON lose the low bits of a large number.
std::string hex64(uint64_t value) { return fmt::format("{:#018x}", value); }

void add_service(Json& json, uint64_t service_id) {
  json["service"] = describe_service(service_id);
  json["service_id"] = hex64(service_id);
  json["service_port"] = if_known(port_space_of(service_id).has_value(), service_id & 0xffff);
}

// Tells a reader whether our pids mean anything in its /proc.
Json pid_namespace() {
  struct stat status {};
  return ::stat("/proc/self/ns/pid", &status) == 0 ? Json(status.st_ino) : Json();
}

Json meanings() {
  Json json;
  for (size_t index = 0; index < kReasonCount; ++index) {
    const auto reason = static_cast<Reason>(index);
    json[name_of(reason)] = explain(reason);
  }
  return json;
}

Json by_kind(const Counters::ByKind& counts) {
  Json json;
  for (size_t kind = 0; kind < kKindCount; ++kind) json[name_of(static_cast<Kind>(kind))] = counts[kind];
  return json;
}

Json by_reason(const std::array<uint64_t, kReasonCount>& counts) {
  Json json;
  for (size_t reason = 0; reason < kReasonCount; ++reason)
    json[name_of(static_cast<Reason>(reason))] = counts[reason];
  return json;
}

Json cumulative(const Histogram& histogram) {
  Json buckets;
  uint64_t count = 0;
  for (size_t i = 0; i < Histogram::kBoundsSeconds.size(); ++i) {
    count += histogram.buckets[i];
    buckets.push_back({{"le", Histogram::kBoundsSeconds[i]}, {"count", count}});
  }
  return {{"count", count + histogram.buckets.back()},
          {"sum", std::chrono::duration<double>(histogram.sum).count()},
          {"buckets", buckets}};
}

// Appends a line to `text` for each row that it is called with.
struct LineWriter {
  const std::string& daemon;
  Instant started;
  Instant now = std::chrono::steady_clock::now();
  std::string text{};

  void operator()(std::monostate /*nothing*/) {}

  template <typename Row>
  void operator()(const std::vector<Row>& rows) {
    for (const Row& row : rows) (*this)(row);
  }

  template <typename Row>
  void operator()(const Row& row) {
    Json json = Json::object();
    json.get_ref<Json::object_t&>().reserve(32);
    json["daemon"] = daemon;
    fill(json, row);
    text += json.dump();
    text += '\n';
  }

  void missed(uint64_t count) {
    if (count > 0) text += Json{{"daemon", daemon}, {"missed", count}}.dump() + '\n';
  }

  double seconds_since(Instant then) const {
    return static_cast<double>(std::chrono::duration_cast<std::chrono::milliseconds>(now - then).count()) /
           1e3;
  }
  std::string qualified(uint64_t id) const { return fmt::format("{}/{}", daemon, id); }
  Json client_name(ClientId client) const {
    return client == kHostClient ? Json("programs") : if_known(client != kNoClient, qualified(client));
  }

  void add_holder(Json& json, const Holder& holder) const {
    json["client"] = client_name(holder.client);
    json["client_kind"] = if_known(!holder.kind.empty(), holder.kind);
    json["uid"] = if_known(!holder.kind.empty(), holder.uid);
    json["creator_pid"] = if_known(holder.creator.pid > 0, holder.creator.pid);
    json["creator_start_ticks"] = if_known(holder.creator.is_known(), holder.creator.start_ticks);
    json["socket_inode"] = if_known(holder.socket_inode != 0, holder.socket_inode);
  }

  void fill(Json& json, const StatusRow& row) const {
    json["pid"] = ::getpid();
    json["pid_namespace"] = pid_namespace();
    json["version"] = MADMUX_VERSION;
    json["uptime_seconds"] = seconds_since(started);
    json["simulated"] = row.simulated;
    json["ports"] = row.ports;
    json["ports_active"] = row.ports_active;
    json["clients"] = row.clients;
    json["guests"] = row.guests;
    json["connections"] = row.connections;
    json["queued_mads"] = row.queued_mads;
    json["clients_limit"] = row.limits.clients;
    json["connections_limit"] = row.limits.connections;
    json["state_saved"] = row.state.saving;
    json["state_problem"] = if_known(!row.state.problem.empty(), printable(row.state.problem));
    json["state_failures"] = row.state.failures;
    json["state_bytes"] = row.state.file_bytes;
    json["short_of_memory"] = row.limits.short_of_memory;
  }

  static void fill(Json& json, const Counters& counters) {
    json["from_clients"] = by_kind(counters.from_clients);
    json["from_fabric"] = by_kind(counters.from_fabric);
    json["generated"] = by_kind(counters.generated);
    json["delivered"] = by_kind(counters.delivered);
    json["transmitted"] = by_kind(counters.transmitted);
    json["answered"] = by_kind(counters.answered);
    json["dropped"] = by_reason(counters.dropped);
    json["refused"] = by_reason(counters.refused);
    json["handshake_seconds"] = cumulative(counters.handshake);
    json["meanings"] = meanings();
  }

  static void fill(Json& json, const PortRow& row) {
    const PortInfo& info = row.info;
    json["port"] = printable(info.name());
    json["device"] = printable(info.device);
    json["number"] = info.number;
    json["state"] = row.state;
    json["problem"] = text_or_null(row.problem);
    json["simulated"] = info.simulated;
    json["link_layer"] =
        if_known(info.open, info.link_layer == LinkLayer::Ethernet ? "ethernet" : "infiniband");
    json["node_guid"] = if_known(info.node_guid != 0, hex64(info.node_guid));
    json["lid"] = if_known(info.lid != 0, info.lid);
    json["netdev"] = text_or_null(info.gids.empty() ? "" : info.gids.front().netdev);
    json["socket"] = printable(row.socket);
    json["guests"] = row.guests;
    json["queued_mads"] = row.queued_mads;
    const bool roce = info.open && info.link_layer == LinkLayer::Ethernet;
    json["default_tos"] = if_known(roce, info.default_tos);
    json["default_roce_version"] = if_known(roce, static_cast<int>(info.default_roce));
    json["gid_table_full"] = info.gid_table_is_full();
    Json& gids = json["gids"] = Json::array();
    for (const GidEntry& entry : info.gids) {
      gids.push_back({{"index", entry.index},
                      {"gid", entry.gid.to_string()},
                      {"roce_version", if_known(roce, static_cast<int>(entry.roce))},
                      {"netdev", text_or_null(entry.netdev)},
                      {"foreign", entry.foreign},
                      {"service_levels", if_known(roce, entry.service_levels)}});
    }
  }

  void fill(Json& json, const ClientRow& row) const {
    json["id"] = qualified(row.holder.client);
    json["port"] = text_or_null(row.port);
    json["state"] = row.state;
    json["age_seconds"] = seconds_since(row.since);
    Json& gids = json["gids"] = Json::array();
    for (const Gid& gid : row.gids) gids.push_back(gid.to_string());
    json["connections"] = row.connections;
    json["mads_sent"] = row.traffic ? Json(row.traffic->sent) : Json();
    json["mads_received"] = row.traffic ? Json(row.traffic->received) : Json();
    json["queued_mads"] = row.traffic ? Json(row.traffic->queued) : Json();
    add_holder(json, row.holder);
  }

  void fill(Json& json, const ConnectionRow& row) const {
    const Route& route = row.route;
    json["id"] = daemon + "/" + connection_name(row.id, route);
    json["port"] = printable(row.port);
    json["state"] = name_of(route.state);
    json["state_seconds"] = seconds_since(route.state_since);
    json["retries"] = route.retries;
    json["role"] = route.passive ? "passive" : "active";
    json["local_gid"] = row.gid.to_string();
    json["remote_gid"] = route.peer_gid.to_string();
    json["remote_lid"] = if_known(route.path.lid != 0, route.path.lid);
    json["remote_is_client"] = static_cast<bool>(route.local);
    json["client_comm_id"] = if_known(route.has_client_id, route.client_id);
    json["wire_comm_id"] = if_known(route.has_client_id, route.wire_id);
    json["remote_client_comm_id"] = if_known(route.has_peer_id, route.peer_alias);
    json["remote_wire_comm_id"] = if_known(route.has_peer_id, route.peer_id);
    json["local_qpn"] = if_known(route.client_qpn != 0, route.client_qpn);
    json["remote_qpn"] = if_known(route.peer_qpn != 0, route.peer_qpn);
    add_service(json, route.service_id);
    json["session"] = row.session != 0 ? Json(qualified(row.session)) : Json();
    json["orphan"] = static_cast<bool>(route.orphan);
    add_holder(json, row.holder);
  }

  void fill(Json& json, const ListenerRow& row) const {
    json["id"] = qualified(row.id);
    add_service(json, row.service_id);
    json["local_gid"] = gid_or_null(row.local);
    json["remote_gid"] = gid_or_null(row.remote);
    json["backlog"] = row.backlog;
    json["pending"] = row.pending;
    add_holder(json, row.holder);
  }

  void fill(Json& json, const SessionRow& row) const {
    json["id"] = qualified(row.id);
    json["port"] = printable(row.port);
    json["state"] = row.state;
    json["local_gid"] = row.local.to_string();
    json["remote_gid"] = row.remote.to_string();
    add_service(json, row.service_id);
    json["channels"] = row.channels;
    json["established"] = row.established;
    add_holder(json, row.holder);
  }

  void fill(Json& json, const TraceRow& row) const {
    constexpr std::array kOrigins{"client", "fabric", "daemon"};
    constexpr std::array kFates{"delivered", "transmitted", "answered", "dropped"};
    const Observation& seen = row.observation;
    const Mad& mad = row.envelope.mad;
    const bool has_mad = mad != Mad{};
    const auto kind = kind_of(mad);
    json["time_us"] =
        std::chrono::duration_cast<std::chrono::microseconds>(row.time.time_since_epoch()).count();
    json["port"] = printable(row.port);
    json["origin"] = kOrigins.at(static_cast<size_t>(seen.origin));
    json["sender"] = client_name(seen.sender);
    json["source_gid"] = row.envelope.source.to_string();
    json["destination_gid"] = row.envelope.destination.to_string();
    json["kind"] = kind ? Json(name_of(*kind)) : Json();
    json["text"] = has_mad ? describe(mad) : "a frame without a MAD";
    json["fate"] = kFates.at(static_cast<size_t>(seen.fate));
    json["receiver"] = client_name(seen.receiver);
    json["reason"] = seen.reason ? Json(name_of(*seen.reason)) : Json();
    json["why"] = text_or_null(why(seen, kind));
    json["mad"] = if_known(has_mad, to_hex(mad.bytes));
  }

  static std::string_view why(const Observation& seen, std::optional<Kind> kind) {
    if (seen.reason) return explain(*seen.reason);
    if (seen.fate != Fate::Answered || !kind) return {};
    return is_request(*kind) ? "no guest owns this GID, and no program listens for this service"
                             : "no client has this connection any more";
  }
};

}  // namespace

Renderer::Renderer(const std::string& daemon, Instant started)
    : daemon_(printable(daemon)), started_(started) {}

std::string Renderer::page(const Page& page) const {
  if (!page.error.empty()) return error(page.error);
  LineWriter writer{daemon_, started_};
  std::visit(writer, page.rows);
  if (!page.next) writer.text += kEnd;
  return std::move(writer.text);
}

std::string Renderer::trace(const std::vector<TraceRow>& rows, uint64_t missed_after) const {
  LineWriter writer{daemon_, started_};
  for (const TraceRow& row : rows) {
    writer.missed(row.missed_before);
    writer(row);
  }
  writer.missed(missed_after);
  return std::move(writer.text);
}

std::string Renderer::error(std::string_view message) {
  return Json{{"error", printable(message)}}.dump() + '\n';
}

}  // namespace madmux
