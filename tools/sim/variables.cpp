#include "tools/sim/variables.hpp"

#include <fmt/format.h>

#include "tools/sim/expression.hpp"
#include "tools/sim/fields.hpp"

namespace madmux::sim {
namespace {

constexpr size_t kWordBytesMax = 1 << 20, kStatementBytesMax = 64 << 20, kVariableBytesMax = 128 << 20;

size_t length_of_name(std::string_view text) {
  if (text.empty() || std::isdigit(static_cast<uint8_t>(text[0]))) return 0;
  return std::ranges::find_if(text, [](uint8_t letter) { return !std::isalnum(letter) && letter != '_'; }) -
         text.begin();
}

// It stops at another of the kind, which cannot be inside. So no letter of a word is looked at twice.
size_t closing_bracket(std::string_view text, char open, char close) {
  for (size_t i = 0, depth = 0; i < text.size(); ++i) {
    if (text[i] == '$' && text.substr(i + 1).starts_with(open)) break;
    if (text[i] == open) ++depth;
    if (text[i] == close && --depth == 0) return i;
  }
  return std::string::npos;
}

std::string member_of(const Variable& variable, const Word& name) {
  static const Clock::time_point start = Clock::now() - std::chrono::hours(1);
  const Envelope& envelope = variable.message->envelope;
  if (name.text == "ms")
    return variable.unknown ? "1"
                            : std::to_string((variable.message->time - start) / std::chrono::milliseconds(1));
  if (!variable.kind) throw Mistake(name.place, "a moment has only the field 'ms'");
  if (name.text == "from") return envelope.source.to_ip_string();
  if (name.text == "to") return envelope.destination.to_ip_string();
  const NamedField& named = field_named(*variable.kind, name);
  return variable.unknown && named.is_number() ? "1" : named.text_in(envelope.mad);
}

// Services and the names of messages are numbers too.
uint64_t number_in(const Word& word) {
  if (word.text == "REQ" || word.text == "REP") return word.text == "REP" ? 1 : 0;
  return word.text == "other" ? 2 : parse_service(word);
}

}  // namespace

void Variables::check_name(const Word& name) {
  if (name.text.empty() || length_of_name(name.text) != name.text.size())
    reject(name, "a name for a variable: use letters, digits and '_', and start with no digit");
}

size_t Variables::size_of(const std::string& name, const Variable& value) {
  return sizeof value + name.size() + value.text.size();
}

void Variables::set(const std::string& name, Variable value) {
  if (const auto old = own_.extract(name)) bytes() -= size_of(name, old.mapped());
  bytes() += size_of(name, value);
  own_.emplace(name, std::move(value));
  if (bytes() > kVariableBytesMax)
    throw std::invalid_argument(
        fmt::format("a script's variables may take {} MiB at most", kVariableBytesMax >> 20));
}

void Variables::adopt(const Variables& branch) {
  for (const auto& [name, value] : branch.own_) {
    bytes() -= size_of(name, value);
    set(name, value);
  }
}

const Variable* Variables::find(const std::string& name) const {
  const auto found = own_.find(name);
  return found != own_.end() ? &found->second : outer_ ? outer_->find(name) : nullptr;
}

const Variable& Variables::get(const Word& name) const {
  if (const Variable* variable = find(name.text)) return *variable;
  throw Mistake(name.place,
                fmt::format("there is no variable '{:.100}'; set it with let, as= or -D", name.text));
}

Word Variables::look_up(const Word& reference, Uses* uses) const {
  const size_t dot = reference.text.find('.');
  const Variable& variable = get(reference.part(0, dot));
  if (variable.message.has_value() != (dot != std::string::npos)) {
    throw Mistake(reference.place,
                  fmt::format(fmt::runtime(variable.message ? "name a field of it: {}.FIELD"
                                                            : "{} is no message, and has no fields"),
                              reference.part(0, dot).text));
  }
  const std::string text = variable.message ? member_of(variable, reference.part(dot + 1)) : variable.text;
  if (uses) (*uses)[reference.text] = text;
  return {text, reference.place, {}, variable.unknown};
}

// `rest` follows a '$'. Appends to `word`, and returns how much it has used.
size_t Variables::fill_in_one(std::string_view rest, Word& word, Uses* uses) const {
  const auto append = [&](const Word& value) {
    word.text += value.text;
    word.unknown = word.unknown || value.unknown;
  };
  if (rest.starts_with('(') || rest.starts_with('{')) {
    const char close = rest[0] == '(' ? ')' : '}';
    const size_t end = closing_bracket(rest, rest[0], close);
    if (end == std::string::npos)
      throw Mistake(word.place, fmt::format("'${0}' has no '{1}' before the next '${0}' or the word's end",
                                            rest[0], close));
    const Word inside{std::string(rest.substr(1, end - 1)), word.place};
    if (close == '}') return append(look_up(inside, uses)), end + 1;
    const auto value = evaluate(inside, [&](const std::string& name) {
      const Word found = look_up({name, word.place}, uses);
      return found.unknown ? std::nullopt : std::optional(number_in(found));
    });
    return append({std::to_string(value.value_or(1)), {}, {}, !value}), end + 1;
  }
  size_t length = length_of_name(rest);
  if (length == 0) return append({"$"}), 0;
  const Variable* variable = find(std::string(rest.substr(0, length)));
  if (variable && variable->message && rest.substr(length).starts_with('.'))
    length += 1 + length_of_name(rest.substr(length + 1));
  return append(look_up({std::string(rest.substr(0, length)), word.place}, uses)), length;
}

Word Variables::fill_in(const std::string& text, Place place, Uses* uses) const {
  Word word{{}, place, place};
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '$' || (empty() && text[i + 1] != '(')) {
      word.text += text[i] == kQuotedDollar ? '$' : text[i];
      continue;
    }
    try {
      i += fill_in_one(std::string_view(text).substr(i + 1), word, uses);
    } catch (const Mistake&) {
      if (!empty()) throw;
      word.text += '$';  // in a script without variables it is a letter like any other
    }
    if (word.text.size() > kWordBytesMax)
      throw Mistake(place, fmt::format("this word grows to over {} bytes", kWordBytesMax));
  }
  return word;
}

Statement Variables::fill_in(const Node& node) const {
  Statement statement{node.place};
  for (const Token& token : node.tokens) {
    Word word = fill_in(token.value, token.value_place, nullptr);
    if (statement.text.size() > kStatementBytesMax)
      throw Mistake(token.place,
                    fmt::format("this statement grows to over {} MiB", kStatementBytesMax >> 20));
    if (!statement.text.empty()) statement.text += ' ';
    if (!token.is_option) {
      statement.text += word.text;
      statement.words.push_back(std::move(word));
      continue;
    }
    const std::string name = fill_in(token.name, token.place, nullptr).text;
    if (name.ends_with('!') && statement.options.contains(name) && !node.tokens[0].is("say"))
      throw Mistake(token.place, fmt::format("{}= may be given once; use a range or assert", name));
    statement.text += fmt::format("{}={}", name, word.text);
    word.name_place = token.place;
    statement.options[name] = std::move(word);
  }
  return statement;
}

std::string Variables::explain(const Node& node) const {
  Uses uses;
  for (const Token& token : node.tokens) fill_in(token.value, token.value_place, &uses);
  std::string text;
  for (const auto& [name, value] : uses)
    text += fmt::format("{}{} is {}", text.empty() ? "" : ", ", name, value);
  return text;
}

}  // namespace madmux::sim
