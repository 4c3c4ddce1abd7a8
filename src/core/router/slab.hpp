#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "src/core/common/types.hpp"

namespace madmux {

// Objects named by small numbers. They never move, and growing copies none of them. A new one gets the lowest
// free number, so that after a peak the higher chunks empty, and are freed.
template <typename T>
class Slab {
 public:
  T& operator[](uint32_t id) { return chunks_[id / kBits]->items[id % kBits]; }
  const T& operator[](uint32_t id) const { return chunks_[id / kBits]->items[id % kBits]; }
  bool contains(uint32_t id) const {
    return id < end_id() && chunks_[id / kBits] && (chunks_[id / kBits]->used & bit(id)) != 0;
  }
  size_t size() const { return size_; }
  uint32_t end_id() const { return static_cast<uint32_t>(chunks_.size() * kBits); }
  size_t capacity() const {
    return kBits * std::count_if(chunks_.begin(), chunks_.end(), [](const auto& chunk) { return !!chunk; });
  }

  // A given `id` must be free. The gap below it takes next to no memory.
  uint32_t add(T value, uint32_t id = kNone) {
    if (id == kNone) id = lowest_free();
    const uint32_t number = id / kBits;
    if (chunks_.size() <= number) chunks_.resize(number + 1);
    if (full_.size() <= number / kBits) full_.resize(number / kBits + 1);
    auto& chunk = chunks_[number];
    if (!chunk) chunk = spare_ ? std::move(spare_) : std::make_unique<Chunk>();
    chunk->items[id % kBits] = std::move(value);
    chunk->used |= bit(id);
    if (chunk->used == kAll) full_[number / kBits] |= bit(number);
    ++size_;
    return id;
  }

  void remove(uint32_t id) {
    const uint32_t number = id / kBits;
    chunks_[number]->used &= ~bit(id);
    full_[number / kBits] &= ~bit(number);
    first_open_ = std::min<size_t>(first_open_, number / kBits);
    --size_;
    if (chunks_[number]->used == 0) spare_ = std::move(chunks_[number]);
    while (!chunks_.empty() && !chunks_.back()) chunks_.pop_back();
  }

 private:
  static constexpr uint32_t kBits = 64;
  static constexpr uint64_t kAll = ~uint64_t{0};
  static uint64_t bit(uint32_t number) { return uint64_t{1} << number % kBits; }

  uint32_t lowest_free() {
    while (first_open_ < full_.size() && full_[first_open_] == kAll) ++first_open_;
    const size_t chunk =
        first_open_ * kBits + (first_open_ < full_.size() ? std::countr_one(full_[first_open_]) : 0);
    const uint64_t used = chunk < chunks_.size() && chunks_[chunk] ? chunks_[chunk]->used : 0;
    return static_cast<uint32_t>(chunk * kBits + std::countr_one(used));
  }

  struct Chunk {
    std::array<T, kBits> items{};
    uint64_t used = 0;
  };

  std::vector<std::unique_ptr<Chunk>> chunks_;
  std::unique_ptr<Chunk> spare_;  // or one object that comes and goes would allocate each time
  std::vector<uint64_t> full_;    // a bit for each chunk
  size_t first_open_ = 0;         // the words of full_ below it are all ones
  size_t size_ = 0;
};

}  // namespace madmux
