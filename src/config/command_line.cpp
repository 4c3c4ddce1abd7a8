#include "src/config/command_line.hpp"

#include <grp.h>

#include <CLI/CLI.hpp>
#include <set>

namespace madmux {
namespace {

struct Flags {
  std::vector<std::string> devices, managed_prefixes;
  unsigned port = 1, return_timeout_s = 30;
  std::string socket_mode = "0600", socket_group;
};

void declare(CLI::App& app, Flags& flags, Settings& settings) {
  app.set_version_flag("--version", "madmuxd " MADMUX_VERSION);
  app.add_option("-d,--device", flags.devices, "RDMA device; may be repeated")
      ->type_name("DEVICE[:PORT]")
      ->allow_extra_args(false);
  app.add_flag("--all-devices", settings.all_devices, "Serve every port, also those that appear later");
  app.add_option("-p,--port", flags.port, "Port number (default 1); 0 lets libibumad choose")
      ->check(CLI::Range(0, 255))
      ->take_last();
  app.add_option("-s,--socket-prefix", settings.socket_prefix, "Guests connect to PREFIX-DEVICE-PORT")
      ->type_name("PREFIX")
      ->capture_default_str()
      ->take_last();
  app.add_option("--socket-mode", flags.socket_mode,
                 "Mode of the clients' sockets (0600; with a group, 0660)");
  app.add_option("--socket-group", flags.socket_group, "Group of the clients' sockets");
  app.add_option("--runtime-dir", settings.runtime_dir, "For sockets and saved state (default /run/madmux)")
      ->envname("MADMUX_RUNTIME_DIR");
  app.add_flag("--simulate", settings.simulate, "Make up the ports; needs no hardware and no root");
  app.add_option("--wire", settings.wire_prefix, "Simulate, with the fabric at PREFIX-DEVICE-PORT")
      ->type_name("PREFIX");
  app.add_option("--manage-addresses", flags.managed_prefixes,
                 "Add guests' addresses in these prefixes to the host")
      ->type_name("PREFIX[,PREFIX...]")
      ->delimiter(',');
  app.add_option("--return-timeout", flags.return_timeout_s,
                 "Seconds that clients have to come back after a restart")
      ->check(CLI::Range(1, 86'400))
      ->capture_default_str();
}

std::optional<unsigned> parse_number(const std::string& text, int base, unsigned max) {
  char* end = nullptr;
  const unsigned long value = std::strtoul(text.c_str(), &end, base);
  return text.empty() || *end != '\0' || value > max ? std::nullopt
                                                     : std::optional(static_cast<unsigned>(value));
}

Result<> apply(const CLI::App& app, const Flags& flags, Settings& settings) {
  std::set<PortName> ports;
  for (const std::string& text : flags.devices) {
    const size_t colon = text.find(':');
    const auto number =
        colon == std::string::npos ? flags.port : parse_number(text.substr(colon + 1), 10, 255);
    const std::string device = text.substr(0, colon);
    if (!number || device.empty() || device.find('/') != std::string::npos)
      return fail("-d {}: expected DEVICE or DEVICE:PORT", text);
    ports.insert({device, *number});
  }
  if (ports.empty() && !settings.all_devices) return fail("no device given; name one with -d, or see -h");
  settings.ports.assign(ports.begin(), ports.end());
  settings.instance = ports.empty() ? "all" : ports.begin()->to_string();

  const auto mode = parse_number(flags.socket_mode, 8, 0777);
  if (!mode) return fail("--socket-mode {}: expected octal permissions, such as 0660", flags.socket_mode);
  settings.guest_socket.mode = *mode;
  if (!flags.socket_group.empty()) {
    const group* entry = ::getgrnam(flags.socket_group.c_str());
    settings.guest_socket.group =
        entry ? entry->gr_gid : parse_number(flags.socket_group, 10, UINT32_MAX - 1);
    if (!settings.guest_socket.group)
      return fail("--socket-group {}: no such group; see 'getent group'", flags.socket_group);
    if (app.count("--socket-mode") == 0) settings.guest_socket.mode = 0660;
  }
  settings.program_socket = settings.guest_socket;

  for (const std::string& text : flags.managed_prefixes) {
    const auto prefix = GidPrefix::parse(text);
    if (!prefix)
      return fail("--manage-addresses {}: expected a prefix, such as 192.0.2.0/24 or fe80::/64", text);
    settings.managed_prefixes.push_back(*prefix);
  }
  settings.return_timeout = std::chrono::seconds(flags.return_timeout_s);
  settings.simulate = settings.simulate || !settings.wire_prefix.empty();
  if (settings.runtime_dir.empty()) settings.runtime_dir = kDefaultRuntimeDir;
  return {};
}

}  // namespace

Result<std::variant<Settings, Printout>> load_settings(int argc, const char* const* argv) {
  CLI::App app("Shares the RDMA connection manager among QEMU guests and programs.");
  Flags flags;
  Settings settings;
  declare(app, flags, settings);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Printout{app.help()};
  } catch (const CLI::CallForVersion& version) {
    return Printout{std::string(version.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    return tl::unexpected(Error{std::string(error.what()) + "; see -h", kExitUsage});
  }
  if (const auto applied = apply(app, flags, settings); !applied)
    return tl::unexpected(Error{applied.error().message, kExitUsage});
  return settings;
}

}  // namespace madmux
