#pragma once

#include <array>
#include <bitset>
#include <memory>
#include <vector>

#include "src/router/types.hpp"

namespace madmux {

// Objects named by small numbers. They never move, and growing copies none of them.
template <typename T>
class Slab {
 public:
  T& operator[](uint32_t id) { return chunks_[id / kChunkSize]->items[id % kChunkSize]; }
  const T& operator[](uint32_t id) const { return chunks_[id / kChunkSize]->items[id % kChunkSize]; }
  bool contains(uint32_t id) const { return id < end_ && chunks_[id / kChunkSize]->used[id % kChunkSize]; }
  size_t size() const { return size_; }
  uint32_t end_id() const { return end_; }

  uint32_t add(const T& value) {
    // put() may have taken IDs that are still listed as free.
    while (!free_.empty() && contains(free_.back())) free_.pop_back();
    const uint32_t id = free_.empty() ? end_ : free_.back();
    if (!free_.empty()) free_.pop_back();
    put(id, value);
    return id;
  }

  // `id` must be free.
  void put(uint32_t id, const T& value) {
    while (chunks_.size() <= id / kChunkSize) chunks_.push_back(std::make_unique<Chunk>());
    for (; end_ <= id; ++end_) {
      if (end_ != id) free_.push_back(end_);
    }
    (*this)[id] = value;
    chunks_[id / kChunkSize]->used[id % kChunkSize] = true;
    ++size_;
  }

  void remove(uint32_t id) {
    chunks_[id / kChunkSize]->used[id % kChunkSize] = false;
    free_.push_back(id);
    if (--size_ > 0) return;
    chunks_.resize(1);
    free_.clear();
    end_ = 0;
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
  size_t size_ = 0;
};

}  // namespace madmux
