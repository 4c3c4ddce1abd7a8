#include "tests/released/transcript.hpp"

#include <fmt/ranges.h>

#include <sstream>
#include <stdexcept>

#include "tests/support/child.hpp"

namespace madmux::test {
namespace {

Piece parse_piece(const std::string& word) {
  if (const size_t star = word.find('*'); star != std::string::npos)
    return {word.starts_with("0*") ? "" : word.substr(0, star),
            std::vector<uint8_t>(std::stoul(word.substr(star + 1)))};
  Piece literal;
  for (size_t at = 0; at < word.size(); at += 2)
    literal.bytes.push_back(static_cast<uint8_t>(std::stoul(word.substr(at, 2), nullptr, 16)));
  return literal;
}

}  // namespace

Step::Step(std::string its_line) : line(std::move(its_line)) {
  std::istringstream words(line.substr(0, line.find('#')));
  words >> who >> verb;
  for (std::string word; words >> word;)
    word[0] == '=' ? numbers.push_back(std::stoull(word.substr(1))) : pieces.push_back(parse_piece(word));
}

std::vector<uint8_t> Step::bytes() const {
  std::vector<uint8_t> all;
  for (const Piece& piece : pieces) {
    if (!piece.name.empty()) throw std::runtime_error("not literal: " + line);
    all.insert(all.end(), piece.bytes.begin(), piece.bytes.end());
  }
  return all;
}

std::string Matcher::mismatch(const Step& step, std::span<const uint8_t> message) {
  auto known = variables_;
  size_t at = 0;
  const auto differs = [&] {
    return fmt::format("the piece at byte {} differs in {:02x}", at, fmt::join(message, ""));
  };
  for (const auto& [name, bytes] : step.pieces) {
    if (at + bytes.size() > message.size()) return differs();
    const std::vector<uint8_t> part(&message[at], &message[at] + bytes.size());
    const bool fits =
        name.empty() ? part == bytes
                     : name == "?" || (part != bytes && known.try_emplace(name, part).first->second == part);
    if (!fits) return differs();
    at += bytes.size();
  }
  if (at != message.size()) return differs();
  variables_ = std::move(known);
  return "";
}

std::vector<std::string> lines_of(const std::string& path) {
  std::vector<std::string> lines;
  std::istringstream text(read_file(path));
  for (std::string line; std::getline(text, line);) {
    if (!line.empty() && line[0] != '#') lines.push_back(line);
  }
  if (lines.empty()) throw std::runtime_error("cannot read " + path + "; run this test with meson test");
  return lines;
}

}  // namespace madmux::test
