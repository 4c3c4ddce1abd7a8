#include <CLI/CLI.hpp>

#include "src/base/result.hpp"
#include "tools/sim/runner.hpp"
#include "tools/sim/transcribe.hpp"

namespace madmux::sim {
namespace {

constexpr const char* kDescription =
    R"(Tests an RDMA CM: sends CM messages from a script or a capture, and checks the answers.

  madmux-sim [OPTION...] [SCRIPT...]
  madmux-sim -d DEVICE --conformance ADDRESS:PORT [OPTION...] [SCRIPT...]
  madmux-sim --decode CAPTURE | --to-script CAPTURE [OPTION...] [EXCHANGE...]
)";

constexpr const char* kFooter = R"(A SCRIPT or CAPTURE of '-' is standard input. For example:

  guest a 192.0.2.10; guest b 192.0.2.11
  a send REQ to=192.0.2.11 service=tcp:7471
  b expect REQ; b send REJ; a expect REJ reason=28

The exit status is 1 if an expectation fails, and 2 for a mistake. See madmux-sim(1).)";

// Any option may be repeated, and they take effect in the order given: scripts and -e run in that order.
class CommandLine {
 public:
  using Take = std::function<void(const Word&)>;

  CommandLine() {
    app_.set_version_flag("-V,--version", "madmux-sim " MADMUX_VERSION);
    app_.footer(kFooter);
  }

  void begin_group(const char* title) { app_.option_defaults()->group(title); }
  void flag(const char* names, const char* help, bool& target) {
    app_.add_flag(names, target, help)->disable_flag_override();
  }
  CLI::Option* option(const char* names, const char* value, const char* help, Take take) {
    CLI::Option* added = app_.add_option(names)->description(help)->option_text(value)->take_all();
    takers_[added] = std::move(take);
    return added;
  }
  void option(const char* names, const char* value, const char* help, std::string& target) {
    option(names, value, help, [&target](const Word& word) { target = word.text; });
  }

  // False if it has printed the help or the version.
  bool parse(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return false;
    } catch (const CLI::ParseError& error) {
      throw std::invalid_argument(fmt::format("{}; see --help", error.what()));
    }
    std::map<const CLI::Option*, size_t> taken;
    for (const CLI::Option* given : app_.parse_order()) {
      if (takers_.contains(given)) takers_.at(given)({given->results().at(taken[given]++)});
    }
    return true;
  }

 private:
  CLI::App app_{kDescription, "madmux-sim"};
  std::map<const CLI::Option*, Take> takers_;
};

struct Invocation {
  RunRequest request;
  std::optional<std::string> capture;  // to print
  bool as_script = false;
  std::vector<Gid> played;
};

Endpoint parse_endpoint(const Word& word) {
  const size_t colon = word.text.rfind(':');
  const bool bracketed = word.text.starts_with('[') && word.text.find("]:") + 1 == colon;
  if (colon == std::string::npos || (!bracketed && word.text.find(':') != colon))
    reject(word, "ADDRESS:PORT; put an IPv6 address in brackets");
  return {parse_gid(bracketed ? word.part(1, colon - 2) : word.part(0, colon)),
          static_cast<uint16_t>(parse_number(word.part(colon + 1), UINT16_MAX))};
}

Format parse_format(const Word& word) {
  if (word.text != "text" && word.text != "tap" && word.text != "json") reject(word, "text, tap or json");
  return word.text == "tap" ? Format::Tap : word.text == "json" ? Format::Json : Format::Text;
}

void define(RunRequest& request, const Word& word) {
  const size_t equals = word.text.find('=');
  if (equals == std::string::npos) reject(word, "NAME=TEXT");
  Variables::check_name(word.part(0, equals));
  request.defines[word.text.substr(0, equals)] = word.text.substr(equals + 1);
}

void declare_where(CommandLine& line, Settings& settings) {
  line.begin_group("Where");
  line.option("-s,--socket", "PATH", "madmuxd's guest socket, PREFIX-DEVICE-PORT, for guests",
              settings.guest_socket);
  line.option("-w,--wire", "PATH", "Listen here for madmuxd --wire, and play peers on it",
              settings.wire_socket);
  line.option("-d,--device", "DEVICE", "Play peers on this RoCE device, as its CM; needs no daemon",
              settings.device);
  line.option(
      "-p,--port", "NUMBER", "The device's port (default: its first active one)",
      [&](const Word& word) { settings.port = static_cast<unsigned>(parse_number(word, UINT8_MAX)); });
}

