#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "src/base/result.hpp"

namespace madmux {

// A JSON value that remembers where it was written.
struct Node {
  enum class Type { Null, Boolean, Number, String, List, Object };

  Type type = Type::Null;
  std::string text{};  // of a string, its content; of another scalar, its spelling
  size_t offset = 0;
  std::string key{};  // if it is a member of an object
  size_t key_offset = 0;
  std::vector<Node> children{};

  const Node* member(std::string_view name) const {
    const auto found = std::ranges::find(children, name, &Node::key);
    return found == children.end() ? nullptr : &*found;
  }
};

// A file of JSON with comments. Every error from here has the exit status of a bad configuration.
class Document {
 public:
  static Result<Document> load(const std::string& path);
  static Result<Document> parse(std::string name, std::string text);

  const Node& root() const { return root_; }
  const std::string& text() const { return text_; }
  // "NAME:LINE:COLUMN: problem"
  Error error_at(size_t offset, std::string_view problem) const;
  size_t line_at(size_t offset) const { return place_of(offset).first; }

 private:
  std::pair<size_t, size_t> place_of(size_t offset) const;

  std::string name_, text_;
  Node root_;
};

}  // namespace madmux
