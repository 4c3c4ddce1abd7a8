#include "tools/ctl/record.hpp"

#include <nlohmann/json.hpp>

namespace madmux::ctl {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_null() ? "" : value.dump();
}

}  // namespace

Record::Record() : Record(Json::object()) {}
Record::Record(Json json) : json_(std::make_shared<Json>(std::move(json))) {}

std::optional<Record> Record::parse(std::string_view line) {
  Json json = Json::parse(line, nullptr, false);
  return json.is_object() ? std::optional(Record(std::move(json))) : std::nullopt;
}

const Json& Record::at(const char* key) const {
  static const Json null;
  const auto found = json_->find(key);
  return found == json_->end() ? null : *found;
}

bool Record::has(const char* key) const { return !at(key).is_null(); }

std::string Record::text(const char* key) const {
  const Json& value = at(key);
  if (!value.is_array()) return text_of(value);
  std::string joined;
  for (const Json& item : value) joined += (joined.empty() ? "" : ",") + text_of(item);
  return joined;
}

uint64_t Record::number(const char* key) const {
  const Json& value = at(key);
  return value.is_number_unsigned() ? value.get<uint64_t>() : 0;
}

double Record::real(const char* key) const {
  const Json& value = at(key);
  return value.is_number() ? value.get<double>() : 0;
}

bool Record::flag(const char* key) const {
  const Json& value = at(key);
  return value.is_boolean() && value.get<bool>();
}

Record Record::child(const char* key) const { return at(key).is_object() ? Record(at(key)) : Record(); }

std::vector<Record> Record::children(const char* key) const {
  std::vector<Record> children;
  for (const Json& item : at(key)) {
    if (item.is_object()) children.push_back(Record(item));
  }
  return children;
}

std::vector<std::string> Record::texts(const char* key) const {
  std::vector<std::string> texts;
  for (const Json& item : at(key)) texts.push_back(text_of(item));
  return texts;
}

std::vector<std::string> Record::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : json_->items()) keys.push_back(item.key());
  return keys;
}

void Record::set_text(const char* key, std::string_view text) {
  (*json_)[key] = text.empty() ? Json() : Json(text);
}
void Record::set_number(const char* key, uint64_t number) { (*json_)[key] = number; }
void Record::set_flag(const char* key, std::optional<bool> flag) {
  (*json_)[key] = flag ? Json(*flag) : Json();
}
void Record::set_numbers(const char* key, const std::vector<int>& numbers) {
  (*json_)[key] = numbers.empty() ? Json() : Json(numbers);
}
void Record::erase(const char* key) { json_->erase(key); }

std::string Record::dump() const { return json_->dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace madmux::ctl
