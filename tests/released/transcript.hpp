#pragma once

// Reads the lines of state-1/after.txt, and holds bytes against them; README.md has the format.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace madmux::test {

// The file's lines, but for empty ones and those that start with '#'. Throws if there is none.
std::vector<std::string> lines_of(const std::string& path);

// Literal bytes, or so many bytes of a variable or of anything ("?").
struct Piece {
  std::string name;
  std::vector<uint8_t> bytes;
};

struct Step {
  explicit Step(std::string its_line);

  std::vector<uint8_t> bytes() const;  // of pieces that are all literal

  std::string line, who, verb;
  std::vector<uint64_t> numbers;
  std::vector<Piece> pieces;
};

class Matcher {
 public:
  // Empty if the message fits, and the step's new variables then have their values. Otherwise, what differs.
  std::string mismatch(const Step& step, std::span<const uint8_t> message);

 private:
  std::map<std::string, std::vector<uint8_t>> variables_;
};

}  // namespace madmux::test
