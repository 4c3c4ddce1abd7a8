#include "tools/sim/script.hpp"

#include <fcntl.h>

#include <array>
#include <filesystem>
#include <set>

#include "src/base/result.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::sim {
namespace {

constexpr size_t kScriptBytesMax = 64 << 20, kWordsMax = 1'000'000;
constexpr unsigned kNestingMax = 32, kIncludesMax = 1000;

// Of a script with all that it includes.
struct Totals {
  size_t includes = 0, bytes = 0, words = 0;
};

std::string_view lasting(const std::string& name) {
  static std::set<std::string> names;
  return *names.insert(name).first;
}

std::string read_text(const std::string& path) {
  const UniqueFd file(path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 16384> buffer;
  for (ssize_t got; (got = file ? ::read(file.get(), buffer.data(), buffer.size()) : -1) != 0;) {
    if (got < 0) throw std::invalid_argument(fmt::format("cannot read {}: {}", path, errno_text()));
    const std::string_view part(buffer.data(), got);
    if (part.find('\0') != std::string_view::npos) {
      throw std::invalid_argument(
          path + " is not UTF-8 text; save a script as that, and give a capture to replay or --decode");
    }
    if ((text += part).size() > kScriptBytesMax)
      throw std::invalid_argument(fmt::format("{} is over {} MiB; use a loop", path, kScriptBytesMax >> 20));
  }
  return text;
}

// Without a byte order mark, and with every line ending in LF.
std::string plain_lines(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::string lines;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) != "\r\n") lines += text[i] == '\r' ? '\n' : text[i];
  }
  return lines + '\n';
}

std::string opening_comment(std::string_view text) {
  std::string comment;
  for (; text.starts_with('#'); text.remove_prefix(text.find('\n') + 1)) {
    const std::string_view line = text.substr(0, text.find('\n'));
    const size_t start = line.find_first_not_of("# \t");
    if (start == std::string_view::npos || line.starts_with("#!")) continue;
    comment += fmt::format("{}{}", comment.empty() ? "" : "\n", line.substr(start));
  }
  return comment;
}

class Parser {
 public:
  Parser(const std::string& name, std::string_view text, Totals& totals)
      : text_(plain_lines(text)), place_{lasting(name), 1, 1}, totals_(totals) {
    if ((totals.bytes += text.size()) > kScriptBytesMax)
      throw Mistake(place_, fmt::format("with its includes the script is over {} MiB; use a loop",
                                        kScriptBytesMax >> 20));
  }

  std::string about() const { return opening_comment(text_); }

  // Up to the '}' that closes `opening`, or without one to the end.
  std::vector<Node> parse_block(unsigned depth, const Place* opening = nullptr) {
    if (depth > kNestingMax)
      throw Mistake(place_, fmt::format("blocks and includes nest more than {} deep", kNestingMax));
    std::vector<Node> nodes;
    for (bool closed = false; !closed;) {
      if (at_ == text_.size() && opening) throw Mistake(*opening, "this '{' has no '}'");
      if (at_ == text_.size()) break;
      Node node;
      closed = parse_statement(node, depth, opening != nullptr);
      if (is_include(node)) {
        for (Node& included : include(node.tokens[1], depth)) nodes.push_back(std::move(included));
      } else if (!node.tokens.empty() || node.has_block) {
        nodes.push_back(std::move(node));
      }
    }
    return nodes;
  }

 private:
  char peek() const { return text_[at_]; }
  char advance() {
    const char letter = text_[at_++];
    if (letter == '\n') place_ = {place_.file, place_.line + 1, 0};
    if ((letter & 0xc0) != 0x80) ++place_.column;
    return letter;
  }
  static bool is_blank(char letter) { return std::string_view(" \t\f\v").find(letter) != std::string::npos; }
  static bool ends_statement(char letter) { return letter == '\n' || letter == ';' || letter == '#'; }

