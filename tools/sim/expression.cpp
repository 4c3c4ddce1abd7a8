#include "tools/sim/expression.hpp"

#include <fmt/format.h>

namespace madmux::sim {
namespace {

struct Operator {
  std::string_view symbol;
  int precedence;
  uint64_t (*apply)(uint64_t, uint64_t);
};

template <typename Function>
constexpr Operator binary(std::string_view symbol, int precedence) {
  return {symbol, precedence, [](uint64_t a, uint64_t b) -> uint64_t { return Function{}(a, b); }};
}

// Of two that begin alike, the longer comes first.
constexpr Operator kOperators[] = {binary<std::logical_or<>>("||", 1),
                                   binary<std::logical_and<>>("&&", 2),
                                   binary<std::bit_or<>>("|", 3),
                                   binary<std::bit_xor<>>("^", 4),
                                   binary<std::bit_and<>>("&", 5),
                                   binary<std::equal_to<>>("==", 6),
                                   binary<std::not_equal_to<>>("!=", 6),
                                   {"<<", 8, [](uint64_t a, uint64_t b) { return b < 64 ? a << b : 0; }},
                                   {">>", 8, [](uint64_t a, uint64_t b) { return b < 64 ? a >> b : 0; }},
                                   binary<std::less_equal<>>("<=", 7),
                                   binary<std::greater_equal<>>(">=", 7),
                                   binary<std::less<>>("<", 7),
                                   binary<std::greater<>>(">", 7),
                                   binary<std::plus<>>("+", 9),
                                   binary<std::minus<>>("-", 9),
                                   binary<std::multiplies<>>("*", 10),
                                   binary<std::divides<>>("/", 10),
                                   binary<std::modulus<>>("%", 10)};

class Evaluator {
 public:
  Evaluator(const Word& word, const ValueOf& value_of) : word_(word), rest_(word.text), value_of_(value_of) {}

  std::optional<uint64_t> whole() {
    const auto value = chain(0, 0);
    if (!rest_.empty()) complain("an operator");
    return value;
  }

 private:
  [[noreturn]] void complain(std::string_view wanted) const {
    throw Mistake(word_.place, fmt::format("$({:.100}) needs {} {}", word_.text, wanted,
                                           rest_.empty() ? "at its end" : fmt::format("at '{:.20}'", rest_)));
  }

  bool is_next(std::string_view symbol) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t"), rest_.size()));
    return rest_.starts_with(symbol);
  }

  bool take(std::string_view symbol) {
    if (!is_next(symbol)) return false;
    rest_.remove_prefix(symbol.size());
    return true;
  }

  std::optional<uint64_t> operand(unsigned depth) {
    constexpr unsigned kDepthMax = 64;
    if (depth > kDepthMax) complain("fewer parentheses");
    if (take("(")) {
      const auto value = chain(0, depth + 1);
      if (!take(")")) complain("a ')'");
      return value;
    }
    take("$");
    const auto* end = std::find_if(rest_.begin(), rest_.end(), [](uint8_t letter) {
      return !std::isalnum(letter) && letter != '_' && letter != '.';
    });
    const std::string text(rest_.begin(), end);
    if (text.empty()) complain("a number or a name");
    rest_.remove_prefix(text.size());
    return std::isdigit(static_cast<uint8_t>(text[0])) ? parse_number({text, word_.place}) : value_of_(text);
  }

  std::optional<uint64_t> chain(int above, unsigned depth) {
    std::optional<uint64_t> left = operand(depth);
    for (;;) {
      const auto* next =
          std::ranges::find_if(kOperators, [&](const Operator& one) { return is_next(one.symbol); });
      if (next == std::end(kOperators) || next->precedence <= above) return left;
      take(next->symbol);
      const auto right = chain(next->precedence, depth);
      if (right == 0U && (next->symbol == "/" || next->symbol == "%"))
        throw Mistake(word_.place, fmt::format("$({:.100}) divides by 0", word_.text));
      left = left && right ? std::optional(next->apply(*left, *right)) : std::nullopt;
    }
  }

  const Word& word_;
  std::string_view rest_;
  const ValueOf& value_of_;
};

}  // namespace

std::optional<uint64_t> evaluate(const Word& expression, const ValueOf& value_of) {
  return Evaluator(expression, value_of).whole();
}

}  // namespace madmux::sim
