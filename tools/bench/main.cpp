#include <fmt/format.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <filesystem>

#include "src/base/result.hpp"
#include "src/base/text.hpp"
#include "tools/bench/measures.hpp"

namespace {

using namespace madmux::bench;

// In the build tree, or else where it is installed.
std::string find_companion(const char* in_build_tree, const char* installed) {
  const auto here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return std::filesystem::exists(here / in_build_tree) ? (here / in_build_tree).string() : installed;
}

int run(int argc, char** argv) {
  const std::vector<std::pair<std::string, void (*)(const Plan&)>> measures{
      {"ping-pong", measure_ping_pong},   {"crowds", measure_crowds}, {"neighbours", measure_bad_neighbours},
      {"throughput", measure_throughput}, {"burst", measure_burst},   {"restart", measure_restart},
      {"growth", measure_growth},         {"peak", measure_peak},     {"library", measure_library},
      {"features", measure_features}};
  Plan plan{{find_companion("../../src/daemon/madmuxd", "madmuxd"), "",
             find_companion("umad-stand-in.so", MODULE_DIR "/umad-stand-in.so"),
             find_companion("quiet-syslog.so", MODULE_DIR "/quiet-syslog.so")}};
  std::vector<std::string> chosen;
  CLI::App app("Measures madmuxd on a simulated wire, in turns with a bare relay and with rdmacm-mux.");
  app.add_option("measures", chosen, "What to measure (default: all)")->check(CLI::IsMember(measures));
  app.add_option("--daemon", plan.programs.madmuxd, "The madmuxd to measure");
  app.add_option("--peer", plan.programs.peer, "An rdmacm-mux binary to measure as well")
      ->check(CLI::ExistingFile);
  app.add_option("--device", plan.programs.device,
                 "Measure only throughput, through libibumad on this device");
  app.add_option("--rounds", plan.rounds, "Turns for each contender")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  app.add_option("--shrink", plan.divisor, "Divide sizes and durations by this")->check(CLI::Range(1, 1000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : madmux::kExitUsage;
  }
  if (!plan.programs.peer.empty()) plan.programs.peer = std::filesystem::absolute(plan.programs.peer);

  if (!plan.programs.device.empty()) chosen = {"throughput"};

  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  for (const auto& [name, measure] : measures) {
    if (chosen.empty() || std::find(chosen.begin(), chosen.end(), name) != chosen.end()) measure(plan);
    std::fflush(stdout);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "madmux-bench: {}\n", madmux::printable(error.what()));
    return madmux::kExitFailure;
  }
}
