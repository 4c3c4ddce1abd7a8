#include "src/control/render.hpp"

#include <fmt/compile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "proto/describe.hpp"
#include "src/base/text.hpp"
#include "src/control/names.hpp"

namespace madmux {
namespace {

using Json = nlohmann::ordered_json;

// Text comes from clients and from the system, and may hold any bytes.
template <typename Value>
void store(Json& place, const Value& value) {
  if constexpr (std::is_convertible_v<Value, std::string_view>) {
    if (!place.is_string()) place = "";
    place.get_ref<std::string&>() = printable(value);
  } else {
    place = value;
  }
}

template <typename Value>
void store(Json& place, const std::optional<Value>& value) {
  value ? store(place, *value) : void(place = nullptr);
}

void store(Json& place, const std::vector<std::string>& texts) {
  place = Json::array();
  for (const std::string& text : texts) store(place.emplace_back(), text);
}

// A JSON object in the making. Each key is added once, and is null if its value is not known.
class Object {
 public:
  void add_json(std::string_view key, Json value) { place_of(key) = std::move(value); }
  template <typename Value>
  void add(std::string_view key, const Value& value) {
    store(place_of(key), value);
  }
  template <typename Value>
  void add_if(bool known, std::string_view key, const Value& value) {
    known ? add(key, value) : add_json(key, nullptr);
  }
  void add_unless_empty(std::string_view key, std::string_view text) { add_if(!text.empty(), key, text); }

  // The same keys will be added again, in the same order. That saves making the values anew.
  void rewind() { next_ = 0; }
  const std::vector<std::string>& keys() const { return keys_; }
  const Json& values() const { return values_; }

  Json take() {
    Json::object_t members;
    members.reserve(keys_.size());  // growing would copy them
    for (size_t index = 0; index < keys_.size(); ++index)
      members.emplace_back(std::move(keys_[index]), std::move(values_[index]));
    return members;
  }

 private:
  Json& place_of(std::string_view key) {
    if (next_ == keys_.size()) keys_.emplace_back(key);
    return values_[next_++];
  }

  std::vector<std::string> keys_;
  Json values_ = Json::array();
  size_t next_ = 0;
};

std::string line_of(const Json& json) { return json.dump(-1, ' ', true) + '\n'; }

constexpr std::array kFates{"delivered", "transmitted", "answered", "dropped", "refused"};
constexpr std::string_view kNobodyListens = "no guest owns this GID, and no program listens for this service";

void add_gid(Object& json, std::string_view key, const std::optional<Gid>& gid) {
  json.add_unless_empty(key, gid ? gid->to_string() : "");
}

// As text, because many readers of JSON lose the low bits of a large number.
std::string hex64(uint64_t value) { return fmt::format(FMT_COMPILE("{:#018x}"), value); }

void add_service(Object& json, uint64_t service_id) {
  json.add("service", describe_service(service_id));
  json.add("service_id", hex64(service_id));
  json.add_if(port_space_of(service_id).has_value(), "service_port", service_id & 0xffff);
}

// Tells a reader whether our pids mean anything in its /proc.
std::optional<uint64_t> pid_namespace() {
  struct stat status {};
  return ::stat("/proc/self/ns/pid", &status) == 0 ? std::optional<uint64_t>(status.st_ino) : std::nullopt;
}

Json meanings() {
  Json json;
  for (size_t index = 0; index < kReasonCount; ++index) {
    const auto reason = static_cast<Reason>(index);
    json[std::string(name_of(reason))] = explain(reason);
  }
  for (size_t index = 0; index < kFailureCauseCount; ++index) {
    const auto cause = static_cast<FailureCause>(index);
    json[std::string(name_of(cause))] = explain(Failure{cause});
  }
  return json;
}

template <typename Index, size_t Count>
Json by_name(const std::array<uint64_t, Count>& counts) {
  Json json;
  for (size_t index = 0; index < Count; ++index)
    json[std::string(name_of(static_cast<Index>(index)))] = counts[index];
  return json;
}

Json cumulative(const Histogram& histogram) {
  uint64_t count = 0;
  Json buckets = Json::array();
  for (const double bound : Histogram::kBoundsSeconds) {
    count += histogram.buckets[buckets.size()];
    buckets.push_back({{"le", bound}, {"count", count}});
  }
  return {{"buckets", buckets},
          {"count", count + histogram.buckets.back()},
          {"sum", std::chrono::duration<double>(histogram.sum).count()}};
}

// Appends a line to `text` for each row that it is called with.
struct LineWriter {
  const std::string& daemon;
  Instant started;
  std::string& text;
  Instant now = std::chrono::steady_clock::now();

