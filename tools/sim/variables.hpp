#pragma once

#include "tools/sim/statement.hpp"

namespace madmux::sim {

struct TimedMessage {
  Envelope envelope{};
  Clock::time_point time{};  // just before it was sent, or when it came
};

// A text from `let` or `for`, a message from `as=`, or a moment from `mark`.
struct Variable {
  std::string text{};
  bool unknown = false;  // see Word
  std::optional<Kind> kind{};
  std::optional<TimedMessage> message{};  // a moment has one too, but no kind
};

// The variables of one branch of a script. It reads those of the branch that started it.
class Variables {
 public:
  explicit Variables(const Variables* outer = nullptr) : outer_(outer) {}

  static void check_name(const Word& name);
  void set(const std::string& name, Variable value);
  void adopt(const Variables& branch);  // what it has set
  const Variable& get(const Word& name) const;

  Statement fill_in(const Node& node) const;
  // "NAME is VALUE" for each that the node uses.
  std::string explain(const Node& node) const;

 private:
  using Uses = std::map<std::string, std::string>;

  const Variable* find(const std::string& name) const;
  bool empty() const { return own_.empty() && (!outer_ || outer_->empty()); }
  static size_t size_of(const std::string& name, const Variable& value);
  size_t& bytes() const { return outer_ ? outer_->bytes() : bytes_; }
  Word look_up(const Word& reference, Uses* uses) const;  // NAME or NAME.FIELD
  size_t fill_in_one(std::string_view rest, Word& word, Uses* uses) const;
  Word fill_in(const std::string& text, Place place, Uses* uses) const;

  const Variables* outer_;
  std::map<std::string, Variable> own_;
  mutable size_t bytes_ = 0;  // in the outermost: of its own and of all its branches
};

}  // namespace madmux::sim
