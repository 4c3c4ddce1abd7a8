#pragma once

// A script's text: statements, and the values in them. Mistakes throw std::invalid_argument.

#include <map>
#include <vector>

#include "tools/sim/links.hpp"

namespace madmux::sim {

using Options = std::map<std::string, std::string>;

struct Statement {
  std::string place;  // FILE:LINE
  std::string text;
  std::vector<std::string> words{};  // those without '='
  Options options{};

  std::optional<std::string> take(const std::string& option);  // and removes it
  void expect_no_options() const;
  void expect_words(size_t least, size_t most, std::string_view usage) const;
};

std::vector<Statement> parse_script(const std::string& name, const std::string& text);

uint64_t parse_number(std::string_view text, uint64_t most = UINT64_MAX);
Wait parse_seconds(const std::string& text);
Gid parse_gid(const std::string& text);
std::vector<Gid> parse_gid_range(const std::string& text);  // GID or FIRST..LAST
uint64_t parse_service(const std::string& text);
FrameError parse_frame_error(const std::string& text);
std::string_view name_of(FrameError error);

}  // namespace madmux::sim
