#include "src/config/syntax_hints.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <optional>

namespace madmux {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kNotANumber =
    "JSON has no such number; write digits, or leave the key out for its default";

// What to say of a token that JSON does not have, by how it starts.
constexpr std::array<std::pair<std::string_view, std::string_view>, 16> kForeignTokens{{
    {"#", "a comment starts with //, not with #"},
    {"/*", "this comment never ends; close it with */"},
    {"'", "text goes in double quotes, not single ones"},
    {"\u201c", "this is a typographic quote; write a plain \""},
    {"\u201d", "this is a typographic quote; write a plain \""},
    {"\u00a0", "this is a no-break space; write a plain one"},
    {"\u200b", "here is an invisible zero-width space; remove it"},
    {"\ufeff", "here is an invisible byte order mark; remove it"},
    {"=", "a key is followed by :, not by ="},
    {";", "settings are separated by commas, not semicolons"},
    {"\x1b", "here is a terminal's colour code; remove it, or copy the text again without colours"},
    {"```", "this is a Markdown code fence; remove it"},
    {"NaN", kNotANumber},
    {"Infinity", kNotANumber},
    {"-Infinity", kNotANumber},
    {"\x1a", "here is a DOS end-of-file mark (Ctrl-Z); remove it"},
}};

bool is_utf8(std::string_view text) {
  using Mode = nlohmann::json::error_handler_t;
  const nlohmann::json string = text;
  return string.dump(-1, ' ', false, Mode::ignore) == string.dump(-1, ' ', false, Mode::replace);
}

// What is wrong with the text in quotes that `rest` starts with, if anything.
std::optional<std::string> explain_string(std::string_view rest) {
  const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
  size_t end = 1;
  while (end < line.size() && line[end] != '"') end += line[end] == '\\' ? 2 : 1;
  if (end >= line.size()) return "this text has no closing quote on its line";
  const std::string_view token = line.substr(0, end + 1);
  if (nlohmann::json::accept(token)) return std::nullopt;
  if (!is_utf8(token)) return "this text is not UTF-8; save the file as UTF-8";
  if (std::ranges::any_of(token, [](unsigned char letter) { return letter < ' '; }))
    return "this text has a tab or another control character; remove it";
  return R"(this text has an escape that JSON does not know; for a backslash, write \\)";
}

}  // namespace

size_t skip_blanks(std::string_view text, size_t at) {
  for (;;) {
    at = std::min(text.find_first_not_of(" \t\r\n", at), text.size());
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("//")) {
      at = text.find_first_of("\r\n", at);
    } else if (rest.starts_with("/*") && rest.find("*/", 2) != kNowhere) {
      at += rest.find("*/", 2) + 2;
    } else {
      return at;
    }
  }
}

SyntaxProblem explain_syntax(std::string_view text, size_t cursor, const Node* container, bool after_key) {
  const size_t first = skip_blanks(text, cursor);
  const bool after_comma = text.substr(first).starts_with(',');
  const bool separated = after_comma || text.substr(first).starts_with(':');
  const size_t at = separated ? skip_blanks(text, first + 1) : first;
  const std::string_view rest = text.substr(at);

  for (const auto& [start, hint] : kForeignTokens) {
    if (rest.starts_with(start)) return {at, std::string(hint)};
  }
  if (!container && cursor > 0)
    return {first, "the settings have ended before this; check the brackets above"};
  if (!container) {
    return {at, fmt::format("{}; the least that it needs is {{\"ports\": [\"DEVICE\"]}}",
                            rest.empty() ? "the file has no settings" : "the file must be a JSON object")};
  }
  if (rest.empty()) {
    return {container->offset, fmt::format("this {} is never closed; the file may be cut short",
                                           container->type == Node::Type::List ? '[' : '{')};
  }
  if (after_comma && (rest[0] == '}' || rest[0] == ']'))
    return {first, "no comma may follow the last entry; remove it"};
  if (auto flaw = rest[0] == '"' ? explain_string(rest) : std::nullopt) return {at, std::move(*flaw)};
  if (after_key && (after_comma || !separated)) return {cursor, "a : is missing after this key"};
  if (std::isalpha(static_cast<unsigned char>(rest[0])) || rest[0] == '/')
    return {at, "keys and text go in double quotes; only true, false and numbers do not"};
  if (!separated && !container->children.empty() && std::string_view("\"{[").find(rest[0]) != kNowhere)
    return {cursor, "a comma is missing after this entry"};

  const bool in_list = container->type == Node::Type::List;
  const bool entry_is_due = container->children.empty() ? !separated : after_comma;
  const bool value_is_due = after_key || (in_list && entry_is_due);
  if (value_is_due && std::string_view("+-.0123456789").find(rest[0]) != kNowhere)
    return {at, std::string(kNotANumber)};
  if (value_is_due) return {at, "this is not valid JSON: a value belongs here"};
  if (entry_is_due) return {at, "this is not valid JSON: a key in double quotes belongs here"};
  return {first, fmt::format("this is not valid JSON: {} or {} belongs here",
                             container->children.empty() ? "an entry" : "a comma", in_list ? ']' : '}')};
}

}  // namespace madmux
