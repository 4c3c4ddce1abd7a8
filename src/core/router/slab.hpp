#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <memory>
#include <vector>

#include "src/core/common/types.hpp"

namespace madmux {

// Objects named by small numbers. They never move, and growing copies none of them.
template <typename T>
class Slab {
 public:
  T& operator[](uint32_t id) { return chunks_[id / kChunkSize]->items[id % kChunkSize]; }
  const T& operator[](uint32_t id) const { return chunks_[id / kChunkSize]->items[id % kChunkSize]; }
  bool contains(uint32_t id) const {
    return id < end_ && chunks_[id / kChunkSize] && chunks_[id / kChunkSize]->used[id % kChunkSize];
  }
  size_t size() const { return size_; }
  uint32_t end_id() const { return end_; }

  uint32_t add(T value) {
    // put() may have taken IDs that are still listed as free.
    while (!free_.empty() && contains(free_.back())) free_.pop_back();
    while (free_.empty() && contains(untried_)) ++untried_;
    const uint32_t id = free_.empty() ? untried_++ : free_.back();
    if (!free_.empty()) free_.pop_back();
    put(id, std::move(value));
    return id;
  }

  // `id` must be free. The gap below it takes next to no memory.
  void put(uint32_t id, T value) {
    if (chunks_.size() <= id / kChunkSize) chunks_.resize(id / kChunkSize + 1);
    if (!chunks_[id / kChunkSize]) chunks_[id / kChunkSize] = std::make_unique<Chunk>();
    end_ = std::max(end_, id + 1);
    (*this)[id] = std::move(value);
    chunks_[id / kChunkSize]->used[id % kChunkSize] = true;
    ++size_;
  }

  void remove(uint32_t id) {
    chunks_[id / kChunkSize]->used[id % kChunkSize] = false;
    if (id < untried_) free_.push_back(id);
    if (--size_ > 0) return;
    chunks_.resize(1);
    free_.clear();
    end_ = untried_ = 0;
  }

 private:
  static constexpr uint32_t kChunkSize = 1024;
  struct Chunk {
    std::array<T, kChunkSize> items{};
    std::bitset<kChunkSize> used;
  };

  std::vector<std::unique_ptr<Chunk>> chunks_;
  std::vector<uint32_t> free_;
  uint32_t end_ = 0;
  uint32_t untried_ = 0;  // free IDs from here on are not in free_
  size_t size_ = 0;
};

}  // namespace madmux
