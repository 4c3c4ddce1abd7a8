#pragma once

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstddef>

namespace madmux::preload::direct {

// An array that gets memory as it is used. Elements start as zero bytes, never move and are never freed. It
// takes no lock and does not call malloc(), so a signal handler or the child of a fork() may use it.
template <typename Element, size_t size>
class SparseArray {
 public:
  // Null if nothing near `index` has been made.
  Element* find(size_t index) const {
    Element* block = index < size ? blocks_[index / kBlockSize].load() : nullptr;
    return block ? block + index % kBlockSize : nullptr;
  }

  // Null if there is no memory, or `index` is too large.
  Element* make(size_t index) {
    if (Element* found = find(index); found || index >= size) return found;
    void* fresh = ::mmap(nullptr, kBlockBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh == MAP_FAILED) return nullptr;
    Element* none = nullptr;
    if (!blocks_[index / kBlockSize].compare_exchange_strong(none, static_cast<Element*>(fresh)))
      ::munmap(fresh, kBlockBytes);
    return find(index);
  }

 private:
  static constexpr size_t kBlockSize = 1024, kBlockBytes = kBlockSize * sizeof(Element);
  static_assert(size % kBlockSize == 0);

  std::array<std::atomic<Element*>, size / kBlockSize> blocks_{};
};

}  // namespace madmux::preload::direct
