#include <CLI/CLI.hpp>
#include <clocale>

#include "src/config/command_line.hpp"
#include "src/config/values.hpp"
#include "src/control/filter.hpp"
#include "tools/ctl/columns.hpp"
#include "tools/ctl/commands.hpp"

namespace madmux::ctl {
namespace {

struct Verb {
  std::string_view name;
  Result<> (*run)(const Options&);
  std::string_view options;  // besides kCommonOptions, and kTableOptions if it has columns
  const char* summary;
  std::string_view states{};
  std::string_view operands{};
};

constexpr std::string_view kCommonOptions = "--runtime-dir --daemon --timeout --version --help";
constexpr std::string_view kTableOptions = "--output --noheadings --sort --reverse";
constexpr std::string_view kFilters = "--json --port --gid --pid --name --state --service";

constexpr std::array<Verb, 18> kVerbs{{
    {"doctor", doctor, "--json --port --gid --pid --name --service --config",
     "Find what is wrong, and say what mends it", "", "[NAME|ADDRESS]"},
    {"status", list, "--json", "One line for each daemon"},
    {"top", top, "--port --gid --pid --name --state --count --interval",
     "A live view of the busiest clients; q ends it", "connected away"},
    {"ports", list, "--json --port --gid --state", "Ports, and why one is not open", "active down closed"},
    {"clients", list, "--json --port --gid --pid --name --state", "Guests and programs", "connected away"},
    {"connections", list, kFilters, "Connections, with their creators and owners",
     "req_sent req_received rep_sent rep_received established closing sidr_sent sidr_received resolving "
     "connecting unknown"},
    {"listeners", list, "--json --gid --pid --name --service", "Who listens on which port"},
    {"sessions", list, kFilters, "Programs' groups of connections", "connecting established closing closed"},
    {"refusals", list, "--json --port --gid --pid --name --service",
     "Connections that failed, and what was refused or dropped"},
    {"stats", stats, "--json", "Counters by message kind and by reason"},
    {"metrics", metrics, "", "Counters and gauges for Prometheus"},
    {"trace", trace, "--json --port --gid --pid --name --count",
     "Show each MAD, or each call and event of the kernel's CM"},
    {"capture", capture, "--port --gid --pid --name --count", "Write the MADs to a pcap file; - is stdout",
     "", "FILE"},
    {"disconnect", disconnect, "", "End connections, and tell both ends", "", "ID..."},
    {"kick", kick, "--gid --pid --name", "Close clients' sockets", "", "[ID|NAME|ADDRESS]..."},
    {"config", show_config, "--json", "Print the settings that are in force"},
    {"reload", reload, "--json", "Read the config file again, and say what changed"},
    {"help", nullptr, "", "Describe a command", "", "[COMMAND]"},
}};

struct Flags {
  std::string gid;
  unsigned timeout_s = 30;
  double interval_s = 2;
};

bool has_word(std::string_view words, const std::string& word) {
  return word.find(' ') == std::string::npos &&
         fmt::format(" {} ", words).find(" " + word + " ") != std::string::npos;
}

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

bool takes(const Verb& verb, const CLI::Option& option) {
  const std::string name = option.get_name();
  return has_word(kCommonOptions, name) || has_word(verb.options, name) ||
         (has_word(kTableOptions, name) && !columns_of(verb.name).empty());
}

// The options belong to the program, so that they may stand before the command; CLI11 would show none here.
std::string help_for(const Verb& verb, const CLI::App& app) {
  std::string text = fmt::format("{}\nUsage: madmuxctl {} [OPTIONS] {}\n\nOptions:\n", verb.summary,
                                 verb.name, verb.operands);
  for (const CLI::Option* option : app.get_options()) {
    if (!takes(verb, *option)) continue;
    const std::string operand = option->get_expected_max() > 0 ? option->get_option_text() : "";
    text += fmt::format("  {:<22} {}\n", option->get_name(false, true) + " " + operand,
                        option->get_description());
  }
  if (!verb.states.empty()) text += fmt::format("\nStates: {}\n", verb.states);
  if (const Columns columns = columns_of(verb.name); !columns.empty())
    text += fmt::format("\nColumns: {}\n", names_of(columns));
  return text;
}

void declare(CLI::App& app, Options& options, Flags& flags) {
  const CLI::Validator not_empty([](const std::string& text) { return text.empty() ? "it is empty" : ""; },
                                 "");
  const auto positive = CLI::Range(1, INT32_MAX);
  const auto add = [&](const char* name, const char* operand, auto& value, const char* meaning) {
    return app.add_option(name, value, meaning)->option_text(operand);
  };
  app.fallthrough()->require_subcommand(0, 1);
  app.set_version_flag("--version", "madmuxctl " MADMUX_VERSION);
  add("--port", "DEVICE[:PORT]", options.port, "Only this device or port")->check(not_empty);
  add("--gid", "ADDRESS[/LENGTH]", flags.gid, "Only this GID, address or prefix, at either end");
  add("--name", "NAME", options.name, "Only this VM or command; may be a pattern")->check(not_empty);
  add("--pid", "PID", options.pid, "Only what this process created or owns")->check(positive);
  add("--service", "SERVICE", options.service, "Only this one: 7471, tcp:7471 or an ID in hex");
  add("--state", "STATE", options.state, "Only this state")->check(not_empty);
  add("-o,--output", "[+]LIST", options.columns, "Show these columns; with +, the others too")
      ->check(not_empty);
  app.add_flag("-n,--noheadings", options.no_headings, "Leave out the heading");
  add("-x,--sort", "COLUMN", options.sort, "Sort by this column")->check(not_empty);
  app.add_flag("--reverse", options.reverse, "Sort the greatest first");
  app.add_flag("--json", options.json, "Print JSON");
  add("--count", "N", options.count, "End after N MADs, or N frames of top")->check(positive);
  add("--interval", "SECONDS", flags.interval_s, "Between frames of top (default 2)")
      ->check(CLI::Range(0.1, 3600.0));
  add("--config", "FILE", options.config_file, "What doctor reads while no daemon answers")->check(not_empty);
  add("--runtime-dir", "DIR", options.runtime_dir, "Default: $MADMUX_RUNTIME_DIR, or /run/madmux");
  add("--daemon", "NAME", options.daemon, "Ask only this daemon")->check(not_empty);
  add("--timeout", "SECONDS", flags.timeout_s, "How long a daemon may be silent (default 30)")
      ->check(CLI::Range(1, 86400));
  for (const Verb& verb : kVerbs) {
    CLI::App* sub = app.add_subcommand(std::string(verb.name), verb.summary);
    sub->formatter_fn(
        [&](const CLI::App*, const std::string&, CLI::AppFormatMode) { return help_for(verb, app); });
    if (!verb.operands.empty())
      sub->add_option("OPERAND", options.operands)->required(!verb.operands.starts_with('['));
  }
}

tl::unexpected<Error> unknown_command(const std::string& word) {
  std::array<std::string_view, kVerbs.size()> names;
  std::ranges::transform(kVerbs, names.begin(), &Verb::name);
  const auto meant = likely_meant(word, names);
  return misuse("there is no command '{}'; {}", word,
                meant ? fmt::format("did you mean {}?", *meant) : "madmuxctl help lists them");
}

tl::unexpected<Error> explain_mistake(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<std::string> words = app.remaining(true);
  if (app.get_subcommands().empty() && !words.empty() && !words.front().starts_with('-'))
    return unknown_command(words.front());
  std::vector<std::string_view> names;
  for (const CLI::Option* option : app.get_options())
    names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
  for (const std::string& word : words) {
    const std::string typed = word.substr(0, word.find('='));
    if (const auto meant = typed.starts_with("--") ? likely_meant(typed.substr(2), names) : std::nullopt)
      return misuse("there is no option {}; did you mean --{}?", typed, *meant);
  }
  return misuse("{}; see madmuxctl help", error.what());
}

Result<> help(const CLI::App& app, const std::vector<std::string>& topics) {
  if (topics.empty()) print(app.get_formatter()->make_help(&app, "madmuxctl", CLI::AppFormatMode::Normal));
  for (const std::string& topic : topics) {
    const auto* verb = std::ranges::find(kVerbs, topic, &Verb::name);
    if (verb == kVerbs.end()) return unknown_command(topic);
    print(help_for(*verb, app));
  }
  return {};
}

Result<> complete(const CLI::App& app, const Verb& verb, const Flags& flags, Options& options) {
  for (const CLI::Option* option : app.get_options()) {
    if (option->count() > 0 && !takes(verb, *option))
      return misuse("{0} does not take {1}; see madmuxctl help {0}", verb.name, option->get_name());
  }
  options.state = lower_case(options.state);
  if (!options.state.empty() && !has_word(verb.states, options.state))
    return misuse("{} have no state '{}'; give one of: {}", verb.name, options.state, verb.states);
  if (verb.run == capture && options.operands.size() > 1)
    return misuse("capture writes one file; give only one");
  options.gid = GidPrefix::parse(flags.gid);
  if (app.count("--gid") > 0 && !options.gid)
    return misuse("'{}' is not a GID; give an IPv6 or IPv4 address, or a prefix", flags.gid);
  options.service = lower_case(options.service);
  if (app.count("--service") > 0 && !ServiceChoice::parse(options.service))
    return misuse("'{}' is not a service; give one as 7471, tcp:7471, udp:7471 or 0x1061d2f",
                  options.service);
  if (options.json && (options.no_headings || !options.columns.empty()))
    return misuse("--output and --noheadings are for tables; --json always has every key");
  if (options.reverse && options.sort.empty()) return misuse("--reverse needs --sort COLUMN");
  if (const size_t colon = options.port.rfind(':'); colon != std::string::npos) options.port[colon] = '-';

  if (options.runtime_dir.empty()) options.runtime_dir = usual_runtime_dir();
  options.command = verb.name;
  options.timeout = std::chrono::seconds(flags.timeout_s);
  options.interval = std::chrono::milliseconds(std::llround(flags.interval_s * 1000));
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
    return explain_mistake(app, error);
  }
  for (const Verb& verb : kVerbs) {
    if (!app.got_subcommand(std::string(verb.name))) continue;
    if (!verb.run) return help(app, options.operands);
    return complete(app, verb, flags, options).and_then([&] { return verb.run(options); });
  }
  return misuse("no command given; try status, or see madmuxctl help");
}

}  // namespace

std::string usual_runtime_dir() {
  const char* inherited = std::getenv("MADMUX_RUNTIME_DIR");
  return inherited && *inherited ? inherited : kDefaultRuntimeDir;
}

}  // namespace madmux::ctl

int main(int argc, char** argv) {
  using namespace madmux;
  std::setlocale(LC_CTYPE, "C.UTF-8");      // for the widths of names
  static std::array<char, 1 << 16> buffer;  // a listing may have most of a gigabyte
  std::setvbuf(stdout, buffer.data(), _IOFBF, buffer.size());
  Result<> done = ctl::run(argc, argv);
  if (!done && !done.error().message.empty()) ctl::warn(done.error().message);
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) {
    ctl::warn("the output is incomplete: it could not be written; check for a full disk");
    return kExitFailure;
  }
  return done ? 0 : done.error().exit_status;
}
