#pragma once

// A script's text, as a tree of statements whose words still hold their variables.

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace madmux::sim {

struct Place {
  std::string_view file{};  // lasts as long as the program
  unsigned line = 0, column = 0;

  std::string to_string() const;  // FILE:LINE:COLUMN
};

// A fault of the script or the command line, and not of the subject. So is any std::invalid_argument.
struct Mistake : std::invalid_argument {
  Mistake(Place where, const std::string& message) : std::invalid_argument(message), place(where) {}
  Place place;
};

// Stands for a '$' that was quoted. No script holds this character.
constexpr char kQuotedDollar = '\0';

// WORD or NAME=WORD, without its quotes.
struct Token {
  std::string name{}, value{};
  std::string source{};  // as written
  Place place{}, value_place{};
  bool is_option = false, quoted = false;

  bool is(std::string_view word) const { return !is_option && !quoted && value == word; }
};

struct Node {
  Place place{};
  std::vector<Token> tokens{};
  bool has_block = false;
  std::vector<Node> block{};

  std::string source() const;
};

struct Script {
  std::string name{};
  std::string about{};  // the comment at its top
  std::vector<Node> nodes{};
};

Script parse_script(const std::string& name, std::string_view text);
Script read_script(const std::string& path);  // "-" is standard input

}  // namespace madmux::sim
