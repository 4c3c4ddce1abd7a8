#include "src/config/config_file.hpp"

#include <net/if.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <set>

#include "src/config/values.hpp"

namespace madmux {
namespace {

using Type = Node::Type;

// Thrown and caught within this file.
struct Mistake {
  size_t offset;
  std::string problem;
};

struct Section {
  std::string_view place;
  std::vector<std::string_view> keys;
};

const Section kTop{"at the top level",
                   {"ports", "all_devices", "kernel_cm", "simulate", "runtime_dir", "manage_addresses",
                    "return_timeout_seconds", "sockets", "limits", "policy", "roce", "simulated_sysfs"}};
const Section kSockets{"in \"sockets\"", {"prefix", "guests", "programs", "control"}};
const Section kAccess{"in \"guests\", \"programs\" or \"control\" of \"sockets\"", {"mode", "group"}};
const Section kLimits{"in \"limits\"",
                      {"clients", "gids_per_client", "connections_per_client", "connections", "queued_mads"}};
const Section kRule{"in a rule of \"policy\"",
                    {"users", "groups", "gid_prefixes", "max_clients", "max_connections"}};
const Section kRoce{"in a rule of \"roce\"", {"default_tos", "default_version", "ports"}};
const Section kPlace{"in an entry of \"manage_addresses\"", {"prefix", "netdev"}};

constexpr uint64_t kCountMax = 50'000'000;  // below the largest route ID that a restart accepts

std::string quoted(const std::string& text) {
  return text.size() <= 64 ? '"' + text + '"' : '"' + text.substr(0, 61) + "...\"";
}

std::string shown(const Node& node) {
  if (node.type == Type::List) return "a list";
  if (node.type == Type::Object) return "an object";
  return node.type == Type::String ? quoted(node.text) : node.text.substr(0, 64);
}

template <typename... Args>
[[noreturn]] void refuse(const Node& node, fmt::format_string<Args...> format, Args&&... args) {
  throw Mistake{node.offset, fmt::format(format, std::forward<Args>(args)...)};
}

[[noreturn]] void refuse_value(const Node& node, std::string_view advice) {
  refuse(node, "{}{} {}", node.key.empty() ? "" : quoted(node.key) + " cannot be ",
         shown(node) + (node.key.empty() ? " does not fit here:" : ":"),
         node.type == Type::Null && !node.key.empty() ? "leave the key out to get its default" : advice);
}

std::string advice_on_key(const std::string& key, const Section& here) {
  const auto meant = likely_meant(key, here.keys);
  const auto all = {&kTop, &kSockets, &kAccess, &kLimits, &kRule, &kRoce, &kPlace};
  for (const Section* other : all) {
    if (std::ranges::count(other->keys, key) == 0) continue;
    return meant ? fmt::format("did you mean \"{}\"? {} belongs {}", *meant, quoted(key), other->place)
                 : fmt::format("it belongs {}", other->place);
  }
  if (&here == &kTop && (key == "device" || key == "devices")) return "did you mean \"ports\"?";
  if (&here == &kRoce && key == "default_roce_tos") return "did you mean \"default_tos\"?";  // Linux's name
  if (meant) return fmt::format("did you mean \"{}\"?", *meant);
  for (const Section* other : all) {
    if (const auto there = likely_meant(key, other->keys))
      return fmt::format("did you mean \"{}\", {}?", *there, other->place);
  }
  return fmt::format("the keys here are {}", fmt::join(here.keys, ", "));
}

// An object that has no key but its section's.
class Members {
 public:
  Members(const Node& object, const Section& section) : object_(object) {
    if (object.type != Type::Object)
      refuse_value(object, fmt::format("expected an object, such as {{\"{}\": ...}}", section.keys[0]));
    for (const Node& member : object.children) {
      if (std::ranges::count(section.keys, member.key) > 0) continue;
      throw Mistake{member.key_offset, fmt::format("unknown key {}; {}", quoted(member.key),
                                                   advice_on_key(member.key, section))};
    }
  }

  const Node* find(std::string_view key) const { return object_.member(key); }

  template <typename Target, typename Convert>
  void read(std::string_view key, Target& target, Convert convert) const {
    if (const Node* node = find(key)) target = convert(*node);
  }