  void operator()(std::monostate /*nothing*/) {}

  template <typename Row>
  void operator()(const std::vector<Row>& rows) {
    for (const Row& row : rows) (*this)(row);
  }

  template <typename Row>
  void operator()(const Row& row) {
    Object json;
    json.add("daemon", daemon);
    fill(json, row);
    text += line_of(json.take());
  }

  // See ControlRequest::packed.
  void pack(const std::vector<ConnectionRow>& rows) {
    if (rows.empty()) return;
    Object json;
    std::string bytes;
    for (const ConnectionRow& row : rows) {
      json.rewind();
      json.add("daemon", daemon);
      fill(json, row);
      Json::to_msgpack(json.values(), bytes);
    }
    text += line_of({{"packed_bytes", bytes.size()}, {"keys", json.keys()}});
    text += bytes;
  }

  struct Gap {
    uint64_t missed;
  };
  void missed(uint64_t count) {
    if (count > 0) (*this)(Gap{count});
  }
  static void fill(Object& json, Gap gap) { json.add("missed", gap.missed); }

  double seconds_since(Instant then) const {
    return static_cast<double>(std::chrono::duration_cast<std::chrono::milliseconds>(now - then).count()) /
           1e3;
  }
  std::string qualified(uint64_t id, std::string_view mark = "") const {
    return fmt::format(FMT_COMPILE("{}/{}{}"), daemon, mark, id);
  }
  void add_client(Object& json, std::string_view key, ClientId client) const {
    json.add_if(client != kNoClient, key, client == kHostClient ? "programs" : qualified(client));
  }

  void add_holder(Object& json, const Holder& holder) const {
    add_client(json, "client", holder.client);
    json.add_if(!holder.kind.empty(), "client_kind", holder.kind);
    json.add_if(!holder.kind.empty(), "uid", holder.uid);
    json.add_if(holder.creator.pid > 0, "creator_pid", holder.creator.pid);
    json.add_if(holder.creator.is_known(), "creator_start_ticks", holder.creator.start_ticks);
    json.add_if(holder.socket_inode != 0, "socket_inode", holder.socket_inode);
  }

  void fill(Object& json, const StatusRow& row) const {
    json.add("pid", ::getpid());
    json.add("pid_namespace", pid_namespace());
    json.add("version", MADMUX_VERSION);
    json.add("uptime_seconds", seconds_since(started));
    json.add("simulated", row.simulated);
    json.add("ports", row.ports);
    json.add("ports_active", row.ports_active);
    json.add("clients", row.clients);
    json.add("guests", row.guests);
    json.add("connections", row.connections);
    json.add("queued_mads", row.queued_mads);
    json.add("clients_limit", row.limits.clients);
    json.add("connections_limit", row.limits.connections);
    json.add("state_saved", row.state.saving);
    json.add_if(!row.state.problem.empty(), "state_problem", row.state.problem);
    json.add("state_failures", row.state.failures);
    json.add("state_bytes", row.state.file_bytes);
    json.add("short_of_memory", row.limits.short_of_memory);
    json.add("kernel_cm", row.kernel_cm);
    json.add_unless_empty("kernel_cm_problem", row.kernel_problem);
  }

