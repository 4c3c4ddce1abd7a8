#include <CLI/CLI.hpp>
#include <clocale>

#include "src/config/command_line.hpp"
#include "tools/ctl/commands.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {
namespace {

struct Command {
  const char* name;
  Result<> (*run)(const Options&);
  const char* options;  // of kSelectiveOptions, those that it takes
  const char* summary;
  const char* operand = nullptr;
  const char* states = nullptr;
};

constexpr std::array kSelectiveOptions{"--json", "--port", "--gid", "--pid", "--state", "--count"};
constexpr const char* kListingOptions = "--json --port --gid --pid --state";

constexpr std::array<Command, 13> kCommands{{
    {"status", list, "--json", "One line for each daemon"},
    {"ports", list, "--json --port --gid --state", "Ports, and why one is not open", nullptr,
     "active down closed"},
    {"clients", list, kListingOptions, "Guests and programs", nullptr, "connected away"},
    {"connections", list, kListingOptions, "Connections, with their creators and owners", nullptr,
     "req_sent req_received rep_sent rep_received established closing sidr_sent sidr_received"},
    {"listeners", list, "--json --gid --pid", "What programs listen for"},
    {"sessions", list, kListingOptions, "Programs' groups of connections"},
    {"stats", stats, "--json", "Counters by message kind and by reason"},
    {"metrics", metrics, "", "Counters and gauges for Prometheus"},
    {"trace", trace, "--json --port --gid --count", "Show each MAD and what becomes of it"},
    {"capture", capture, "--port --gid --count", "Write the MADs to a pcap FILE; - is standard output",
     "FILE"},
    {"disconnect", act, "", "End the connections with these IDs, and tell both ends", "ID"},
    {"kick", act, "", "Close the sockets of the clients with these IDs", "ID"},
    {"doctor", doctor, "--json --port --gid",
     "Check the host and the daemons, and say what mends each fault"},
}};

struct Flags {
  std::string gid;
  unsigned timeout_s = 30;
};

bool has_word(std::string_view words, const std::string& word) {
  return fmt::format(" {} ", words).find(" " + word + " ") != std::string::npos;
}

template <typename... Args>
tl::unexpected<Error> misuse(fmt::format_string<Args...> format, Args&&... args) {
  return tl::unexpected(Error{fmt::format(format, std::forward<Args>(args)...), kExitUsage});
}

void declare(CLI::App& app, Options& options, Flags& flags) {
  const CLI::Validator not_empty([](const std::string& text) { return text.empty() ? "it is empty" : ""; },
                                 "");
  const auto positive = CLI::Range(1, INT32_MAX).description("");
  app.fallthrough()->require_subcommand(0, 1);
  app.set_version_flag("--version", "madmuxctl " MADMUX_VERSION);
  app.add_option("--runtime-dir", options.runtime_dir,
                 "The daemons' (default $MADMUX_RUNTIME_DIR or /run/madmux)")
      ->type_name("DIR");
  app.add_option("--daemon", options.daemon, "Ask only this daemon")->type_name("NAME")->check(not_empty);
  app.add_option("--timeout", flags.timeout_s, "How long a daemon may be silent (default 30)")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 86400).description(""));
  app.add_flag("--json", options.json, "Print JSON");
  app.add_option("--port", options.port, "Only this device or port")
      ->type_name("DEVICE[:PORT]")
      ->check(not_empty);
  app.add_option("--gid", flags.gid, "Only this GID or IP address, at either end")->type_name("GID");
  app.add_option("--pid", options.pid, "Only what this process created or owns")
      ->type_name("PID")
      ->check(positive);
  app.add_option("--state", options.state, "Only this state")->type_name("STATE")->check(not_empty);
  app.add_option("--count", options.count, "End a trace or capture after N MADs")
      ->type_name("N")
      ->check(positive);
  for (const Command& command : kCommands) {
    CLI::App* sub = app.add_subcommand(command.name, command.summary);
    std::string footer = fmt::format("Takes --runtime-dir --daemon --timeout {}", command.options);
    if (command.states) footer += fmt::format("\nStates: {}", command.states);
    sub->footer(footer);
    if (command.operand) sub->add_option(command.operand, options.operands)->type_name("")->required();
  }
}

Result<> complete(const CLI::App& app, const Command& command, const Flags& flags, Options& options) {
  for (const char* option : kSelectiveOptions) {
    if (app.count(option) > 0 && !has_word(command.options, option))
      return misuse("{0} does not take {1}; see madmuxctl {0} --help", command.name, option);
  }
  if (command.states && !options.state.empty() && !has_word(command.states, options.state))
    return misuse("{} have no state '{}'; give one of: {}", command.name, options.state, command.states);
  if (command.run == capture && options.operands.size() > 1)
    return misuse("capture writes one file; give only one");
  options.gid = Gid::parse(flags.gid);
  if (app.count("--gid") > 0 && !options.gid)
    return misuse("'{}' is not a GID; give an IPv6 or IPv4 address", flags.gid);
  if (const size_t colon = options.port.rfind(':'); colon != std::string::npos) options.port[colon] = '-';

  const char* inherited = std::getenv("MADMUX_RUNTIME_DIR");
  if (options.runtime_dir.empty())
    options.runtime_dir = inherited && *inherited ? inherited : kDefaultRuntimeDir;
  options.command = command.name;
  options.timeout = std::chrono::seconds(flags.timeout_s);
  return {};
}

Result<> run(int argc, const char* const* argv) {
  CLI::App app("Shows and manages the madmuxd daemons of this host.", "madmuxctl");
  Options options;
  Flags flags;
  declare(app, options, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // for help or the version
    app.exit(request);
    return {};
  } catch (const CLI::ParseError& error) {
    return misuse("{}; see madmuxctl --help", error.what());
  }
  for (const Command& command : kCommands) {
    if (app.got_subcommand(command.name))
      return complete(app, command, flags, options).and_then([&] { return command.run(options); });
  }
  return misuse("no command given; try status, or see madmuxctl --help");
}

}  // namespace
}  // namespace madmux::ctl

int main(int argc, char** argv) {
  using namespace madmux;
  std::setlocale(LC_CTYPE, "C.UTF-8");  // for the widths of names
  Result<> done = ctl::run(argc, argv);
  if (!done && !done.error().message.empty()) ctl::warn(done.error().message);
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) {
    ctl::warn("the output is incomplete: it could not be written; check for a full disk");
    return kExitFailure;
  }
  return done ? 0 : done.error().exit_status;
}
