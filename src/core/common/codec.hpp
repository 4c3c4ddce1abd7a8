#pragma once

// Saved values are their members, one after another, in host order. One function lists the members for
// both directions: `static void members(auto& io, auto& self) { io(self.a, self.b); }`. A member that a later
// format has added goes under `if (io.version() >= N)`.

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "src/core/common/records.hpp"

namespace madmux {

template <typename T>
concept View = requires(T view) {
  view.subspan(0);
}
|| requires(T view) { view.substr(0); };

// Saved as its bytes. Anything else is a sequence: a count, then the items.
template <typename T>
concept Plain = std::has_unique_object_representations_v<T> && !std::is_pointer_v<T> && !View<T>;

class Encoder {
 public:
  template <typename... T>
  Encoder& operator()(const T&... values) {
    if constexpr ((Plain<T> && ...)) {
      uint8_t* next = extend((sizeof values + ...));
      ((std::memcpy(next, &values, sizeof values), next += sizeof values), ...);
    } else {
      (add(values), ...);
    }
    return *this;
  }
  static constexpr uint32_t version() { return kStateVersion; }
  Encoder& clear() {
    size_ = 0;
    return *this;
  }
  std::span<const uint8_t> bytes() const { return {buffer_.data(), size_}; }

 private:
  uint8_t* extend(size_t bytes) {
    size_ += bytes;
    if (buffer_.size() < size_) buffer_.resize(2 * size_);
    return &buffer_[size_ - bytes];
  }
  template <typename T>
  void add(const T& value) {
    if constexpr (Plain<T>) {
      (*this)(value);
    } else {
      (*this)(static_cast<uint32_t>(value.size()));
      for (const auto& item : value) add(item);
    }
  }

  std::vector<uint8_t> buffer_;
  size_t size_ = 0;
};

class Decoder {
 public:
  explicit Decoder(std::span<const uint8_t> bytes, uint32_t version = kStateVersion)
      : rest_(bytes), version_(version) {}

  uint32_t version() const { return version_; }
  template <typename... T>
  Decoder& operator()(T&... values) {
    (take(values), ...);
    return *this;
  }
  // Whether every value was there, with nothing left over. Enums still need a range check.
  bool is_complete() const { return !failed_ && rest_.empty(); }

 private:
  template <Plain T>
  void take(T& value) {
    failed_ = failed_ || rest_.size() < sizeof value;
    if (failed_) return;
    std::memcpy(static_cast<void*>(&value), rest_.data(), sizeof value);
    rest_ = rest_.subspan(sizeof value);
  }
  void take(bool& value) {
    uint8_t byte = 0;
    take(byte);
    value = byte != 0;
  }
  template <typename Sequence>
  requires(!Plain<Sequence>) void take(Sequence& items) {
    uint32_t count = 0;
    take(count);
    failed_ = failed_ || count > rest_.size();
    items.resize(failed_ ? 0 : count);
    for (auto& item : items) take(item);
  }

  std::span<const uint8_t> rest_;
  uint32_t version_;
  bool failed_ = false;
};

}  // namespace madmux
