#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace madmux::ctl {

// A JSON object, kept as text with an index of its keys. A value is decoded only when it is asked for: a
// listing may have a million rows, and a document for each would take several times as long as all else.
// A key that is missing, null or of another type reads as empty or zero.
class Record {
 public:
  // In place of the contents, from JSON without spaces, as the daemon writes it. False if it is no object.
  bool parse(std::string_view line);

  bool has(std::string_view key) const;
  std::string text(std::string_view key) const;  // also of a number; an array's items are joined by commas
  uint64_t number(std::string_view key) const;
  double real(std::string_view key) const;
  bool flag(std::string_view key) const { return raw(key) == "true"; }
  Record child(std::string_view key) const;
  std::vector<Record> children(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<std::string> keys() const;

  // For keys that it does not have yet.
  void set_text(std::string_view key, std::string_view text);  // null if empty
  void set_number(std::string_view key, uint64_t number);
  void set_flag(std::string_view key, std::optional<bool> flag);
  void set_numbers(std::string_view key, const std::vector<int>& numbers);  // null if empty
  void append(const Record& other);
  void erase(std::string_view key);

  const std::string& dump() const { return text_; }
  std::string indented() const;

 private:
  struct Field {
    size_t start = 0, key_size = 0, end = 0;  // from the key's first quote to after the value
  };

  std::string_view key_of(const Field& field) const { return {&text_[field.start + 1], field.key_size}; }
  std::string_view raw(std::string_view key) const;
  void set_raw(std::string_view key, std::string_view json);

  std::string text_ = "{}";
  std::string last_text_;  // only while parsing
  std::vector<Field> fields_;
  mutable std::array<uint8_t, 128> hints_{};  // by a key's hash: where it was last found
};

}  // namespace madmux::ctl
