#pragma once

// Living under a memory limit. A control group answers an excess with a kill, and RLIMIT_AS with a failed
// allocation at any point of a turn, so new work has to be refused before either.

#include <chrono>
#include <string>
#include <vector>

namespace madmux {

// Before any other thread starts. From then on a failed allocation spends a reserve, and is tried again.
void prepare_for_memory_limits();
bool memory_reserve_is_spent();  // from any thread

// The memory.max of this process's control group (version 2) and of those above it.
class GroupMemory {
 public:
  explicit GroupMemory(std::string root = "") : root_(std::move(root)) {}  // of /proc and /sys

  void find_limits();
  // Whether each has `bytes` free, beyond one `share`th of its margin: what ending connections may still
  // take.
  bool has_room(size_t bytes, size_t share = 1) const;

 private:
  std::string root_;
  std::vector<std::pair<std::string, size_t>> limits_;  // by directory
};

class MemoryWatch {
 public:
  using Clock = std::chrono::steady_clock;

  // Cheap enough for every turn. The heap, and files on tmpfs, may soon need that much more.
  bool is_short(Clock::time_point now, size_t heap_bytes, size_t file_bytes);
  bool has_room_for_files() const;  // they may use most of the margin

 private:
  bool has_address_space(size_t bytes) const;

  GroupMemory group_;
  size_t address_limit_ = SIZE_MAX, data_limit_ = SIZE_MAX;
  Clock::time_point next_search_{}, next_look_{};
  bool short_ = false;
};

// Says when to give free memory back to the system, which takes too long to do often.
class PeakWatch {
 public:
  // `load` counts connections, queued MADs and the like. True when half of a large peak is gone.
  bool has_passed(size_t load);

 private:
  size_t peak_ = 0;
};

}  // namespace madmux