 private:
  const Node& object_;
};

template <typename T>
T value_of(const Node& node, const Result<T>& parsed) {
  if (!parsed) refuse_value(node, parsed.error().message);
  return *parsed;
}

bool to_switch(const Node& node) {
  if (node.type != Type::Boolean) refuse_value(node, "expected true or false, without quotes");
  return node.text == "true";
}

uint64_t to_number(const Node& node, uint64_t min, uint64_t max) {
  // Programs that write JSON often spell 64 as 64.0.
  const size_t point = node.text.find('.');
  const bool whole = point != std::string::npos && node.text.substr(point) == ".0";
  const auto value = parse_number(node.text.substr(0, whole ? point : std::string::npos), 10, max);
  if (node.type == Type::Number && value && *value >= min) return *value;
  refuse_value(node,
               fmt::format("expected a whole number from {} to {}{}", min, max,
                           node.type == Type::String ? ", without quotes or a unit" : ", in plain digits"));
}

size_t to_limit(const Node& node) { return to_number(node, 1, kCountMax); }
size_t to_quota(const Node& node) { return to_number(node, 0, kCountMax); }

const std::string& to_text(const Node& node) {
  if (node.type != Type::String) refuse_value(node, "expected text in double quotes");
  if (std::ranges::any_of(node.text, [](unsigned char letter) { return std::iscntrl(letter); }))
    refuse_value(node, "remove the control character");
  if (node.text.starts_with(' ') || node.text.ends_with(' '))
    refuse_value(node, "remove the spaces around it");
  return node.text;
}

std::string to_path(const Node& node) {
  if (!to_text(node).starts_with('/')) refuse_value(node, "expected a path that starts with /");
  return node.text;
}

template <auto Convert>
auto to_list(const Node& node) {
  if (node.type != Type::List) {
    refuse_value(
        node, fmt::format("expected a list; write [{}]", node.type == Type::Object ? "{...}" : shown(node)));
  }
  std::vector<decltype(Convert(node))> values;
  values.reserve(node.children.size());
  for (const Node& child : node.children) values.push_back(Convert(child));
  return values;
}

uid_t to_user(const Node& node) {
  return value_of(node, find_user(node.type == Type::Number ? node.text : to_text(node)));
}

gid_t to_group(const Node& node) {
  return value_of(node, find_group(node.type == Type::Number ? node.text : to_text(node)));
}

mode_t to_mode(const Node& node) {
  if (node.type == Type::Number) refuse_value(node, "a mode is octal and goes in quotes, such as \"0660\"");
  return value_of(node, parse_mode(to_text(node)));
}

// "192.0.2.7/24" may mean the address or its network, and the two allow very different things.
GidPrefix to_prefix(const Node& node) {
  const GidPrefix prefix = value_of(node, parse_prefix(to_text(node)));
  GidPrefix network = prefix;
  for (unsigned bit = prefix.length_bits; bit < 128; ++bit) network.base.bytes[bit / 8] &= ~(0x80 >> bit % 8);
  if (network != prefix) {
    refuse_value(node, fmt::format("write \"{}\" for the network, or \"{}\" for the one address",
                                   network.to_string(), prefix.base.to_ip_string()));
  }
  return prefix;
}

PortName to_port(const Node& node) {
  if (node.type != Type::String) refuse_value(node, "a port is written \"DEVICE\" or \"DEVICE:PORT\"");
  if (node.text == "all" || node.text == "*") refuse_value(node, "did you mean \"all_devices\": true?");
  const auto is_plain = [](char letter) { return letter > ' ' && letter < 0x7f && letter != ','; };
  if (!std::ranges::all_of(node.text, is_plain))
    refuse_value(node, "give each port as an entry of its own, in ASCII and without spaces");
  return value_of(node, parse_port(node.text, 1));
}

std::vector<PortName> to_ports(const Node& node) {
  if (node.type == Type::String) to_port(node);
  std::vector<PortName> ports = to_list<to_port>(node);
  std::set<PortName> seen;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!seen.insert(ports[i]).second)
      refuse(node.children[i], "port {} is listed twice; keep one of them", shown(node.children[i]));
  }
  return ports;
}

std::string to_netdev(const Node& node) {
  const std::string& name = to_text(node);
  if (name.empty() || name.size() >= IF_NAMESIZE || name.find_first_of(" /:@") != std::string::npos)
    refuse_value(node, "expected a netdev's name, such as \"bond0.100\", without the @ and what follows it");
  return name;
}

// The netdev is empty for a plain prefix.
NamedNetdev to_managed(const Node& node) {
  if (node.type != Type::Object) return {to_prefix(node), {}};
  const Members members(node, kPlace);
  if (!members.find("prefix")) refuse(node, "this entry needs a \"prefix\", such as \"192.0.2.128/25\"");
  NamedNetdev entry;
  members.read("prefix", entry.prefix, to_prefix);
  members.read("netdev", entry.netdev, to_netdev);
  return entry;
}

void read_managed_addresses(const Node& node, Settings& settings) {
  for (const NamedNetdev& entry : to_list<to_managed>(node)) {
    settings.managed_prefixes.push_back(entry.prefix);
    if (!entry.netdev.empty()) settings.managed_netdevs.push_back(entry);
  }
}