  static void fill(Object& json, const Counters& counters) {
    json.add_json("from_clients", by_name<Kind>(counters.from_clients));
    json.add_json("from_fabric", by_name<Kind>(counters.from_fabric));
    json.add_json("generated", by_name<Kind>(counters.generated));
    json.add_json("delivered", by_name<Kind>(counters.delivered));
    json.add_json("transmitted", by_name<Kind>(counters.transmitted));
    json.add_json("answered", by_name<Kind>(counters.answered));
    json.add_json("dropped", by_name<Reason>(counters.dropped));
    json.add_json("refused", by_name<Reason>(counters.refused));
    json.add_json("failed", by_name<FailureCause>(counters.failed));
    json.add_json("handshake_seconds", cumulative(counters.handshake));
    json.add_json("meanings", meanings());
  }

  static void fill(Object& json, const PortRow& row) {
    const PortInfo& info = row.info;
    json.add("port", info.name());
    json.add("device", info.device);
    json.add("number", info.number);
    json.add("state", row.state);
    json.add_unless_empty("problem", row.problem);
    json.add("simulated", info.simulated);
    json.add_if(info.is_usable(), "backend", backend_name(info.by_kernel));
    json.add("iwarp", info.is_iwarp);
    json.add_if(info.is_usable(), "link_layer",
                info.link_layer == LinkLayer::Ethernet ? "ethernet" : "infiniband");
    json.add_if(info.node_guid != 0, "node_guid", hex64(info.node_guid));
    json.add_if(info.lid != 0, "lid", info.lid);
    json.add_unless_empty("netdev", info.gids.empty() ? "" : info.gids.front().netdev);
    json.add_unless_empty("socket", row.socket);
    json.add("guests", row.guests);
    json.add("queued_mads", row.queued_mads);
    const bool roce = info.is_usable() && info.link_layer == LinkLayer::Ethernet && !info.is_iwarp;
    json.add_if(roce, "default_tos", info.default_tos);
    json.add_if(roce, "default_roce_version", static_cast<int>(info.default_roce));
    json.add("gid_table_full", info.gid_table_is_full());
    Json gids = Json::array();
    for (const GidEntry& entry : info.gids) {
      Object item;
      item.add("index", entry.index);
      item.add("gid", entry.gid.to_string());
      item.add_if(roce, "roce_version", static_cast<int>(entry.roce));
      item.add_unless_empty("netdev", entry.netdev);
      item.add("foreign", entry.foreign);
      item.add_if(roce, "service_levels",
                  std::vector(entry.service_levels.begin(), entry.service_levels.end()));
      gids.push_back(item.take());
    }
    json.add_json("gids", std::move(gids));
  }

  void fill(Object& json, const ClientRow& row) const {
    json.add("id", qualified(row.holder.client));
    json.add_unless_empty("port", row.port);
    json.add("state", row.state);
    json.add("age_seconds", seconds_since(row.since));
    std::vector<std::string> gids(row.gids.size());
    std::ranges::transform(row.gids, gids.begin(), &Gid::to_string);
    json.add("gids", gids);
    json.add("connections", row.connections);
    json.add("ids", row.ids);
    const ClientRow::Traffic traffic = row.traffic.value_or(ClientRow::Traffic{});
    json.add_if(row.traffic.has_value(), "mads_sent", traffic.sent);
    json.add_if(row.traffic.has_value(), "mads_received", traffic.received);
    json.add_if(row.traffic.has_value(), "queued_mads", traffic.queued);
    add_holder(json, row.holder);
  }

