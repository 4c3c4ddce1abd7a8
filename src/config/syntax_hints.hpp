#pragma once

#include "src/config/document.hpp"

namespace madmux {

struct SyntaxProblem {
  size_t offset;
  std::string text;
};

// The first offset from `at` that is neither white space nor in a complete comment.
size_t skip_blanks(std::string_view text, size_t at);

// Says what the writer probably did, where the JSON parser has given up. All was well up to `cursor`, which
// is inside `container`, if there is one, and may be just after a key. The parser's own message is not used,
// since its wording may change.
SyntaxProblem explain_syntax(std::string_view text, size_t cursor, const Node* container, bool after_key);

}  // namespace madmux
