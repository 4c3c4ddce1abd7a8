#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "src/core/common/codec.hpp"
#include "src/core/common/flaw.hpp"
#include "src/core/common/maps.hpp"

namespace madmux {

// How many records one step of a rewrite may put: routing waits for no more than that.
constexpr size_t kRecordsPerStep = 64;

class SavedTable {
 public:
  virtual ~SavedTable() = default;

  virtual bool restore(uint64_t key, Decoder in) = 0;  // false if it read only a part, or left some over
  virtual void save_changes(RecordSink& sink, Encoder& out) = 0;
  // Puts some records from the key `first` on, and gives the key to go on with.
  virtual std::optional<uint64_t> save_some(RecordSink& sink, Encoder& out, uint64_t first) const = 0;
  void mark_undecodable(uint64_t key) { undecodable_.insert(key); }

 protected:
  std::set<uint64_t> undecodable_;  // until they are discarded
};
using SavedTables = std::map<Table, SavedTable*>;

// A map that survives a restart. Whatever may change a value marks it to be saved at the end of the
// transaction. Values list their members as codec.hpp says; one whose is_transient() is true is left out.
template <typename Value>
class SavedMap : private SavedTable {
 public:
  SavedMap(SavedTables& tables, Table table) : table_(table) { tables[table] = this; }
  SavedMap(const SavedMap&) = delete;

  const std::map<uint64_t, Value>& all() const { return values_; }
  const Value& at(uint64_t key) const { return values_.at(key); }
  const Value* find(uint64_t key) const { return find_in(values_, key); }

  Value& put(uint64_t key, Value value) {
    return mark(key, values_.insert_or_assign(key, std::move(value)).first->second);
  }
  Value& edit(uint64_t key) { return mark(key, values_.at(key)); }
  void erase(uint64_t key) {
    if (const auto erased = values_.extract(key)) mark(key, erased.mapped());
  }
  // After a restart. Discards the records that are undecodable, or for which `rule_of` names a broken rule,
  // and adds them to `flaws`. A value's subject() is what it is about, where its key does not say.
  template <typename RuleOf>
  void check(Flaws& flaws, RuleOf rule_of) {
    for (auto next = values_.begin(); next != values_.end();) {
      const auto entry = next++;
      auto& [key, value] = *entry;
      const BrokenRule rule = undecodable_.erase(key) > 0 ? kUndecodable : rule_of(key, value);
      if (rule == kSound) continue;
      flaws.push_back({table_, key, rule, subject_of(key, value)});
      changed_.push_back(key);
      values_.erase(entry);
    }
  }
  // Once a check has found nothing, lets `rebuild` fill in what is not saved.
  template <typename Rebuild>
  void link(Rebuild rebuild) {
    for (auto& [key, value] : values_) rebuild(key, value);
  }

 private:
  static bool is_saved(const Value& value) {
    if constexpr (requires { value.is_transient(); }) return !value.is_transient();
    return true;
  }
  static uint64_t subject_of(uint64_t key, const Value& value) {
    if constexpr (requires { value.subject(); }) return value.subject();
    return key;
  }
  Value& mark(uint64_t key, Value& value) {
    if (is_saved(value) && (changed_.empty() || changed_.back() != key)) changed_.push_back(key);
    return value;
  }
  void save(RecordSink& sink, Encoder& out, uint64_t key, const Value& value) const {
    if (!is_saved(value)) return;
    Value::members(out.clear(), value);
    sink.put(table_, key, out.bytes());
  }

  bool restore(uint64_t key, Decoder in) override {
    Value::members(in, values_[key]);
    return in.is_complete();
  }
  void save_changes(RecordSink& sink, Encoder& out) override {
    if (changed_.empty()) return;
    std::ranges::sort(changed_);
    changed_.erase(std::unique(changed_.begin(), changed_.end()), changed_.end());
    for (const uint64_t key : changed_) {
      const Value* value = find(key);
      value ? save(sink, out, key, *value) : sink.erase(table_, key);
    }
    changed_.clear();
  }
  std::optional<uint64_t> save_some(RecordSink& sink, Encoder& out, uint64_t first) const override {
    auto next = values_.lower_bound(first);
    for (size_t count = 0; count < kRecordsPerStep && next != values_.end(); ++count, ++next)
      save(sink, out, next->first, next->second);
    return next == values_.end() ? std::nullopt : std::optional(next->first);
  }

  Table table_;
  std::map<uint64_t, Value> values_;
  std::vector<uint64_t> changed_;
};

}  // namespace madmux