  void fill(Object& json, const ConnectionRow& row) const {
    const Route& route = row.route;
    json.add("id", daemon + "/" + connection_name(row.id, route));
    json.add("port", row.port);
    json.add("state", name_of(route.state));
    json.add("state_seconds", seconds_since(route.state_since));
    json.add("retries", route.retries);
    json.add("role", route.passive ? "passive" : "active");
    json.add("local_gid", row.gid.to_string());
    json.add("remote_gid", route.peer_gid.to_string());
    json.add_if(route.path.lid != 0, "remote_lid", route.path.lid);
    json.add("remote_is_client", static_cast<bool>(route.local));
    json.add_if(route.has_client_id, "client_comm_id", route.client_id);
    json.add_if(route.has_client_id, "wire_comm_id", route.wire_id);
    json.add_if(route.has_peer_id, "remote_client_comm_id", route.peer_alias);
    json.add_if(route.has_peer_id, "remote_wire_comm_id", route.peer_id);
    json.add_if(route.client_qpn != 0, "local_qpn", route.client_qpn);
    json.add_if(route.peer_qpn != 0, "remote_qpn", route.peer_qpn);
    add_service(json, route.service_id);
    json.add_unless_empty("session", row.session != 0 ? qualified(row.session, kSessionMark) : "");
    json.add("backend", backend_name(row.by_kernel));
    json.add("orphan", static_cast<bool>(route.orphan));
    add_holder(json, row.holder);
  }

  void fill(Object& json, const ListenerRow& row) const {
    json.add("id", qualified(row.id, kListenerMark));
    add_service(json, row.service_id);
    add_gid(json, "local_gid", row.local);
    add_gid(json, "remote_gid", row.remote);
    json.add_unless_empty("family", row.family);
    json.add("backend", row.backend);
    json.add("state", "listening");
    json.add("backlog", row.backlog);
    json.add("pending", row.pending);
    add_holder(json, row.holder);
  }

  void fill(Object& json, const SessionRow& row) const {
    json.add("id", qualified(row.id, kSessionMark));
    json.add("port", row.port);
    json.add("state", row.state);
    json.add("local_gid", row.local.to_string());
    json.add("remote_gid", row.remote.to_string());
    add_service(json, row.service_id);
    json.add("backend", backend_name(row.by_kernel));
    json.add("channels", row.channels);
    json.add("established", row.established);
    add_holder(json, row.holder);
  }

  void fill(Object& json, const TraceRow& row) const {
    json.add("time_us",
             std::chrono::duration_cast<std::chrono::microseconds>(row.time.time_since_epoch()).count());
    json.add_unless_empty("port", row.port);
    json.add("backend", backend_name(row.step.has_value()));
    row.step ? add_step(json, *row.step) : add_mad(json, row);
  }

  void add_step(Object& json, const KernelStep& step) const {
    constexpr std::array kOutcomes{"called", "failed", "reported"};
    const bool is_event = step.kind == KernelStep::Kind::Event;
    const Gid &source = is_event ? step.peer : step.local, &destination = is_event ? step.local : step.peer;
    json.add("origin", is_event ? "kernel" : step.client != kNoClient ? "client" : "daemon");
    add_client(json, "sender", is_event ? kNoClient : step.client);
    json.add_if(!source.is_zero(), "source_gid", source.to_string());
    json.add_if(!destination.is_zero(), "destination_gid", destination.to_string());
    json.add("text", step.text);
    json.add("fate", kOutcomes.at(static_cast<size_t>(step.kind)));
    add_client(json, "receiver", is_event ? step.client : kNoClient);
    for (const char* key : {"kind", "reason", "why", "mad"}) json.add_json(key, nullptr);
  }

  void add_mad(Object& json, const TraceRow& row) const {
    constexpr std::array kOrigins{"client", "fabric", "daemon"};
    const Observation& seen = row.observation;
    const Mad& mad = row.envelope.mad;
    const bool has_mad = mad != Mad{};
    const auto kind = kind_of(mad);
    json.add("origin", kOrigins.at(static_cast<size_t>(seen.origin)));
    add_client(json, "sender", seen.sender);
    json.add("source_gid", row.envelope.source.to_string());
    json.add("destination_gid", row.envelope.destination.to_string());
    json.add_unless_empty("kind", kind ? name_of(*kind) : "");
    json.add("text", has_mad                      ? describe(mad)
                     : seen.fate == Fate::Refused ? "registration"
                                                  : "a frame without a MAD");
    json.add("fate", kFates.at(static_cast<size_t>(seen.fate)));
    add_client(json, "receiver", seen.receiver);
    json.add_unless_empty("reason", seen.reason ? name_of(*seen.reason) : "");
    json.add_unless_empty("why", why(seen, kind));
    json.add_if(has_mad, "mad", to_hex(mad.bytes));
  }

