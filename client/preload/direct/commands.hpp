#pragma once

// The preload on the kernel's CM. The program's channel is the real device, and its commands reach the kernel
// as they are. The preload only takes notes for a later export, and steps in for IDs that were handed over.
//
// It keeps no table of descriptors, so the program may copy and close them in any way. A write counts as a
// command if its bytes look like one, and fstat() then confirms it.

#include <sys/types.h>

#include <atomic>

namespace madmux::preload::direct {

constexpr size_t kShortestCommand = 12, kLongestCommand = 512;

// The device's number, or 0 until the program has opened it.
inline constinit std::atomic<dev_t> device_number{0};

// Takes the result of opening the device, and returns it.
int note_opened(int fd);
bool is_channel(int fd);

// The descriptor that fstat() has last confirmed, which saves that call for most commands.
inline constinit std::atomic<int> confirmed_fd{-1};
// Before the program closes or replaces descriptors.
inline void forget_confirmed() {
  if (confirmed_fd.load(std::memory_order_relaxed) >= 0) confirmed_fd = -1;
}

// All that most writes cost.
inline bool may_be_command(size_t size) {
  return size >= kShortestCommand && size <= kLongestCommand && size % 4 == 0 &&
         device_number.load(std::memory_order_relaxed) != 0;
}

using WriteFunction = ssize_t(int, const void*, size_t);
// For a write that may_be_command(). It takes no lock, and only export and import allocate.
ssize_t write_command(WriteFunction* libc_write, int fd, const void* data, size_t size);

}  // namespace madmux::preload::direct
