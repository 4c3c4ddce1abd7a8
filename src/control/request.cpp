#include "src/control/request.hpp"

#include <nlohmann/json.hpp>

namespace madmux {
namespace {

constexpr std::array<std::string_view, 14> kCommandNames{
    "status", "stats",      "ports", "clients",  "connections", "listeners", "sessions",
    "trace",  "disconnect", "kick",  "refusals", "config",      "reload",    "limits"};

// Numbers, each followed by a comma.
std::optional<std::vector<ClientId>> parse_clients(std::string_view text) {
  std::vector<ClientId> clients;
  for (const char *at = text.data(), *end = at + text.size(); at != end; ++at) {
    const auto parsed = std::from_chars(at, end, clients.emplace_back());
    at = parsed.ptr;
    if (parsed.ec != std::errc{} || at == end || *at != ',') return std::nullopt;
  }
  return clients;
}

Result<> set_key(ControlRequest& request, const std::string& key, const std::string& value) {
  if (key == "command") {
    const auto* name = std::find(kCommandNames.begin(), kCommandNames.end(), value);
    if (name == kCommandNames.end()) return fail("unknown command '{}'; see madmuxctl --help", value);
    request.command = static_cast<ControlCommand>(name - kCommandNames.begin());
  } else if (key == "gid") {
    request.filter.gid = GidPrefix::parse(value);
    if (!request.filter.gid) return fail("'{}' is not a GID; give an IPv6 or IPv4 address or prefix", value);
  } else if (key == "service") {
    request.filter.service = ServiceChoice::parse(value);
    if (!request.filter.service) return fail("'{}' is not a service; give one such as tcp:7471", value);
  } else if (key == "clients") {
    request.filter.clients = parse_clients(value);
    if (!request.filter.clients) return fail("'{}' is not a list of clients, such as 2,5,", value);
  } else if (key == "port") {
    request.filter.port = value;
  } else if (key == "state") {
    request.filter.state = value;
  } else if (key == "id") {
    request.id = value;
  } else if (key == "form") {
    if (value != "packed") return fail("unknown form '{}'; give packed, or none for lines of JSON", value);
    request.packed = true;
  } else {
    return fail(
        "unknown key '{}'; a request has version, command, port, gid, state, service, clients, id and form",
        key);
  }
  return {};
}

}  // namespace

Result<ControlRequest> parse_control_request(std::string_view line) {
  const auto json = nlohmann::json::parse(line, nullptr, false);
  if (!json.is_object() || !json.contains("command") || !json.contains("version")) {
    return fail(R"(a request is one line of JSON, such as {{"version":{},"command":"status"}})",
                kControlVersion);
  }
  if (json["version"] != kControlVersion) {
    return fail("the daemon speaks version {} of the control protocol; use the madmuxctl of madmux {}",
                kControlVersion, MADMUX_VERSION);
  }
  ControlRequest request;
  for (const auto& item : json.items()) {
    if (item.key() == "version") continue;
    if (!item.value().is_string()) return fail("'{}' must be a string", item.key());
    if (const auto set = set_key(request, item.key(), item.value().get<std::string>()); !set)
      return tl::unexpected(set.error());
  }
  return request;
}

}  // namespace madmux