  void fill(Object& json, const RefusalRow& row) const {
    const RecentRefusal& last = row.refusal;
    const RecentRefusal::Key& key = last.key;
    json.add("port", row.port);
    json.add("age_seconds", seconds_since(last.time));
    json.add("count", last.count);
    json.add("fate", key.failure ? "failed" : kFates.at(static_cast<size_t>(last.fate)));
    json.add_unless_empty("kind", last.kind ? name_of(*last.kind) : "");
    json.add_if(!key.source.is_zero(), "source_gid", key.source.to_string());
    json.add_if(!key.destination.is_zero(), "destination_gid", key.destination.to_string());
    json.add_if(key.service_id.has_value(), "service", describe_service(key.service_id.value_or(0)));
    json.add_if(key.service_id.has_value(), "service_id", hex64(key.service_id.value_or(0)));
    add_client(json, "client", last.client);
    json.add_unless_empty("reason", key.failure  ? name_of(key.failure->cause)
                                    : key.reason ? name_of(*key.reason)
                                                 : "");
    json.add("why", key.failure ? explain(*key.failure)
                                : std::string(key.reason ? explain(*key.reason) : kNobodyListens));
    json.add("backend", backend_name(row.by_kernel));
    json.add_if(key.failure.has_value(), "role", key.passive ? "passive" : "active");
    json.add_if(key.failure && key.failure->status != 0, "status", key.failure.value_or(Failure{}).status);
    json.add_if(last.pid > 0, "pid", last.pid);
    json.add_unless_empty("command", last.command);
    json.add_if(last.fate == Fate::Refused, "was_on_port", last.was_on_port);
  }

  void fill(Object& json, const LimitReached& row) const {
    json.add("uid", row.user);
    add_client(json, "client", row.client);
    json.add("what", row.what);
    json.add("used", row.used);
    json.add_unless_empty("setting", row.setting);
  }

  static void fill(Object& json, const SettingsRow& row) {
    json.add_unless_empty("file", row.file);
    json.add_json("settings", Json::parse(row.json));
    json.add_unless_empty("mistake", row.mistake);
    json.add("changes", row.changes);
    json.add("need_restart", row.need_restart);
    json.add("overridden", row.overridden);
    json.add("unmatched", row.unmatched);
  }

  static std::string_view why(const Observation& seen, std::optional<Kind> kind) {
    if (seen.reason) return explain(*seen.reason);
    if (seen.fate != Fate::Answered || !kind) return {};
    return is_request(*kind) ? kNobodyListens : "no client has this connection any more";
  }
};

}  // namespace

Renderer::Renderer(const std::string& daemon, Instant started)
    : daemon_(printable(daemon)), started_(started) {}

void Renderer::append_page(std::string& text, const Page& page, bool packed) const {
  if (!page.error.empty()) return void(text += error(page.error));
  LineWriter writer{daemon_, started_, text};
  const auto* connections = std::get_if<std::vector<ConnectionRow>>(&page.rows);
  packed&& connections ? writer.pack(*connections) : std::visit(writer, page.rows);
  if (!page.next) text += kEnd;
}

std::string Renderer::trace(const std::vector<TraceRow>& rows, uint64_t missed_after) const {
  std::string text;
  LineWriter writer{daemon_, started_, text};
  for (const TraceRow& row : rows) {
    writer.missed(row.missed_before);
    writer(row);
  }
  writer.missed(missed_after);
  return text;
}

std::string Renderer::error(std::string_view message) { return line_of({{"error", printable(message)}}); }

}  // namespace madmux