RoceRule to_roce_rule(const Node& node) {
  const Members members(node, kRoce);
  RoceRule rule;
  members.read("ports", rule.ports, to_ports);
  if (const Node* ports = members.find("ports"); ports && rule.ports.empty())
    refuse(*ports, "\"ports\" is empty; remove the rule, or the key to have it fit every port");
  members.read("default_tos", rule.default_tos, [](const Node& tos) { return to_number(tos, 0, UINT8_MAX); });
  members.read("default_version", rule.default_version, [](const Node& v) { return to_number(v, 1, 2); });
  return rule;
}

std::vector<RoceRule> to_roce(const Node& node) {
  std::vector<RoceRule> rules = to_list<to_roce_rule>(node);
  for (size_t i = 1; i < rules.size(); ++i) {
    if (rules[i - 1].ports.empty())
      refuse(node.children[i],
             "this rule never applies, because the one before it fits every port; put that one last");
  }
  return rules;
}

SocketAccess to_access(const Node& node) {
  const Members members(node, kAccess);
  SocketAccess access;
  members.read("group", access.group, to_group);
  if (access.group) access.mode = 0660;
  members.read("mode", access.mode, to_mode);
  return access;
}

Limits to_limits(const Node& node) {
  const Members members(node, kLimits);
  Limits limits;
  members.read("clients", limits.clients, to_limit);
  members.read("gids_per_client", limits.gids_per_client, to_limit);
  members.read("connections_per_client", limits.connections_per_client, to_limit);
  members.read("connections", limits.connections, to_limit);
  members.read("queued_mads", limits.queued_mads, to_limit);
  return limits;
}

PolicyRule to_rule(const Node& node) {
  const Members members(node, kRule);
  PolicyRule rule;
  members.read("users", rule.users, to_list<to_user>);
  members.read("groups", rule.groups, to_list<to_group>);
  members.read("gid_prefixes", rule.gid_prefixes, to_list<to_prefix>);
  members.read("max_clients", rule.max_clients, to_quota);
  members.read("max_connections", rule.max_connections, to_quota);
  // Taking the last name out of a rule must not open it to all.
  for (const char* key : {"users", "groups"}) {
    if (const Node* names = members.find(key); names && rule.fits_all())
      refuse(*names, "\"{}\" is empty; remove the rule to admit nobody by it, or the key to admit everybody",
             key);
  }
  return rule;
}

std::vector<PolicyRule> to_policy(const Node& node) {
  std::vector<PolicyRule> rules = to_list<to_rule>(node);
  if (rules.empty()) {
    refuse(node,
           "\"policy\" is empty; remove it to admit everybody, or write [{{\"max_clients\": 0}}] to admit "
           "nobody");
  }
  for (size_t i = 1; i < rules.size(); ++i) {
    if (rules[i - 1].fits_all())
      refuse(node.children[i],
             "this rule never applies, because the one before it fits everybody; put that one last");
  }
  return rules;
}

Settings to_settings(const Node& root) {
  const Members top(root, kTop);
  Settings settings;
  top.read("ports", settings.ports, to_ports);
  top.read("all_devices", settings.all_devices, to_switch);
  top.read("kernel_cm", settings.kernel_cm, to_switch);
  top.read("simulate", settings.simulate, to_switch);
  top.read("runtime_dir", settings.runtime_dir, to_path);
  top.read("simulated_sysfs", settings.simulated_sysfs, to_path);
  if (const Node* node = top.find("manage_addresses")) read_managed_addresses(*node, settings);
  top.read("roce", settings.roce, to_roce);
  top.read("return_timeout_seconds", settings.return_timeout, [](const Node& node) {
    return std::chrono::seconds(to_number(node, 1, kReturnTimeoutSecondsMax));
  });
  if (const Node* node = top.find("sockets")) {
    const Members sockets(*node, kSockets);
    sockets.read("prefix", settings.socket_prefix, to_path);
    sockets.read("guests", settings.guest_socket, to_access);
    sockets.read("programs", settings.program_socket, to_access);
    sockets.read("control", settings.control_socket, to_access);
  }
  top.read("limits", settings.limits, to_limits);
  top.read("policy", settings.policy, to_policy);
  // Whoever lists ports means to leave the others to the kernel's CM.
  if (const Node* all = top.find("all_devices"); all && settings.all_devices && !settings.ports.empty())
    refuse(*all,
           "\"all_devices\" would also take the ports that \"ports\" leaves out; remove one of the two");
  return settings;
}

}  // namespace

Result<Settings> read_settings(const Document& document) {
  try {
    Settings settings = to_settings(document.root());
    settings.file_text = document.text();
    return settings;
  } catch (const Mistake& mistake) {
    return tl::unexpected(document.error_at(mistake.offset, mistake.problem));
  }
}

}  // namespace madmux
