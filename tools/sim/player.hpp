#pragma once

#include "tools/sim/commands.hpp"

namespace madmux::sim {

// Why a script has stopped.
struct Problem {
  bool is_mistake = false;
  std::string message{};
  Place place{};  // its line is 0 if it has none
  std::string statement{};
  std::vector<Comparison> rows{};

  static Problem of(const std::exception& error, Place place = {}, std::string statement = {});
};

// Walks through a script's blocks. It throws a Problem.
class Player {
 public:
  // Finds the mistakes, and sends nothing.
  static void check(const std::vector<Node>& nodes, Variables variables, const Settings& settings,
                    Recordings& recordings);
  static void run(const std::vector<Node>& nodes, Variables variables, Harness& harness, Stage& stage,
                  Recordings& recordings);

 private:
  // The values that a loop's variable takes: a list of words, or a range of numbers or addresses.
  struct Loop {
    std::string variable{};
    std::vector<Word> words{};
    uint64_t first = 0, count = 0;
    GidRange addresses{};

    static Loop parse(const Statement& statement);
    void set(Variables& variables, uint64_t round) const;
  };

  Player(ActionMaker commands, Scheduler* scheduler)
      : commands_(std::move(commands)), scheduler_(scheduler) {}

  bool checks() const { return scheduler_ == nullptr; }
  void play(const std::vector<Node>& nodes, Variables& variables);
  void play(const Node& node, Variables& variables);
  void play_simple(const Node& node, Statement statement, Variables& variables);
  void play_loop(const Node& node, const Loop& loop, Variables& variables);
  void play_together(const Node& node, const Statement& statement, Variables& variables);

  ActionMaker commands_;
  Scheduler* scheduler_;
  size_t statements_ = 0, branches_ = 0;
};

}  // namespace madmux::sim
