#include "tools/ctl/record.hpp"

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "src/base/json_writer.hpp"
#include "src/base/numbers.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kAroundKey = 3;  // two quotes and a colon

// Tells most keys apart.
size_t hash_of(std::string_view key) {
  if (key.empty()) return 0;
  const auto letter = [&](size_t at) { return size_t{static_cast<unsigned char>(key[at])}; };
  return key.size() * 37 + letter(0) * 11 + letter(key.size() / 2) * 5 + letter(key.size() - 1);
}

// These two need a NUL after the text, and give null if they meet it or another control character.
const char* after_string(const char* at) {
  for (++at; *at != '"'; ++at) {
    if (*at == '\\') ++at;
    if (static_cast<unsigned char>(*at) < ' ') return nullptr;
  }
  return at + 1;
}

const char* after_value(const char* at) {
  for (size_t depth = 0; at && static_cast<unsigned char>(*at) >= ' ';) {
    const char sign = *at;
    const bool closes = sign == '}' || sign == ']';
    if (depth == 0 && (closes || sign == ',')) return at;
    if (closes) --depth;
    if (sign == '{' || sign == '[') ++depth;
    at = sign == '"' ? after_string(at) : at + 1;
  }
  return nullptr;
}

std::vector<std::string_view> items_of(std::string_view array) {
  std::vector<std::string_view> items;
  if (!array.starts_with('[') || array.size() <= 2) return items;
  for (const char *at = array.data() + 1, *end = nullptr; at < array.data() + array.size(); at = end + 1) {
    end = after_value(at);
    if (!end) break;
    items.emplace_back(at, end - at);
  }
  return items;
}

std::string text_of(std::string_view value) {
  if (!value.starts_with('"')) return value == "null" ? "" : std::string(value);
  if (value.find('\\') == std::string_view::npos) return std::string(value.substr(1, value.size() - 2));
  const auto decoded = nlohmann::ordered_json::parse(value, nullptr, false);
  return decoded.is_string() ? decoded.get<std::string>() : "";
}

}  // namespace

bool Record::parse(std::string_view line) {
  // A listing's rows have the same keys and many of the same values, and to compare is quicker than to scan.
  last_text_.swap(text_);
  text_ = line;
  const char *const begin = text_.c_str(), *at = begin;
  size_t count = 0;
  for (char separator = '{'; *at == separator && at[1] == '"'; separator = ',', ++count) {
    if (count == fields_.size()) fields_.emplace_back();
    Field& field = fields_[count];
    const size_t start = ++at - begin;
    const auto repeats = [&](size_t size) {
      return field.end != 0 && start + size <= text_.size() &&
             std::memcmp(at, &last_text_[field.start], size) == 0;
    };
    const char* end = nullptr;
    if (repeats(field.end - field.start + 1)) {
      end = at + (field.end - field.start);
    } else {
      const char* colon = repeats(field.key_size + kAroundKey) ? at + field.key_size + 2 : after_string(at);
      end = colon && *colon == ':' ? after_value(colon + 1) : nullptr;
      if (!end) break;
      field.key_size = colon - at - 2;
    }
    field.start = start;
    field.end = end - begin;
    at = end;
  }
  fields_.resize(count);
  last_text_.clear();
  if (text_ == "{}" || (!fields_.empty() && *at == '}' && at + 1 == begin + text_.size())) return true;
  *this = {};
  return false;
}

std::string_view Record::raw(std::string_view key) const {
  uint8_t& hint = hints_[hash_of(key) % hints_.size()];
  size_t index = hint;
  if (index >= fields_.size() || key_of(fields_[index]) != key) {
    index =
        std::ranges::find(fields_, key, [this](const Field& one) { return key_of(one); }) - fields_.begin();
    if (index == fields_.size()) return "null";
    hint = static_cast<uint8_t>(index);
  }
  const size_t start = fields_[index].start + key.size() + kAroundKey;
  return {&text_[start], fields_[index].end - start};
}

bool Record::has(std::string_view key) const { return raw(key) != "null"; }

std::string Record::text(std::string_view key) const {
  const std::string_view value = raw(key);
  if (!value.starts_with('[')) return text_of(value);
  std::string joined;
  for (const std::string_view item : items_of(value))
    joined.append(joined.empty() ? "" : ",") += text_of(item);
  return joined;
}

uint64_t Record::number(std::string_view key) const { return leading_number<uint64_t>(raw(key)); }

double Record::real(std::string_view key) const { return leading_number<double>(raw(key)); }

Record Record::child(std::string_view key) const {
  Record child;
  child.parse(raw(key));
  return child;
}

std::vector<Record> Record::children(std::string_view key) const {
  std::vector<Record> children;
  for (const std::string_view item : items_of(raw(key))) {
    if (!children.emplace_back().parse(item)) children.pop_back();
  }
  return children;
}

std::vector<std::string> Record::texts(std::string_view key) const {
  const auto items = items_of(raw(key));
  std::vector<std::string> texts(items.size());
  std::ranges::transform(items, texts.begin(), text_of);
  return texts;
}

std::vector<std::string> Record::keys() const {
  std::vector<std::string> keys(fields_.size());
  std::ranges::transform(fields_, keys.begin(), [this](const Field& field) { return key_of(field); });
  return keys;
}

void Record::set_raw(std::string_view key, std::string_view json) {
  text_.back() = ',';
  if (fields_.empty()) text_.pop_back();
  const size_t start = text_.size();
  text_.append(1, '"').append(key).append("\":").append(json);
  fields_.push_back({start, key.size(), text_.size()});
  text_ += '}';
}

void Record::set_text(std::string_view key, std::string_view text) {
  std::string json;
  JsonWriter::write(json, text.empty() ? std::nullopt : std::optional(text));
  set_raw(key, json);
}

void Record::set_number(std::string_view key, uint64_t number) { set_raw(key, std::to_string(number)); }

void Record::set_flag(std::string_view key, std::optional<bool> flag) {
  set_raw(key, !flag ? "null" : *flag ? "true" : "false");
}

void Record::set_numbers(std::string_view key, const std::vector<int>& numbers) {
  std::string json;
  JsonWriter::write(json, numbers);
  set_raw(key, numbers.empty() ? "null" : json);
}

void Record::append(const Record& other) {
  if (other.fields_.empty()) return;
  text_.back() = ',';
  if (fields_.empty()) text_.pop_back();
  const size_t shift = text_.size() - 1;
  text_.append(other.text_, 1);
  for (const Field& field : other.fields_)
    fields_.push_back({field.start + shift, field.key_size, field.end + shift});
}

void Record::erase(std::string_view key) {
  auto field = std::ranges::find(fields_, key, [this](const Field& one) { return key_of(one); });
  if (field == fields_.end()) return;
  const size_t size = field->end - field->start + (fields_.size() > 1 ? 1 : 0);  // with a comma
  text_.erase(field == fields_.begin() ? field->start : field->start - 1, size);
  for (field = fields_.erase(field); field != fields_.end(); ++field) {
    field->start -= size;
    field->end -= size;
  }
}

std::string Record::indented() const {
  return nlohmann::ordered_json::parse(text_, nullptr, false).dump(2, ' ', true);
}

}  // namespace madmux::ctl
