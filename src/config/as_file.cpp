#include "src/config/as_file.hpp"

#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "src/config/config_file.hpp"
#include "src/config/port_choice.hpp"

namespace madmux {
namespace {

using FileJson = nlohmann::ordered_json;

template <typename Items, typename Convert>
FileJson list_of(const Items& items, Convert convert) {
  FileJson list = FileJson::array();
  for (const auto& item : items) list.push_back(std::invoke(convert, item));
  return list;
}

FileJson access_json(const SocketAccess& access) {
  FileJson json{{"mode", fmt::format("{:04o}", access.mode)}};
  if (access.group) json["group"] = *access.group;
  return json;
}

FileJson rule_json(const PolicyRule& rule) {
  FileJson json = FileJson::object();
  if (!rule.users.empty()) json["users"] = rule.users;
  if (!rule.groups.empty()) json["groups"] = rule.groups;
  if (rule.gid_prefixes) json["gid_prefixes"] = list_of(*rule.gid_prefixes, &GidPrefix::to_string);
  if (rule.max_clients != SIZE_MAX) json["max_clients"] = rule.max_clients;
  if (rule.max_connections != SIZE_MAX) json["max_connections"] = rule.max_connections;
  return json;
}

FileJson roce_json(const RoceRule& rule) {
  FileJson json{{"default_tos", rule.default_tos}, {"default_version", rule.default_version}};
  if (!rule.ports.empty()) json["ports"] = list_of(rule.ports, as_written);
  return json;
}

FileJson managed_json(const Settings& settings) {
  auto named = settings.managed_netdevs.begin();  // in the order of the prefixes
  return list_of(settings.managed_prefixes, [&](const GidPrefix& prefix) -> FileJson {
    if (named == settings.managed_netdevs.end() || named->prefix != prefix) return prefix.to_string();
    return {{"prefix", prefix.to_string()}, {"netdev", named++->netdev}};
  });
}

FileJson settings_json(const Settings& settings) {
  FileJson json;
  json["ports"] = list_of(std::set(settings.ports.begin(), settings.ports.end()), as_written);
  json["all_devices"] = settings.all_devices;
  json["kernel_cm"] = settings.kernel_cm;
  json["simulate"] = settings.simulate;
  if (!settings.simulated_sysfs.empty()) json["simulated_sysfs"] = settings.simulated_sysfs;
  json["runtime_dir"] = settings.runtime_dir;
  json["manage_addresses"] = managed_json(settings);
  json["return_timeout_seconds"] = settings.return_timeout.count();
  json["sockets"] = {{"prefix", settings.socket_prefix},
                     {"guests", access_json(settings.guest_socket)},
                     {"programs", access_json(settings.program_socket)},
                     {"control", access_json(settings.control_socket)}};
  const Limits& limits = settings.limits;
  json["limits"] = {{"clients", limits.clients},
                    {"gids_per_client", limits.gids_per_client},
                    {"connections_per_client", limits.connections_per_client},
                    {"connections", limits.connections},
                    {"queued_mads", limits.queued_mads}};
  if (!settings.policy.empty()) json["policy"] = list_of(settings.policy, rule_json);
  json["roce"] = list_of(settings.roce, roce_json);
  return json;
}

std::string ascii_of(const FileJson& json, int indent = -1) {
  return json.dump(indent, ' ', true, FileJson::error_handler_t::replace);
}

std::map<std::string, std::string> values_by_key(const Settings& settings) {
  std::map<std::string, std::string> values{{"policy", "none"}, {"simulated_sysfs", "none"}};
  const FileJson json = settings_json(settings);
  for (const auto& item : json.items()) {
    if (!item.value().is_object()) {
      values[item.key()] = ascii_of(item.value());
      continue;
    }
    for (const auto& inner : item.value().items())
      values[item.key() + "." + inner.key()] = ascii_of(inner.value());
  }
  return values;
}

}  // namespace

std::string as_file(const Settings& settings, int indent) {
  return ascii_of(settings_json(settings), indent);
}

std::vector<std::string> changes_between(const Settings& before, const Settings& after) {
  const auto old = values_by_key(before);
  std::vector<std::string> changes;
  for (const auto& [key, value] : values_by_key(after)) {
    if (old.at(key) != value) changes.push_back(fmt::format("{}: {} -> {}", key, old.at(key), value));
  }
  return changes;
}

std::vector<std::string> overridden_keys(const Settings& settings) {
  const auto of_file = Document::parse({}, settings.file_text).and_then(read_settings);
  if (!of_file) return {};
  const auto defaults = values_by_key({}), in_force = values_by_key(settings);
  std::vector<std::string> keys;
  for (const auto& [key, value] : values_by_key(*of_file)) {
    if (value != defaults.at(key) && value != in_force.at(key)) keys.push_back(key);
  }
  return keys;
}

}  // namespace madmux
