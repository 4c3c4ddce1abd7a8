#include <getopt.h>

#include "src/base/result.hpp"
#include "tools/sim/runner.hpp"
#include "tools/sim/transcribe.hpp"

namespace madmux::sim {
namespace {

constexpr const char* kUsage = R"(Usage: madmux-sim [OPTION...] [SCRIPT...]
       madmux-sim -d DEVICE --conformance ADDRESS:PORT [OPTION...] [SCRIPT...]
       madmux-sim --decode CAPTURE | --to-script CAPTURE [OPTION...] [EXCHANGE...]
Tests an RDMA CM: sends CM messages from a script or a capture, and checks the answers.

Where:
  -s, --socket PATH      madmuxd's guest socket, PREFIX-DEVICE-PORT, for guests
  -w, --wire PATH        listen here for madmuxd --wire, and play peers on it
  -d, --device DEVICE    play peers on this RoCE device, as its CM; needs no daemon
  -p, --port NUMBER      the device's port (default: its first active one)
What:
  -e, --execute TEXT     run these statements, separated by ';'
  -D, --define NAME=TEXT set a variable
  -t, --timeout SECONDS  how long each statement may wait (default 10)
      --seed NUMBER      bring back the faults of an earlier run
      --map OLD=NEW      replace an address in captures
      --check            only look for mistakes
      --each             make each script a test of its own; a folder gives its *.sim
      --conformance ADDRESS:PORT
                         run the suite against madmux-sim-app there
      --only PATTERN, --skip PATTERN, --list
                         choose among the tests, or name them
  -j, --jobs NUMBER      how many of the suite run at once (default 8)
Output:
  -q, --quiet            print no messages, only reports and failures
  -v, --verbose          print the messages of tests that pass, and every decoded field
      --format FORMAT    text, tap or json
      --capture FILE     write the run's messages as a pcap
      --decode CAPTURE   print a pcap, pcapng or text capture
      --to-script CAPTURE
                         print a script that plays one side of it
      --play ADDRESS     that side (default: whoever speaks first)
  -h, --help             show this text
  -V, --version          show the version

A SCRIPT or CAPTURE of '-' is standard input. For example:

  guest a 192.0.2.10; guest b 192.0.2.11
  a send REQ to=192.0.2.11 service=tcp:7471
  b expect REQ; b send REJ; a expect REJ reason=28

The exit status is 1 if an expectation fails, and 2 for a mistake. See madmux-sim(1).
)";

enum Flag {
  kOperand = 1,
  kSeed = 256,
  kMap,
  kCheck,
  kEach,
  kConformance,
  kOnly,
  kSkip,
  kList,
  kFormat,
  kCapture,
  kDecode,
  kToScript,
  kPlay
};

constexpr option kOptions[] = {{"socket", required_argument, nullptr, 's'},
                               {"wire", required_argument, nullptr, 'w'},
                               {"device", required_argument, nullptr, 'd'},
                               {"port", required_argument, nullptr, 'p'},
                               {"execute", required_argument, nullptr, 'e'},
                               {"define", required_argument, nullptr, 'D'},
                               {"timeout", required_argument, nullptr, 't'},
                               {"jobs", required_argument, nullptr, 'j'},
                               {"quiet", no_argument, nullptr, 'q'},
                               {"verbose", no_argument, nullptr, 'v'},
                               {"help", no_argument, nullptr, 'h'},
                               {"version", no_argument, nullptr, 'V'},
                               {"seed", required_argument, nullptr, kSeed},
                               {"map", required_argument, nullptr, kMap},
                               {"check", no_argument, nullptr, kCheck},
                               {"each", no_argument, nullptr, kEach},
                               {"conformance", required_argument, nullptr, kConformance},
                               {"only", required_argument, nullptr, kOnly},
                               {"skip", required_argument, nullptr, kSkip},
                               {"list", no_argument, nullptr, kList},
                               {"format", required_argument, nullptr, kFormat},
                               {"capture", required_argument, nullptr, kCapture},
                               {"decode", required_argument, nullptr, kDecode},
                               {"to-script", required_argument, nullptr, kToScript},
                               {"play", required_argument, nullptr, kPlay},
                               {}};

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

void take_flag(Invocation& invocation, int flag, const Word& value) {
  constexpr size_t kJobsMax = 32;
  RunRequest& request = invocation.request;
  Settings& settings = request.settings;
  switch (flag) {
    case kOperand:
    case 'e': request.sources.push_back({value.text, flag == kOperand}); break;
    case 's': settings.guest_socket = value.text; break;
    case 'w': settings.wire_socket = value.text; break;
    case 'd': settings.device = value.text; break;
    case 'p': settings.port = static_cast<unsigned>(parse_number(value, UINT8_MAX)); break;
    case 't': settings.timeout = parse_seconds(value); break;
    case 'q': settings.quiet = true; break;
    case 'v': request.verbose = true; break;
    case 'D': define(request, value); break;
    case 'j': request.jobs = std::max<size_t>(1, parse_number(value, kJobsMax)); break;
    case kSeed: settings.seed = parse_number(value); break;
    case kMap: settings.address_map.merge(parse_address_map(value)); break;
    case kCheck: settings.only_check = true; break;
    case kCapture: settings.capture_file = value.text; break;
    case kEach: request.each = true; break;
    case kConformance: request.subject = parse_endpoint(value); break;
    case kOnly: request.only.push_back(value.text); break;
    case kSkip: request.skip.push_back(value.text); break;
    case kList: request.list = true; break;
    case kFormat: request.format = parse_format(value); break;
    case kPlay: invocation.played.push_back(parse_gid(value)); break;
    case kDecode:
    case kToScript:
      invocation.capture = value.text;
      invocation.as_script = flag == kToScript;
      break;
    default: throw std::invalid_argument("see --help");
  }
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
  // The leading '-' keeps scripts and -e in their order.
  for (int flag; (flag = ::getopt_long(argc, argv, "-s:w:d:p:e:D:t:j:qvhV", kOptions, nullptr)) != -1;) {
    if (flag == 'h') return fmt::print("{}", kUsage), 0;
    if (flag == 'V') return fmt::print("madmux-sim {}\n", MADMUX_VERSION), 0;
    take_flag(invocation, flag, {optarg ? optarg : ""});
  }
  for (int i = optind; i < argc; ++i) take_flag(invocation, kOperand, {argv[i]});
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
