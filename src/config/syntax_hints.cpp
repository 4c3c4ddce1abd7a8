#include "src/config/syntax_hints.hpp"

#include <array>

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

// The part of "[json.exception...] parse error at ...: syntax error while ... - CAUSE; last read: ..."
std::string_view cause_in(std::string_view complaint) {
  const size_t dash = complaint.find(" - ");
  complaint.remove_prefix(dash == kNowhere ? complaint.find("] ") + 2 : dash + 3);
  return complaint.substr(0, std::min<size_t>(complaint.find("; last read"), 120));
}

std::string explain_string(std::string_view cause) {
  if (cause.find("UTF-8") != kNowhere) return "this text is not UTF-8; save the file as UTF-8";
  if (cause.find("(LF)") != kNowhere || cause.find("(CR)") != kNowhere ||
      cause.find("closing quote") != kNowhere)
    return "this text has no closing quote on its line";
  return std::string(cause);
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

SyntaxProblem explain_syntax(std::string_view text, size_t cursor, const Node* container,
                             std::string_view complaint) {
  const size_t first = skip_blanks(text, cursor);
  const bool after_comma = text.substr(first).starts_with(',');
  const bool separated = after_comma || text.substr(first).starts_with(':');
  const size_t at = separated ? skip_blanks(text, first + 1) : first;
  const std::string_view rest = text.substr(at);
  const std::string_view cause = cause_in(complaint);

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
  if (cause.starts_with("invalid string")) return {at, explain_string(cause)};
  if (cause.ends_with("expected ':'")) return {cursor, "a : is missing after this key"};
  if (std::isalpha(static_cast<unsigned char>(rest[0])) || rest[0] == '/')
    return {at, "keys and text go in double quotes; only true, false and numbers do not"};
  if (!separated && !container->children.empty() && std::string_view("\"{[").find(rest[0]) != kNowhere)
    return {cursor, "a comma is missing after this entry"};
  return {at, fmt::format("this is not valid JSON: {}", cause)};
}

}  // namespace madmux