  // True if a '}' has ended it.
  bool parse_statement(Node& node, unsigned depth, bool in_block) {
    for (;;) {
      while (is_blank(peek())) advance();
      if (ends_statement(peek())) {
        if (peek() == '#') skip_comment();
        advance();
        return false;
      }
      if (node.tokens.empty()) node.place = place_;
      const bool says = !node.tokens.empty() && node.tokens[0].is("say");
      if (++totals_.words > kWordsMax)
        throw Mistake(place_, fmt::format("a script may have {} words at most; use a loop", kWordsMax));
      Token token = parse_token(says);
      if (token.is("}") && in_block) return true;
      if (token.is("}") && node.tokens.empty()) throw Mistake(token.place, "this '}' has no '{'");
      if (token.is("{") && !says) {
        node.has_block = true;
        node.block = parse_block(depth + 1, &token.place);
        return false;
      }
      node.tokens.push_back(std::move(token));
    }
  }

  void skip_comment() {
    while (peek() != '\n') advance();
  }

  // A quote opens only at the start of a word or a value, so that "it's" needs no care.
  Token parse_token(bool is_prose) {
    Token token{.place = place_, .value_place = place_};
    const size_t start = at_;
    while (!is_blank(peek()) && !ends_statement(peek())) {
      const bool opens = (peek() == '"' || peek() == '\'') && token.value.empty() && !token.quoted;
      if (opens && closing_quote() != std::string::npos) {
        parse_quoted(token);
      } else if (opens && !is_prose) {
        throw Mistake(place_, "this quote is not closed on its line");
      } else if (peek() == '=' && !token.is_option && !token.quoted) {
        advance();
        token.name = std::exchange(token.value, {});
        token.is_option = true;
        token.value_place = place_;
      } else {
        for (const size_t end = end_of_expression(); at_ < end;) token.value += advance();
      }
    }
    token.source = text_.substr(start, at_ - start);
    return token;
  }

  // Past the $(...) that starts here, which may hold spaces, or else past one character.
  size_t end_of_expression() const {
    if (peek() != '$' || text_[at_ + 1] != '(') return at_ + 1;
    size_t end = at_ + 1;
    for (size_t open = 0; !ends_statement(text_[end]); ++end) {
      if (text_[end] == '(') ++open;
      if (text_[end] == ')' && --open == 0) return end + 1;
    }
    return end;
  }

  size_t closing_quote() const {
    for (size_t i = at_ + 1; text_[i] != '\n'; ++i) {
      if (text_[i] == peek()) return i;
      if (text_[i] == '\\' && peek() == '"' && text_[i + 1] != '\n') ++i;
    }
    return std::string::npos;
  }

  void parse_quoted(Token& token) {
    const size_t end = closing_quote();
    const bool literal = advance() == '\'';
    while (at_ < end) {
      const bool escaped = !literal && peek() == '\\' && std::string_view("\"\\$").find(text_[at_ + 1]) < 3;
      if (escaped) advance();
      const char letter = advance();
      token.value += letter == '$' && (literal || escaped) ? kQuotedDollar : letter;
    }
    advance();
    token.quoted = true;
  }

  bool is_include(const Node& node) {
    const std::vector<Token>& tokens = node.tokens;
    if (tokens.size() >= 2 && (tokens[0].is("guest") || tokens[0].is("peer")) && tokens[1].is("include"))
      include_is_actor_ = true;
    return tokens.size() == 2 && tokens[0].is("include") && !node.has_block && !include_is_actor_;
  }

  std::vector<Node> include(const Token& file, unsigned depth) {
    const auto path = (std::filesystem::path(place_.file).parent_path() / file.value).lexically_normal();
    if (++totals_.includes > kIncludesMax)
      throw Mistake(file.place, fmt::format("over {} includes", kIncludesMax));
    std::string text;
    try {
      text = read_text(path);
    } catch (const std::invalid_argument& error) {
      throw Mistake(file.place, error.what());
    }
    return Parser(path, text, totals_).parse_block(depth + 1);
  }

  const std::string text_;
  size_t at_ = 0;
  Place place_;
  Totals& totals_;
  bool include_is_actor_ = false;
};

}  // namespace

std::string Place::to_string() const { return fmt::format("{}:{}:{}", file, line, column); }

std::string Node::source() const {
  std::string text;
  for (const Token& token : tokens) text += (text.empty() ? "" : " ") + token.source;
  return text;
}

Script parse_script(const std::string& name, std::string_view text) {
  Totals totals;
  Parser parser(name, text, totals);
  return {name, parser.about(), parser.parse_block(0)};
}

Script read_script(const std::string& path) { return parse_script(path, read_text(path)); }

}  // namespace madmux::sim
