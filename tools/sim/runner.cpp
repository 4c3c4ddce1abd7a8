#include "tools/sim/runner.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <filesystem>
#include <thread>

#include "src/base/text.hpp"

namespace madmux::sim {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLogLinesMax = 200, kUsualJobs = 8;

struct Test {
  Script script;
  Variables variables{};
  std::optional<uint16_t> own_port{};
  bool skipped = false;

  // It spends its time waiting for the subject's timers, so it starts at once, beside the others.
  bool is_slow() const { return script.name.starts_with("slow-"); }
};

bool matches(const std::string& name, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(
      patterns, [&](const std::string& one) { return ::fnmatch(one.c_str(), name.c_str(), 0) == 0; });
}

// Relative to the program, so that an installation can be moved. A build in a clone finds the clone's.
std::string find_suite() {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = (here / MADMUX_SUITE_DIR).lexically_normal();
  for (const fs::path& path : {installed, (here / "../../../tools/sim/conformance").lexically_normal()}) {
    if (fs::is_directory(path)) return path;
  }
  throw std::invalid_argument(
      fmt::format("cannot find {}; reinstall madmux, or name the suite's folder", installed.string()));
}

std::vector<std::string> scripts_at(const std::string& path) {
  if (!fs::is_directory(path)) return {path};
  std::vector<std::string> paths;
  for (const auto& entry : fs::directory_iterator(path)) {
    if (entry.path().extension() == ".sim") paths.push_back(entry.path());
  }
  if (paths.empty()) throw std::invalid_argument(path + " holds no *.sim file");
  std::ranges::sort(paths);
  return paths;
}

std::vector<Test> read_tests(const RunRequest& request, bool each) {
  std::vector<Source> sources = request.sources;
  if (sources.empty() && (request.subject || request.list)) sources.push_back({find_suite(), true});
  std::vector<Test> tests;
  for (const Source& source : sources) {
    for (const std::string& path :
         source.is_path&& each ? scripts_at(source.text) : std::vector{source.text}) {
      const std::string name = source.is_path ? fs::path(path).stem().string() : "-e";
      if (each && !request.only.empty() && !matches(name, request.only)) continue;
      Script script = source.is_path ? read_script(path) : parse_script("-e", path);
      script.name = name;
      if (each && script.nodes.empty()) throw std::invalid_argument(path + " has no statement");
      if (each || tests.empty()) {
        tests.push_back({.script = std::move(script), .skipped = matches(name, request.skip)});
      } else {
        std::ranges::move(script.nodes, std::back_inserter(tests[0].script.nodes));
      }
    }
  }
  if (tests.empty() && !request.only.empty())
    throw std::invalid_argument("--only matches no script; --list names them");
  if (tests.empty() || tests[0].script.nodes.empty())
    throw std::invalid_argument("give a script, or statements with -e; see --help");
  return tests;
}

// Each script of a conformance run gets two ports, so that they can share the subject.
void define_variables(std::vector<Test>& tests, const RunRequest& request) {
  std::map<std::string, std::string> defines = request.defines;
  if (const auto& subject = request.subject) {
    if (subject->port + 2 * tests.size() > UINT16_MAX)
      throw std::invalid_argument(fmt::format("the scripts need the {} ports after {}; choose a lower one",
                                              2 * tests.size(), subject->port));
    defines.emplace("subject", subject->address.to_ip_string());
    defines.emplace("control", subject->address.to_ip_string());
    defines.emplace("control_port", std::to_string(subject->port));
    if (!defines.contains("tester"))
      defines["tester"] =
          (request.settings.only_check ? subject->address : source_towards(subject->address)).to_ip_string();
  }
  for (size_t i = 0; i < tests.size(); ++i) {
    for (const auto& [name, value] : defines) tests[i].variables.set(name, {value});
    if (!request.subject) continue;
    const auto port = static_cast<uint16_t>(request.subject->port + 1 + 2 * i);
    tests[i].own_port = port;
    tests[i].variables.set("port", {std::to_string(port)});
  }
}

Outcome run_test(const Test& test, Harness& harness, Recordings& recordings, bool prints_at_once) {
  Outcome outcome{.name = test.script.name, .about = test.script.about, .skipped = test.skipped};
  if (test.skipped) return outcome;
  const auto start = Clock::now();
  const auto print = [&](const std::string& line) {
    if (prints_at_once) return fmt::print("{}\n", line), void(std::fflush(stdout));
    if (outcome.log.size() == kLogLinesMax) outcome.log.pop_front();
    outcome.log.push_back(line);
  };
  Stage stage(harness, print, test.own_port);
  try {
    Player::run(test.script.nodes, test.variables, harness, stage, recordings);
  } catch (const Problem& problem) {
    outcome.problem = problem;
  }
  if (stage.has_faults()) outcome.seed = harness.settings.seed;
  outcome.seconds = seconds_in(Clock::now() - start);
  return outcome;
}

int run_tests(const std::vector<Test>& tests, const RunRequest& request, Harness& harness,
              Recordings& recordings) {
  Report report(request.format, tests.size(), request.verbose);
  const size_t workers = request.jobs.value_or(request.subject ? kUsualJobs : 1);
  const auto run_one = [&](const Test& test) { report.add(run_test(test, harness, recordings, false)); };
  std::vector<Scheduler::Job> jobs;
  std::deque<const Test*> queue;
  for (const Test& test : tests) {
    if (test.is_slow() && workers > 1) {
      jobs.emplace_back([&] { run_one(test); });
    } else {
      queue.push_back(&test);
    }
  }
  jobs.insert(jobs.end(), std::min(workers, queue.size()), [&] {
    while (!queue.empty()) {
      const Test& test = *queue.front();
      queue.pop_front();
      run_one(test);
    }
  });
  harness.scheduler.run_together(jobs);
  return report.finish();
}

// One message in place of one from every script.
void await_app(const Test& test, const Settings& settings) {
  const auto text_of = [&](const char* name) { return Word{test.variables.get({name}).text}; };
  dial_app(parse_gid(text_of("control")),
           static_cast<uint16_t>(parse_number(text_of("control_port"), UINT16_MAX)),
           Clock::now() + settings.timeout, [](Wait wait) { std::this_thread::sleep_for(wait); });
}

}  // namespace

int run(const RunRequest& request) {
  const bool each = request.each || request.subject || request.list;
  if (!each && !(request.only.empty() && request.skip.empty()))
    throw std::invalid_argument("--only and --skip need --each or --conformance");
  if (request.jobs > 1U && !request.subject)
    throw std::invalid_argument("--jobs needs --conformance, which gives each script ports of its own");
  std::vector<Test> tests = read_tests(request, each);
  if (request.list) {
    for (const Test& test : tests) {
      const std::string& about = test.script.about;
      fmt::print("{:<36} {}\n", printable(test.script.name), printable(about.substr(0, about.find('\n'))));
    }
    return 0;
  }
  define_variables(tests, request);
  Recordings recordings;
  for (const Test& test : tests)
    Player::check(test.script.nodes, test.variables, request.settings, recordings);
  if (request.settings.only_check) return 0;

  Harness harness(request.settings);
  if (request.subject) await_app(tests[0], request.settings);
  if (each || request.format != Format::Text) return run_tests(tests, request, harness, recordings);
  const Outcome outcome = run_test(tests[0], harness, recordings, true);
  return outcome.problem ? report_problem(*outcome.problem, outcome.seed) : 0;
}

}  // namespace madmux::sim
