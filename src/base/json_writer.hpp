#pragma once

#include <fmt/format.h>

#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "src/base/text.hpp"

namespace madmux {

// Writes one JSON object straight into text, which is ten times as fast as building a document for each of a
// million rows. Strings are made printable(); keys must need no escape.
class JsonWriter {
 public:
  struct Raw {
    std::string_view json;
  };

  explicit JsonWriter(std::string& text) : text_(text) { text_ += '{'; }
  JsonWriter(const JsonWriter&) = delete;
  JsonWriter& operator=(const JsonWriter&) = delete;
  ~JsonWriter() { text_ += '}'; }

  template <typename Value>
  void add(std::string_view key, const Value& value) {
    begin(key);
    write(text_, value);
  }
  template <typename Value>
  void add_if(bool known, std::string_view key, const Value& value) {
    known ? add(key, value) : add(key, std::nullopt);
  }
  void add_unless_empty(std::string_view key, std::string_view text) { add_if(!text.empty(), key, text); }
  JsonWriter object(std::string_view key) {
    begin(key);
    return JsonWriter(text_);
  }
  // An array with an object for each item.
  template <typename Items, typename Fill>
  void objects(std::string_view key, const Items& items, Fill fill) {
    begin(key);
    text_ += '[';
    for (const auto& item : items) {
      if (text_.back() != '[') text_ += ',';
      JsonWriter inner(text_);
      fill(inner, item);
    }
    text_ += ']';
  }

  static void write(std::string& text, std::nullopt_t /*null*/) { text += "null"; }
  static void write(std::string& text, Raw raw) { text += raw.json; }
  static void write(std::string& text, std::same_as<bool> auto flag) { text += flag ? "true" : "false"; }
  static void write(std::string& text, std::floating_point auto number) { text += fmt::to_string(number); }
  template <std::integral Number>
  static std::enable_if_t<!std::same_as<Number, bool>> write(std::string& text, Number number) {
    const fmt::format_int digits(number);
    text.append(digits.data(), digits.size());
  }
  static void write(std::string& text, std::string_view string) { append_json_string(text, string); }
  template <typename Value>
  static void write(std::string& text, const std::optional<Value>& value) {
    value ? write(text, *value) : write(text, std::nullopt);
  }
  template <typename Value>
  static void write(std::string& text, const std::vector<Value>& values) {
    text += '[';
    for (const Value& value : values) {
      if (&value != values.data()) text += ',';
      write(text, value);
    }
    text += ']';
  }

 private:
  void begin(std::string_view key) {
    if (text_.back() != '{') text_ += ',';
    text_ += '"';
    text_ += key;
    text_ += '"';
    text_ += ':';
  }

  std::string& text_;
};

}  // namespace madmux
