#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace madmux::ctl {

// A JSON object; copies share it. A key that is missing, null or of another type reads as empty or zero.
class Record {
 public:
  Record();
  static std::optional<Record> parse(std::string_view line);

  bool has(const char* key) const;
  std::string text(const char* key) const;  // also of a number; an array's items are joined by commas
  uint64_t number(const char* key) const;
  double real(const char* key) const;
  bool flag(const char* key) const;
  Record child(const char* key) const;
  std::vector<Record> children(const char* key) const;
  std::vector<std::string> texts(const char* key) const;
  std::vector<std::string> keys() const;

  void set_text(const char* key, std::string_view text);  // null if empty
  void set_number(const char* key, uint64_t number);
  void set_flag(const char* key, std::optional<bool> flag);
  void set_numbers(const char* key, const std::vector<int>& numbers);  // null if empty
  void erase(const char* key);

  std::string dump() const;

 private:
  explicit Record(nlohmann::ordered_json json);
  const nlohmann::ordered_json& at(const char* key) const;

  std::shared_ptr<nlohmann::ordered_json> json_;
};

}  // namespace madmux::ctl
