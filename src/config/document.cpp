#include "src/config/document.hpp"

#include <fcntl.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>
#include <unordered_map>

#include "src/base/unique_fd.hpp"
#include "src/config/syntax_hints.hpp"

namespace madmux {
namespace {

using Json = nlohmann::json;

constexpr size_t kFileBytesMax = 1 << 20;
constexpr size_t kDepthMax = 16;
constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

// The parser tells no positions but those of errors, so they are worked out from how much it has read.
class TreeBuilder : public nlohmann::json_sax<Json> {
 public:
  TreeBuilder(const Document& document, const std::string& text)
      : document_(document), text_(text), input_(text) {}

  Result<Node> build() {
    if (!Json::sax_parse(input_, this, Json::input_format_t::json, true, true)) return tl::unexpected(error_);
    return std::move(root_);
  }

  bool null() override { return add(Node::Type::Null, "null"); }
  bool boolean(bool value) override { return add(Node::Type::Boolean, value ? "true" : "false"); }
  bool number_integer(number_integer_t) override { return add_number(); }
  bool number_unsigned(number_unsigned_t) override { return add_number(); }
  bool number_float(number_float_t, const string_t&) override { return add_number(); }
  bool string(string_t& value) override { return add(Node::Type::String, value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return open(Node::Type::Object); }
  bool start_array(size_t) override { return open(Node::Type::List); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    key_offset_ = take_token();
    key_ = name;
    const auto [first, is_new] = open_.back().keys.try_emplace(name, key_offset_);
    return is_new ||
           refuse(key_offset_, fmt::format("\"{}\" is given twice, first on line {}; keep one of them",
                                           name.substr(0, 64), document_.line_at(first->second)));
  }

  bool parse_error(size_t, const std::string&, const Json::exception&) override {
    const Node* container = open_.empty() ? nullptr : open_.back().node;
    const SyntaxProblem problem = explain_syntax(text_, cursor_, container, key_.has_value());
    return refuse(problem.offset, problem.text);
  }

 private:
  struct Container {
    Node* node;
    std::unordered_map<std::string, size_t> keys{};
  };

  size_t next_token() const {
    const size_t at = skip_blanks(text_, cursor_);
    return at < text_.size() && (text_[at] == ',' || text_[at] == ':') ? skip_blanks(text_, at + 1) : at;
  }

  size_t take_token() {
    const size_t start = next_token();
    cursor_ = static_cast<size_t>(input_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    return start;
  }

  Node& place(Node::Type type, std::string text) {
    Node& node = open_.empty() ? root_ : open_.back().node->children.emplace_back();
    return node = {type, std::move(text), take_token(), std::exchange(key_, {}).value_or(""), key_offset_};
  }

  bool add(Node::Type type, std::string text) {
    place(type, std::move(text));
    return true;
  }

  // The parser has read past a number by the time that it reports it.
  bool add_number() {
    const size_t start = next_token();
    const size_t end = std::min(text_.find_first_not_of("+-.0123456789eE", start), text_.size());
    const std::string spelling = text_.substr(start, end - start);
    if (spelling.size() > 1 && spelling[0] == '0' && std::isdigit(spelling[1])) {
      return refuse(start, fmt::format("a number cannot start with 0; for a mode, write \"{}\" in quotes",
                                       spelling.substr(0, 16)));
    }
    place(Node::Type::Number, spelling);
    cursor_ = end;
    return true;
  }

  bool open(Node::Type type) {
    open_.push_back({&place(type, {})});
    return open_.size() <= kDepthMax ||
           refuse(open_.back().node->offset,
                  "this is nested more deeply than any setting; check the brackets");
  }

  bool close() {
    take_token();
    open_.pop_back();
    return true;
  }

  bool refuse(size_t offset, std::string_view problem) {
    error_ = document_.error_at(offset, problem);
    return false;
  }

  const Document& document_;
  const std::string& text_;
  std::istringstream input_;
  size_t cursor_ = 0;  // just after the last key, value or bracket
  std::vector<Container> open_;
  std::optional<std::string> key_;  // until its value has come
  size_t key_offset_ = 0;
  Node root_;
  Error error_;
};

tl::unexpected<Error> unreadable(const std::string& path, std::string_view why) {
  return tl::unexpected(Error{fmt::format("cannot read the config file {}: {}", path, why), kExitBadConfig});
}

}  // namespace

Result<Document> Document::load(const std::string& path) {
  // A FIFO that nobody has open must not hold up a reload.
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  const auto failure = [&] {
    return unreadable(path, errno_text() + (errno == EACCES ? "; let the daemon's user read it"
                                                            : "; give --config the path of a file"));
  };
  if (!file || ::fcntl(file.get(), F_SETFL, 0) != 0) return failure();
  std::string text;
  for (std::array<char, 4096> block; text.size() <= kFileBytesMax;) {
    const ssize_t size = ::read(file.get(), block.data(), block.size());
    if (size == 0) return parse(path, std::move(text));
    if (size < 0 && errno != EINTR) return failure();
    if (size > 0) text.append(block.data(), size);
  }
  return unreadable(path, "it is larger than 1 MiB; check that it is the right file");
}

Result<Document> Document::parse(std::string name, std::string text) {
  Document document;
  document.name_ = std::move(name);
  while (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  document.text_ = std::move(text);
  // The parser would take a NUL for the end of the file, and ignore the rest.
  if (const size_t nul = document.text_.find('\0'); nul != std::string::npos) {
    return tl::unexpected(
        nul < 4 ? document.error_at(0, "the file is UTF-16 or not text at all; save it as UTF-8")
                : document.error_at(
                      nul, "here is a NUL byte, so the file is damaged; remove it or restore the file"));
  }
  return TreeBuilder(document, document.text_).build().map([&](Node root) {
    document.root_ = std::move(root);
    return std::move(document);
  });
}

std::pair<size_t, size_t> Document::place_of(size_t offset) const {
  size_t line = 1;
  size_t column = 1;
  for (size_t at = 0; at < std::min(offset, text_.size()); ++at) {
    const bool continues_letter = (text_[at] & 0xc0) == 0x80;
    if (text_[at] == '\n' || (text_[at] == '\r' && text_[at + 1] != '\n')) {
      ++line;
      column = 1;
    } else if (!continues_letter) {
      ++column;
    }
  }
  return {line, column};
}

Error Document::error_at(size_t offset, std::string_view problem) const {
  const auto [line, column] = place_of(offset);
  return {fmt::format("{}:{}:{}: {}", name_, line, column, problem), kExitBadConfig};
}

}  // namespace madmux
