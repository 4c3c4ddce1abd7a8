#include <getopt.h>

#include <fstream>
#include <iostream>

#include "src/base/result.hpp"
#include "src/base/text.hpp"
#include "tools/sim/player.hpp"

namespace madmux::sim {
namespace {

constexpr const char* kUsage = R"(Usage: madmux-sim [OPTION...] [SCRIPT...]
Plays guests and peers against madmuxd, and prints their CM messages.

  -s, --socket PATH      the daemon's guest socket, PREFIX-DEVICE-PORT
  -w, --wire PATH        listen here for madmuxd --wire, and play peers on it
  -e, --execute TEXT     run these statements, separated by ';'
  -t, --timeout SECONDS  how long each statement may wait (default 10)
  -q, --quiet            print no messages, only reports and failures
  -h, --help             show this text
  -V, --version          show the version

A SCRIPT of '-' is standard input. For example:

  guest a 192.0.2.10; guest b 192.0.2.11
  a send REQ to=192.0.2.11 service=tcp:7471
  b expect REQ; b send REJ; a expect REJ reason=28

The exit status is 1 if an expectation fails, and 2 for a mistake. See madmux-sim(1).
)";

struct Invocation {
  StageSettings settings;
  std::vector<Statement> statements;

  void append(const std::string& name, const std::string& text) {
    for (Statement& statement : parse_script(name, text)) statements.push_back(std::move(statement));
  }
};

std::string read_script(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path);
  std::istream& input = path == "-" ? std::cin : file;
  std::string text;
  for (std::string line; std::getline(input, line);) text += line + '\n';
  if (!input.eof()) throw std::invalid_argument(fmt::format("cannot read {}: {}", path, errno_text()));
  return text;
}

// Nothing if there is nothing more to do.
std::optional<Invocation> parse_arguments(int argc, char** argv) {
  static const option options[] = {
      {"socket", required_argument, nullptr, 's'},  {"wire", required_argument, nullptr, 'w'},
      {"execute", required_argument, nullptr, 'e'}, {"timeout", required_argument, nullptr, 't'},
      {"quiet", no_argument, nullptr, 'q'},         {"help", no_argument, nullptr, 'h'},
      {"version", no_argument, nullptr, 'V'},       {}};
  // The leading '-' keeps scripts and -e in their order.
  constexpr int kScript = 1;
  Invocation invocation;
  for (int flag; (flag = ::getopt_long(argc, argv, "-s:w:e:t:qhV", options, nullptr)) != -1;) {
    switch (flag) {
      case kScript: invocation.append(optarg, read_script(optarg)); break;
      case 'e': invocation.append("-e", optarg); break;
      case 's': invocation.settings.guest_socket = optarg; break;
      case 'w': invocation.settings.wire_socket = optarg; break;
      case 't': invocation.settings.timeout = parse_seconds(optarg); break;
      case 'q': invocation.settings.quiet = true; break;
      case 'h': fmt::print("{}", kUsage); return std::nullopt;
      case 'V': fmt::print("madmux-sim {}\n", MADMUX_VERSION); return std::nullopt;
      default: throw std::invalid_argument("see --help");
    }
  }
  for (int i = optind; i < argc; ++i) invocation.append(argv[i], read_script(argv[i]));
  if (invocation.statements.empty())
    throw std::invalid_argument("give a script, or statements with -e; see --help");
  return invocation;
}

}  // namespace
}  // namespace madmux::sim

int main(int argc, char** argv) {
  using namespace madmux;
  constexpr size_t kQuotedBytes = 100;
  std::string context;
  const auto report = [&](const std::exception& error, int status) {
    fmt::print(stderr, "madmux-sim: {}\n", printable(context + error.what()));
    return status;
  };
  try {
    const auto invocation = sim::parse_arguments(argc, argv);
    if (!invocation) return 0;
    sim::Player player(invocation->settings);
    for (const sim::Statement& statement : invocation->statements) {
      context = fmt::format("{}: {}: ", statement.place, statement.text.substr(0, kQuotedBytes));
      player.run(statement);
    }
  } catch (const std::invalid_argument& error) {
    return report(error, kExitUsage);
  } catch (const std::runtime_error& error) {
    return report(error, kExitFailure);
  }
  return 0;
}
