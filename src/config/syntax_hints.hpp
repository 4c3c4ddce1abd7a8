#pragma once

#include "src/config/document.hpp"

namespace madmux {

struct SyntaxProblem {
  size_t offset;
  std::string text;
};

// The first offset from `at` that is neither white space nor in a complete comment.
size_t skip_blanks(std::string_view text, size_t at);

// Turns the JSON parser's complaint into what the writer probably did. All was well up to `cursor`, which
// is inside `container`, if there is one.
SyntaxProblem explain_syntax(std::string_view text, size_t cursor, const Node* container,
                             std::string_view complaint);

}  // namespace madmux