void declare_what(CommandLine& line, RunRequest& request) {
  static constexpr size_t kJobsMax = 32;
  Settings& settings = request.settings;
  line.begin_group("What");
  line.option("SCRIPT", "...", "Scripts to run, or the exchanges of a capture to print",
              [&](const Word& word) {
                request.sources.push_back({word.text, true});
              })
      ->allow_extra_args();
  line.option("-e,--execute", "TEXT", "Run these statements, separated by ';'", [&](const Word& word) {
    request.sources.push_back({word.text, false});
  });
  line.option("-D,--define", "NAME=TEXT", "Set a variable", [&](const Word& word) { define(request, word); });
  line.option("-t,--timeout", "SECONDS", "How long each statement may wait (default 10)",
              [&](const Word& word) { settings.timeout = parse_seconds(word); });
  line.option("--seed", "NUMBER", "Bring back the faults of an earlier run",
              [&](const Word& word) { settings.seed = parse_number(word); });
  line.option("--map", "OLD=NEW", "Replace an address in captures",
              [&](const Word& word) { settings.address_map.merge(parse_address_map(word)); });
  line.flag("--check", "Only look for mistakes", settings.only_check);
  line.flag("--each", "Make each script a test of its own; a folder gives its *.sim", request.each);
  line.option("--conformance", "ADDRESS:PORT", "Run the suite against madmux-sim-app there",
              [&](const Word& word) { request.subject = parse_endpoint(word); });
  line.option("--only", "PATTERN", "Run only these tests",
              [&](const Word& word) { request.only.push_back(word.text); });
  line.option("--skip", "PATTERN", "Leave these tests out",
              [&](const Word& word) { request.skip.push_back(word.text); });
  line.flag("--list", "Name the tests", request.list);
  line.option("-j,--jobs", "NUMBER", "How many of the suite run at once (default 8)",
              [&](const Word& word) { request.jobs = std::max<size_t>(1, parse_number(word, kJobsMax)); });
}

void declare_output(CommandLine& line, Invocation& invocation) {
  RunRequest& request = invocation.request;
  const auto print = [&invocation](bool as_script) {
    return [&invocation, as_script](const Word& word) {
      invocation.capture = word.text;
      invocation.as_script = as_script;
    };
  };
  line.begin_group("Output");
  line.flag("-q,--quiet", "Print no messages, only reports and failures", request.settings.quiet);
  line.flag("-v,--verbose", "Print the messages of tests that pass, and every decoded field",
            request.verbose);
  line.option("--format", "FORMAT", "text, tap or json",
              [&](const Word& word) { request.format = parse_format(word); });
  line.option("--capture", "FILE", "Write the run's messages as a pcap", request.settings.capture_file);
  line.option("--decode", "CAPTURE", "Print a pcap, pcapng or text capture", print(false));
  line.option("--to-script", "CAPTURE", "Print a script that plays one side of it", print(true));
  line.option("--play", "ADDRESS", "That side (default: whoever speaks first)",
              [&](const Word& word) { invocation.played.push_back(parse_gid(word)); });
}

// What could be read of a damaged file is printed before the complaint.
int print_capture(const Invocation& invocation) {
  const RunRequest& request = invocation.request;
  const Recording recording = read_recording(*invocation.capture);
  std::vector<Word> exchanges;
  for (const Source& source : request.sources) exchanges.push_back({source.text});
  const auto messages =
      choose_messages(recording.messages, *invocation.capture, exchanges, request.settings.address_map);
  if (invocation.as_script) {
    print_as_script(messages, invocation.played);
  } else {
    print_decoded(messages, request.format == Format::Json ? Detail::Json
                            : request.verbose              ? Detail::Fields
                                                           : Detail::Line);
  }
  if (!recording.damage.empty()) throw std::invalid_argument(recording.damage);
  return 0;
}

int run_command_line(int argc, char** argv) {
  Invocation invocation;
  CommandLine line;
  declare_where(line, invocation.request.settings);
  declare_what(line, invocation.request);
  declare_output(line, invocation);
  if (!line.parse(argc, argv)) return 0;
  const Settings& settings = invocation.request.settings;
  if (!settings.device.empty() && !settings.wire_socket.empty())
    throw std::invalid_argument("give --device or --wire, not both");
  if (!invocation.played.empty() && !invocation.as_script)
    throw std::invalid_argument("--play needs --to-script");
  const int status = invocation.capture ? print_capture(invocation) : run(invocation.request);
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the output: " + errno_text());
  return status;
}

}  // namespace
}  // namespace madmux::sim

int main(int argc, char** argv) {
  using namespace madmux;
  try {
    return sim::run_command_line(argc, argv);
  } catch (const sim::Problem& problem) {
    return sim::report_problem(problem, std::nullopt);
  } catch (const std::exception& error) {
    return sim::report_problem(sim::Problem::of(error), std::nullopt);
  }
}
