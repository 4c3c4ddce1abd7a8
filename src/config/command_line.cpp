#include "src/config/command_line.hpp"

#include <CLI/CLI.hpp>
#include <filesystem>
#include <set>

#include "src/base/text.hpp"
#include "src/base/unix_socket.hpp"
#include "src/config/config_file.hpp"
#include "src/config/port_choice.hpp"
#include "src/config/summary.hpp"
#include "src/config/values.hpp"

namespace madmux {
namespace {

struct Flags {
  std::vector<std::string> devices, managed_prefixes;
  unsigned port = 1;
  std::optional<unsigned> return_timeout_s;
  std::optional<std::string> socket_prefix, socket_mode, socket_group;
  std::string config, checked_config, runtime_dir, instance, wire_prefix;
  bool all_devices = false, kernel_cm = false, simulate = false, wait = false;
};

void declare(CLI::App& app, Flags& flags) {
  const CLI::Validator not_empty([](const std::string& text) { return text.empty() ? "it is empty" : ""; },
                                 "");
  app.set_version_flag("--version", "madmuxd " MADMUX_VERSION);
  app.add_option("-d,--device", flags.devices, "RDMA device, or a pattern such as 'mlx5_*'; may be repeated")
      ->type_name("DEVICE[:PORT]")
      ->allow_extra_args(false);
  app.add_flag("--all-devices", flags.all_devices, "Serve every port, also those that appear later");
  app.add_flag("--kernel-cm", flags.kernel_cm,
               "Serve programs on the other devices through the kernel's CM; needs no -d");
  app.add_option("-p,--port", flags.port, "Port number (default 1); 0 lets libibumad choose")
      ->check(CLI::Range(0, 255))
      ->take_last();
  app.add_option("-s,--socket-prefix", flags.socket_prefix,
                 "Guests connect to PREFIX-DEVICE-PORT (default " + Settings().socket_prefix + ")")
      ->type_name("PREFIX")
      ->take_last();
  app.add_option("--config", flags.config, "Read settings from this file, and again on SIGHUP; flags win")
      ->type_name("FILE")
      ->check(not_empty);
  app.add_option("--check-config", flags.checked_config,
                 "Check FILE, or that of --config, or " MADMUX_CONFIG_FILE ", and exit")
      ->type_name("[FILE]")
      ->expected(0, 1);
  app.add_flag("--wait", flags.wait, "Stay and try again even if no port can be opened at the start");
  app.add_option("--socket-mode", flags.socket_mode,
                 "Mode of the clients' sockets (0600; with a group, 0660)")
      ->type_name("MODE");
  app.add_option("--socket-group", flags.socket_group, "Group of the clients' sockets")->type_name("GROUP");
  app.add_option("--runtime-dir", flags.runtime_dir,
                 "For sockets and saved state (default $MADMUX_RUNTIME_DIR or /run/madmux)")
      ->type_name("DIR");
  app.add_option("--instance", flags.instance, "Name of this daemon's files in the runtime directory")
      ->type_name("NAME");
  app.add_flag("--simulate", flags.simulate, "Make up the ports; needs no hardware and no root");
  app.add_option("--wire", flags.wire_prefix, "Simulate, with the fabric at PREFIX-DEVICE-PORT")
      ->type_name("PREFIX");
  app.add_option("--manage-addresses", flags.managed_prefixes,
                 "Add guests' addresses in these prefixes to the host")
      ->type_name("PREFIX[,PREFIX...]")
      ->delimiter(',');
  app.add_option("--return-timeout", flags.return_timeout_s,
                 "Seconds that clients have to come back after a restart (default 30)")
      ->check(CLI::Range(1U, kReturnTimeoutSecondsMax));
}

Result<> apply_ports(const Flags& flags, Settings& settings) {
  std::set<PortName> ports;
  std::string first;
  for (const std::string& text : flags.devices) {
    const auto port = parse_port(text, flags.port);
    if (!port) return fail("-d {}: {}", text, port.error().message);
    ports.insert(*port);
    if (first.empty()) first = port->to_string();
  }
  std::ranges::replace_if(
      first, [](char c) { return c == '*' || c == '?' || c == '[' || c == ']'; }, '_');
  // The name must outlast edits of the file, or a restart would not find the saved state.
  settings.instance = std::filesystem::path(flags.config).stem();
  if (!ports.empty() || flags.all_devices) {
    settings.ports.assign(ports.begin(), ports.end());
    settings.all_devices = flags.all_devices;
    settings.instance = ports.empty() ? "all" : first;
  } else if (flags.config.empty()) {
    if (!flags.kernel_cm) return fail("no device given; name one with -d, give --kernel-cm, or see -h");
    settings.instance = "kernel-cm";
  }
  if (flags.instance.find('/') != std::string::npos)
    return fail("--instance {}: expected a name without a /", flags.instance);
  if (!flags.instance.empty()) settings.instance = flags.instance;
  return {};
}

Result<> apply_sockets(const Flags& flags, Settings& settings) {
  settings.socket_prefix = flags.socket_prefix.value_or(settings.socket_prefix);
  for (SocketAccess* access : {&settings.guest_socket, &settings.program_socket}) {
    if (flags.socket_group && !flags.socket_group->empty()) {
      const auto group = find_group(*flags.socket_group);
      if (!group) return fail("--socket-group {}: {}", *flags.socket_group, group.error().message);
      *access = {0660, *group};
    }
    if (flags.socket_mode) {
      const auto mode = parse_mode(*flags.socket_mode);
      if (!mode) return fail("--socket-mode {}: {}", *flags.socket_mode, mode.error().message);
      access->mode = *mode;
    }
  }
  return {};
}

Result<> apply_rest(const Flags& flags, Settings& settings) {
  if (!flags.managed_prefixes.empty()) {
    settings.managed_prefixes.clear();
    settings.managed_netdevs.clear();
  }
  for (const std::string& text : flags.managed_prefixes) {
    const auto prefix = parse_prefix(text);
    if (!prefix) return fail("--manage-addresses {}: {}", text, prefix.error().message);
    settings.managed_prefixes.push_back(*prefix);
  }
  if (flags.return_timeout_s) settings.return_timeout = std::chrono::seconds(*flags.return_timeout_s);
  settings.file = flags.config;
  settings.wait_for_ports = flags.wait;
  settings.wire_prefix = flags.wire_prefix;
  settings.simulate = settings.simulate || flags.simulate || !flags.wire_prefix.empty();
  if (flags.kernel_cm && settings.simulate)
    return fail("a simulation has no kernel's CM; leave out --kernel-cm");
  settings.kernel_cm = (settings.kernel_cm || flags.kernel_cm) && !settings.simulate;

  if (!flags.runtime_dir.empty()) settings.runtime_dir = flags.runtime_dir;
  const char* inherited = std::getenv("MADMUX_RUNTIME_DIR");
  if (settings.runtime_dir.empty())
    settings.runtime_dir = inherited && *inherited ? inherited : kDefaultRuntimeDir;
  return {};
}

// Text from a flag or a default is put down to the file as a whole.
size_t offset_of(const std::string& text, const Node* node, const Node& root) {
  return node && node->text == text ? node->offset : root.offset;
}

// Of the prefix and the port that make a socket's path, the longer is to blame.
size_t offset_of_guest_socket(const Settings& settings, const PortName& port, const Node& root) {
  if (const Node* ports = root.member("ports"); ports && port.device.size() > settings.socket_prefix.size()) {
    for (const Node& entry : ports->children) {
      if (parse_port(entry.text, 1) == port) return entry.offset;
    }
  }
  const Node* sockets = root.member("sockets");
  return offset_of(settings.socket_prefix, sockets ? sockets->member("prefix") : nullptr, root);
}

// What only shows once the file and the flags are put together.
std::optional<Error> check_whole(const Settings& settings, const Document& document) {
  const Node& root = document.root();
  if (settings.ports.empty() && !settings.all_devices && !settings.kernel_cm && !settings.simulate)
    return document.error_at(
        root.offset,
        R"(no port is given; add "ports": ["DEVICE"], "all_devices": true or "kernel_cm": true)");
  if (settings.ports.empty() && settings.simulate)
    return document.error_at(root.offset,
                             R"(a simulation has no devices to find; name some with "ports": ["DEVICE"])");
  std::vector<PortName> ports = settings.ports;
  if (settings.all_devices) ports.push_back({"mlx5_0"});  // as long as a usual name
  for (const PortName& port : ports) {
    if (const auto checked = check_socket_path(settings.guest_socket_path(port)); !checked)
      return document.error_at(offset_of_guest_socket(settings, port, root), checked.error().message);
  }
  if (const auto checked = check_socket_path(settings.runtime_file("ctl")); !checked) {
    return document.error_at(offset_of(settings.runtime_dir, root.member("runtime_dir"), root),
                             checked.error().message);
  }
  return std::nullopt;
}

Result<Settings> with_flags(const Flags& flags, Settings settings) {
  for (const auto apply : {apply_ports, apply_sockets, apply_rest}) {
    if (const auto applied = apply(flags, settings); !applied)
      return tl::unexpected(Error{applied.error().message, kExitUsage});
  }
  return settings;
}

Result<Settings> combine(const Flags& flags, const std::string& stand_in) {
  if (flags.all_devices && flags.devices.empty() && (flags.simulate || !flags.wire_prefix.empty()))
    return tl::unexpected(Error{"a simulation has no devices to find; name some with -d", kExitUsage});
  if (flags.config.empty()) return with_flags(flags, {});
  const auto document = Document::load(stand_in.empty() ? flags.config : stand_in);
  auto settings = document.and_then(read_settings).and_then([&](const Settings& read) {
    return with_flags(flags, read);
  });
  if (!settings) return settings;
  if (const auto mistake = check_whole(*settings, *document)) return tl::unexpected(*mistake);
  return settings;
}

}  // namespace

std::string installed_config_file() { return MADMUX_CONFIG_FILE; }

Result<std::variant<Settings, Printout>> load_settings(int argc, const char* const* argv,
                                                       const std::string& stand_in) {
  CLI::App app("Shares the RDMA connection manager among QEMU guests and programs.");
  Flags flags;
  declare(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Printout{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Printout{std::string(version.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    return tl::unexpected(Error{std::string(error.what()) + "; see -h", kExitUsage});
  }
  const bool check_only = app.count("--check-config") > 0;
  if (!flags.checked_config.empty()) flags.config = flags.checked_config;
  if (check_only && flags.config.empty()) flags.config = MADMUX_CONFIG_FILE;

  const auto settings = combine(flags, stand_in);
  if (!settings) return tl::unexpected(settings.error());
  if (check_only) return Printout{printable(flags.config) + " is valid\n" + summarize(*settings), *settings};
  return *settings;
}

}  // namespace madmux
