#include "tools/sim/report.hpp"

#include <nlohmann/json.hpp>
#include <sstream>

#include "src/base/result.hpp"
#include "src/base/text.hpp"

namespace madmux::sim {
namespace {

std::vector<std::string> lines_of(const Problem& problem, std::optional<uint64_t> seed) {
  std::string first = problem.place.line == 0 ? "" : problem.place.to_string() + ": ";
  if (!problem.statement.empty()) first += problem.statement + ": ";
  std::vector<std::string> lines{first + problem.message};
  size_t field_width = 5, wanted_width = 6;
  for (const Comparison& row : problem.rows) {
    field_width = std::max(field_width, row.field.size());
    wanted_width = std::max(wanted_width, row.wanted.size());
  }
  const auto add_row = [&](const Comparison& row) {
    lines.push_back(fmt::format("  {} {:<{}}  {:<{}}  {}", row.differs ? '!' : ' ', row.field, field_width,
                                row.wanted, wanted_width, row.received));
  };
  if (!problem.rows.empty()) add_row({"field", "wanted", "received"});
  std::ranges::for_each(problem.rows, add_row);
  if (seed) lines.push_back(fmt::format("the same faults come again with --seed {}", *seed));
  for (std::string& line : lines) line = printable(line);
  return lines;
}

void print_details(const Outcome& outcome, std::string_view indent) {
  std::istringstream about(outcome.problem ? outcome.about : "");
  for (std::string line; std::getline(about, line);) fmt::print("{}{}\n", indent, printable(line));
  for (const std::string& line : outcome.log) fmt::print("{}{}\n", indent, line);
  if (!outcome.problem) return;
  for (const std::string& line : lines_of(*outcome.problem, outcome.seed)) fmt::print("{}{}\n", indent, line);
}

// A '#' would start a directive.
std::string tap_name(const std::string& name) {
  std::string escaped;
  for (const char letter : printable(name))
    escaped += fmt::format("{}{}", letter == '#' || letter == '\\' ? "\\" : "", letter);
  return escaped;
}

std::string json_of(const Outcome& outcome, std::string_view result) {
  using nlohmann::json;
  json test{{"name", outcome.name},
            {"about", outcome.about},
            {"result", result},
            {"seconds", outcome.seconds},
            {"log", outcome.log}};
  if (outcome.seed) test["seed"] = std::to_string(*outcome.seed);
  if (const auto& problem = outcome.problem) {
    json fields = json::array();
    for (const Comparison& row : problem->rows)
      fields.push_back({{"field", row.field},
                        {"wanted", row.wanted},
                        {"received", row.received},
                        {"differs", row.differs}});
    test["problem"] = {{"file", problem->place.file},     {"line", problem->place.line},
                       {"column", problem->place.column}, {"statement", problem->statement},
                       {"message", problem->message},     {"fields", fields}};
  }
  return test.dump(-1, ' ', true, json::error_handler_t::replace);
}

}  // namespace

int report_problem(const Problem& problem, std::optional<uint64_t> seed) {
  std::fflush(stdout);
  std::string_view prefix = "madmux-sim: ";
  for (const std::string& line : lines_of(problem, seed))
    fmt::print(stderr, "{}{}\n", std::exchange(prefix, ""), line);
  return problem.is_mistake ? kExitUsage : kExitFailure;
}

Report::Report(Format format, size_t count, bool shows_every_log)
    : format_(format), shows_every_log_(shows_every_log) {
  if (format_ == Format::Tap) fmt::print("TAP version 13\n1..{}\n", count);
  if (format_ == Format::Json) fmt::print("{{\"tests\": [");
}

void Report::add(const Outcome& outcome) {
  const bool failed = outcome.problem.has_value(), mistaken = failed && outcome.problem->is_mistake;
  ++(outcome.skipped ? skipped_ : failed ? failed_ : passed_);
  has_mistake_ = has_mistake_ || mistaken;
  const size_t number = passed_ + failed_ + skipped_;
  if (format_ == Format::Json) {
    fmt::print("{}\n{}", number > 1 ? "," : "",
               json_of(outcome, outcome.skipped ? "skipped"
                                : mistaken      ? "mistake"
                                : failed        ? "failed"
                                                : "passed"));
  } else if (format_ == Format::Tap) {
    fmt::print("{}ok {} - {}{}\n", failed ? "not " : "", number, tap_name(outcome.name),
               outcome.skipped ? " # SKIP by --skip" : "");
  } else {
    fmt::print("{} {} ({:.1f} s)\n",
               outcome.skipped ? "SKIP"
               : failed        ? "FAIL"
                               : "PASS",
               printable(outcome.name), outcome.seconds);
  }
  if (format_ != Format::Json && (failed || shows_every_log_))
    print_details(outcome, format_ == Format::Tap ? "# " : "    ");
  std::fflush(stdout);
}

int Report::finish() const {
  if (format_ == Format::Json) {
    fmt::print("\n], \"passed\": {}, \"failed\": {}, \"skipped\": {}}}\n", passed_, failed_, skipped_);
  } else {
    fmt::print("{}{} passed, {} failed{}\n", format_ == Format::Tap ? "# " : "", passed_, failed_,
               skipped_ > 0 ? fmt::format(", {} skipped", skipped_) : "");
  }
  return has_mistake_ ? kExitUsage : failed_ > 0 ? kExitFailure : 0;
}

}  // namespace madmux::sim
