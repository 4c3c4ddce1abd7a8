#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace madmux::ctl {

using Json = nlohmann::ordered_json;

// A JSON object from a daemon, which may be of another version: a key that is missing, null or of another
// type reads as empty or zero.
class Record {
 public:
  // Keys that many rows have in common, which are stored and written as text once for all of them.
  struct Shared;
  class Writer;
  using OnRow = std::function<void(Record&)>;

  static std::optional<Record> parse(std::string_view line);  // nothing if it is no object
  // Hands on each row of a packed page (see ControlRequest). False if the page is malformed.
  static bool unpack(const std::vector<std::string>& keys, std::string_view bytes, const OnRow& on_row);

  bool has(std::string_view key) const { return !at(key).is_null(); }
  std::string text(std::string_view key) const;  // also of a number; an array's items are joined by commas
  uint64_t number(std::string_view key) const;
  double real(std::string_view key) const;
  bool flag(std::string_view key) const;
  Record child(std::string_view key) const;
  std::vector<Record> children(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<std::string> keys() const;  // without the shared ones

  void set_text(std::string_view key, std::string_view text);  // made printable; null if empty
  void set_number(std::string_view key, uint64_t number) { set(key, number); }
  void set_optional(std::string_view key, std::optional<uint64_t> number) {
    set(key, number ? Json(*number) : Json());
  }
  void set_known(std::string_view key, uint64_t number) { set(key, number != 0 ? Json(number) : Json()); }
  void set_texts(std::string_view key, const std::vector<std::string>& texts);
  void set_flag(std::string_view key, std::optional<bool> flag) { set(key, flag ? Json(*flag) : Json()); }
  void set_numbers(std::string_view key, const std::vector<int>& numbers);  // null if empty
  void erase(std::string_view key);

  std::shared_ptr<const Shared> share() const;
  void set_shared(std::shared_ptr<const Shared> shared) { shared_ = std::move(shared); }  // of other keys

  // With `as_ascii`, text that is not known to be printable can do a terminal no harm.
  std::string dump(bool as_ascii = false) const;
  std::string indented() const { return json_.dump(2, ' ', true); }

 private:
  class Unpacker;

  static Record of(Json json);
  void append_shared(std::string& object) const;
  const Json& at(std::string_view key) const;
  void set(std::string_view key, Json value) { json_[std::string(key)] = std::move(value); }

  Json json_ = Json::object();
  std::shared_ptr<const Shared> shared_;
  size_t unpacked_keys_ = 0;  // so many of the first keys are still where the Unpacker has put them
};

// Gives what dump() does. Rows of a listing differ in few values, so it keeps the text of the others.
class Record::Writer {
 public:
  std::string_view dump(const Record& row);

 private:
  struct Member {
    std::string key{}, text{};
    size_t key_size = 0;  // in `text`
    Json value = Json::value_t::discarded;
  };
  std::vector<Member> members_;
  std::string text_;
};

}  // namespace madmux::ctl
