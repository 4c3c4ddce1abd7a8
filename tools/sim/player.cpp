#include "tools/sim/player.hpp"

#include <fmt/format.h>

namespace madmux::sim {
namespace {

constexpr size_t kQuotedBytes = 100, kBranchesMax = 1000;
constexpr uint64_t kRoundsMax = 1'000'000'000;
// Past this many statements, only the first and last rounds of a loop are checked, unless it declares an
// actor.
constexpr size_t kFullyCheckedStatements = 10'000;
constexpr size_t kCheckedStatementsMax = 3'000'000;

bool declares_actor(const Node& node) {
  const bool declares = !node.tokens.empty() &&
                        (node.tokens[0].is("guest") || node.tokens[0].is("peer") || node.tokens[0].is("app"));
  return declares || std::ranges::any_of(node.block, declares_actor);
}

}  // namespace

Problem Problem::of(const std::exception& error, Place place, std::string statement) {
  statement.resize(std::min(statement.size(), kQuotedBytes));
  Problem problem{dynamic_cast<const std::invalid_argument*>(&error) != nullptr, error.what(), place,
                  std::move(statement)};
  if (const auto* mistake = dynamic_cast<const Mistake*>(&error); mistake && mistake->place.line != 0)
    problem.place = mistake->place;
  if (const auto* mismatch = dynamic_cast<const Mismatch*>(&error)) problem.rows = mismatch->rows;
  return problem;
}

Player::Loop Player::Loop::parse(const Statement& statement) {
  const std::vector<Word>& words = statement.words;
  if (words[0].text == "repeat") {
    statement.expect_words(2, 2, "repeat COUNT { ... }");
    return {.count = parse_number(words[1], kRoundsMax)};
  }
  if (words.size() < 4 || words[2].text != "in")
    throw std::invalid_argument(
        fmt::format("write: {} NAME in FIRST..LAST {{ ... }}, or words for the range", words[0].text));
  Variables::check_name(words[1]);
  const auto [from, to] = words[3].ends();
  if (words.size() > 4 || from.text == words[3].text)
    return {words[1].text, {words.begin() + 3, words.end()}, 0, words.size() - 3};
  if (Gid::parse(from.text)) {
    const GidRange range = parse_gid_range(words[3]);
    return {words[1].text, {}, 0, range.count, range};
  }
  const uint64_t first = parse_number(from), last = parse_number(to);
  if (last >= first && last - first >= kRoundsMax)
    reject(words[3], fmt::format("a range of at most {}", kRoundsMax));
  return {words[1].text, {}, first, last < first ? 0 : last - first + 1};
}

void Player::Loop::set(Variables& variables, uint64_t round) const {
  if (variable.empty()) return;
  if (addresses.count > 0) return variables.set(variable, {addresses.at(round).to_ip_string()});
  variables.set(variable, words.empty() ? Variable{std::to_string(first + round)}
                                        : Variable{words[round].text, words[round].unknown});
}

void Player::check(const std::vector<Node>& nodes, Variables variables, const Settings& settings,
                   Recordings& recordings) {
  Player(ActionMaker(settings, recordings, nullptr), nullptr).play(nodes, variables);
  recordings.may_appear = false;
}

void Player::run(const std::vector<Node>& nodes, Variables variables, Harness& harness, Stage& stage,
                 Recordings& recordings) {
  Player player(ActionMaker(harness.settings, recordings, &stage), &harness.scheduler);
  player.play(nodes, variables);
  try {
    stage.finish();
  } catch (const std::exception& error) {
    throw Problem::of(error);
  }
}

void Player::play(const std::vector<Node>& nodes, Variables& variables) {
  for (const Node& node : nodes) play(node, variables);
}

void Player::play(const Node& node, Variables& variables) {
  ++statements_;
  try {
    if (checks() && statements_ > kCheckedStatementsMax)
      throw std::invalid_argument(fmt::format(
          "checking it takes over {} statements; declare actors outside long loops", kCheckedStatementsMax));
    Statement statement = variables.fill_in(node);
    if (!node.has_block) return play_simple(node, std::move(statement), variables);
    statement.expect_no_options();
    if (statement.words.empty()) return play(node.block, variables);
    const Word& verb = statement.words[0];
    if (verb.text == "together") return play_together(node, statement, variables);
    if (verb.text != "for" && verb.text != "repeat")
      reject(verb, "for, repeat or together, which alone take a block");
    play_loop(node, Loop::parse(statement), variables);
  } catch (const std::exception& error) {
    throw Problem::of(error, node.place, node.source());
  }
}

void Player::play_simple(const Node& node, Statement statement, Variables& variables) {
  const std::string verb =
      statement.words.empty() || commands_.is_actor(statement.words[0].text) ? "" : statement.words[0].text;
  if (verb == "for" || verb == "repeat" || verb == "together")
    throw std::invalid_argument("its block must open on the same line, with a '{' between spaces");
  if (verb == "let") {
    statement.expect_words(1, statement.options.empty() ? 0 : 1, "let NAME=VALUE...");
    for (const auto& [name, value] : statement.options) {
      Variables::check_name({name, value.name_place});
      variables.set(name, {value.text, value.unknown});
    }
  } else if (verb == "assert") {
    statement.expect_no_options();
    statement.expect_words(2, 2, "assert $(EXPRESSION)");
    if (parse_number(statement.words[1]) == 0 && !checks()) {
      const std::string values = variables.explain(node);
      throw std::runtime_error("it does not hold" + (values.empty() ? "" : ": " + values));
    }
  } else if (const auto action = commands_.prepare(std::move(statement), variables); !checks()) {
    action();
  }
}

void Player::play_loop(const Node& node, const Loop& loop, Variables& variables) {
  const bool may_skip = checks() && !declares_actor(node);
  if (may_skip && loop.count == 0) {  // its count may come from a message
    Variables unused(&variables);
    if (!loop.variable.empty()) unused.set(loop.variable, {"1", true});
    play(node.block, unused);
    variables.adopt(unused);
  }
  for (uint64_t round = 0; round < loop.count; ++round, ++statements_) {
    if (may_skip && round > 0 && statements_ > kFullyCheckedStatements) {
      if (statements_ > 100 * kFullyCheckedStatements) break;  // loops in loops double with each level
      round = loop.count - 1;
    }
    loop.set(variables, round);
    play(node.block, variables);
  }
}

void Player::play_together(const Node& node, const Statement& statement, Variables& variables) {
  const auto loop = statement.words.size() > 1 ? std::optional(Loop::parse(statement)) : std::nullopt;
  uint64_t count = loop ? loop->count : node.block.size();
  if (count > kBranchesMax - branches_)
    throw std::invalid_argument(
        fmt::format("at most {} branches can run together; use count= or a loop in each", kBranchesMax));
  if (loop && count > 1 && checks() && statements_ > 100 * kFullyCheckedStatements && !declares_actor(node))
    count = 1;
  std::vector<Variables> scopes(count, Variables(&variables));
  std::vector<Scheduler::Job> jobs;
  for (size_t i = 0; i < count; ++i) {
    if (loop) loop->set(scopes[i], i);
    jobs.emplace_back([&, i] { loop ? play(node.block, scopes[i]) : play(node.block[i], scopes[i]); });
  }
  branches_ += count;
  if (checks()) {
    const bool before = std::exchange(commands_.in_any_order, true);
    for (const Scheduler::Job& job : jobs) job();
    commands_.in_any_order = before;
  } else {
    scheduler_->run_together(jobs);
  }
  branches_ -= count;
  for (const Variables& scope : scopes) variables.adopt(scope);
}

}  // namespace madmux::sim
