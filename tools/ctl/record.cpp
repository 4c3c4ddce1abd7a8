#include "tools/ctl/record.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "src/base/text.hpp"

namespace madmux::ctl {
namespace {

constexpr int kDepthMax = 16;  // copying and writing a value are recursive

std::string text_of(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>();
  if (value.is_number_unsigned()) return fmt::to_string(value.get<uint64_t>());
  if (value.is_number_float()) return fmt::to_string(value.get<double>());  // "1", as metrics' labels have it
  return value.is_null() ? "" : value.dump();
}

// MessagePack's strings are not checked to be UTF-8.
std::string json_of(const Json& value, bool as_ascii = false) {
  return value.dump(-1, ' ', as_ascii, Json::error_handler_t::replace);
}

const Json::array_t& items_of(const Json& value) {
  static const Json::array_t kNoItems;
  return value.is_array() ? value.get_ref<const Json::array_t&>() : kNoItems;
}

}  // namespace

struct Record::Shared {
  Record keys;
  std::string text;
};

// Overwrites one record with each row in turn, since to make a million of them would take seconds.
class Record::Unpacker : public nlohmann::json_sax<Json> {
 public:
  Unpacker(const std::vector<std::string>& keys, const OnRow& on_row) : keys_(keys), on_row_(on_row) {}

  bool null() override { return take(nullptr); }
  bool boolean(bool value) override { return take(value); }
  bool number_integer(number_integer_t value) override { return take(value); }
  bool number_unsigned(number_unsigned_t value) override { return take(value); }
  bool number_float(number_float_t value, const string_t&) override { return take(value); }
  bool string(string_t& value) override {
    Json* place = next_place();
    if (place && !place->is_string()) *place = "";
    if (place) place->get_ref<std::string&>() = value;
    return place != nullptr;
  }
  bool start_array(size_t size) override {
    column_ = 0;
    while (members().size() > row_.unpacked_keys_) members().pop_back();
    return !std::exchange(in_row_, true) && size == keys_.size();
  }
  bool end_array() override {
    in_row_ = false;
    row_.unpacked_keys_ = column_;
    row_.shared_.reset();
    on_row_(row_);
    return true;
  }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return false; }
  bool key(string_t&) override { return false; }
  bool end_object() override { return false; }
  bool parse_error(size_t, const std::string&, const Json::exception&) override { return false; }

 private:
  Json::object_t& members() { return row_.json_.get_ref<Json::object_t&>(); }
  Json* next_place() {
    if (!in_row_) return nullptr;
    if (column_ == members().size()) members().emplace_back(keys_[column_], nullptr);
    return &members().data()[column_++].second;
  }
  bool take(Json value) {
    Json* place = next_place();
    if (place) place->swap(value);
    return place != nullptr;
  }

  const std::vector<std::string>& keys_;
  const OnRow& on_row_;
  Record row_;
  bool in_row_ = false;
  size_t column_ = 0;
};

std::optional<Record> Record::parse(std::string_view line) {
  bool is_too_deep = false;
  const auto limit_depth = [&](int depth, Json::parse_event_t, const Json&) {
    is_too_deep = is_too_deep || depth > kDepthMax;
    return !is_too_deep;
  };
  Json json = Json::parse(line, limit_depth, false);
  return json.is_object() && !is_too_deep ? std::optional(of(std::move(json))) : std::nullopt;
}

bool Record::unpack(const std::vector<std::string>& keys, std::string_view bytes, const OnRow& on_row) {
  Unpacker unpacker(keys, on_row);
  std::istringstream rows{std::string(bytes)};
  while (rows.peek() != EOF) {
    if (!Json::sax_parse(rows, &unpacker, Json::input_format_t::msgpack, false)) return false;
  }
  return true;
}

Record Record::of(Json json) {
  Record record;
  if (json.is_object()) record.json_ = std::move(json);
  return record;
}

const Json& Record::at(std::string_view key) const {
  static const Json kNull;
  for (const auto& [name, value] : json_.get_ref<const Json::object_t&>()) {
    if (name == key) return value;
  }
  return shared_ ? shared_->keys.at(key) : kNull;
}

std::string Record::text(std::string_view key) const {
  const Json& value = at(key);
  if (!value.is_array()) return text_of(value);
  std::string joined;
  for (const Json& item : value) joined.append(joined.empty() ? "" : ",") += text_of(item);
  return joined;
}

uint64_t Record::number(std::string_view key) const {
  const Json& value = at(key);
  return value.is_number_unsigned() ? value.get<uint64_t>() : 0;
}

double Record::real(std::string_view key) const {
  const Json& value = at(key);
  return value.is_number() ? value.get<double>() : 0;
}

bool Record::flag(std::string_view key) const {
  const Json& value = at(key);
  return value.is_boolean() && value.get<bool>();
}

Record Record::child(std::string_view key) const { return of(at(key)); }

std::vector<Record> Record::children(std::string_view key) const {
  std::vector<Record> children;
  for (const Json& item : items_of(at(key))) {
    if (item.is_object()) children.push_back(of(item));
  }
  return children;
}

std::vector<std::string> Record::texts(std::string_view key) const {
  std::vector<std::string> texts;
  for (const Json& item : items_of(at(key))) texts.push_back(text_of(item));
  return texts;
}

std::vector<std::string> Record::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : json_.items()) keys.push_back(item.key());
  return keys;
}

void Record::set_text(std::string_view key, std::string_view text) {
  set(key, text.empty() ? Json() : Json(printable(text)));
}

void Record::set_texts(std::string_view key, const std::vector<std::string>& texts) {
  Json items = Json::array();
  for (const std::string& text : texts) items.push_back(printable(text));
  set(key, std::move(items));
}

void Record::set_numbers(std::string_view key, const std::vector<int>& numbers) {
  set(key, numbers.empty() ? Json() : Json(numbers));
}

void Record::erase(std::string_view key) {
  auto& members = json_.get_ref<Json::object_t&>();
  const auto found = std::ranges::find(members, key, &Json::object_t::value_type::first);
  if (found == members.end()) return;
  unpacked_keys_ = std::min<size_t>(unpacked_keys_, found - members.begin());
  members.erase(found);
}

std::shared_ptr<const Record::Shared> Record::share() const {
  return std::make_shared<const Shared>(Shared{*this, dump()});
}

std::string Record::dump(bool as_ascii) const {
  std::string text = json_of(json_, as_ascii);
  append_shared(text);
  return text;
}

void Record::append_shared(std::string& object) const {
  if (!shared_ || shared_->keys.json_.empty()) return;
  object.pop_back();
  object.append(json_.empty() ? "" : ",").append(shared_->text, 1);
}

std::string_view Record::Writer::dump(const Record& row) {
  members_.resize(row.json_.size());
  text_ = "{";
  for (auto last = members_.begin(); const auto& [key, value] : row.json_.get_ref<const Json::object_t&>()) {
    if (last->key != key || last->key_size == 0) {
      *last = {key, (last == members_.begin() ? "" : ",") + json_of(key) + ':'};
      last->key_size = last->text.size();
    }
    if (last->value.type() != value.type() || last->value != value) {
      last->value = value;
      last->text.replace(last->key_size, std::string::npos, json_of(value));
    }
    text_ += last++->text;
  }
  row.append_shared(text_ += '}');
  return text_;
}

}  // namespace madmux::ctl
