#include "src/base/memory.hpp"

#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <sstream>

#include "src/base/text.hpp"

namespace madmux {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMiB = 1024 * 1024;
constexpr size_t kReserveBytes = 4 * kMiB, kStackBytes = kMiB;
// New work is taken again only with this much to spare, or every ended connection would start it.
constexpr size_t kRecoveryBytes = kMiB;

// Never touched, so it takes addresses and no pages.
std::atomic<void*> reserve = nullptr;
std::atomic<bool> reserve_is_spent = false;

void spend_reserve() {
  reserve_is_spent = true;
  void* block = reserve.exchange(nullptr);
  if (!block) throw std::bad_alloc();
  std::free(block);
}

bool refill_reserve() {
  if (!reserve && std::get_new_handler() == spend_reserve) {
    reserve = std::malloc(kReserveBytes);
    reserve_is_spent = reserve == nullptr;
  }
  return !reserve_is_spent;
}

size_t limit_of(int resource) {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(resource, &limit);
  return limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur;
}

size_t margin_of(size_t limit) { return std::clamp(limit / 8, 4 * kMiB, 64 * kMiB); }

std::optional<size_t> read_number(const std::string& path) {
  size_t number = 0;
  return std::istringstream(read_small_file(path).value_or("")) >> number ? std::optional(number)
                                                                          : std::nullopt;
}

size_t reclaimable_in(const std::string& group) {
  std::istringstream lines(read_small_file(group + "/memory.stat").value_or(""));
  size_t sum = 0, bytes = 0;
  for (std::string name; lines >> name >> bytes;) {
    if (name == "inactive_file" || name == "active_file" || name == "slab_reclaimable") sum += bytes;
  }
  return sum;
}

}  // namespace

void prepare_for_memory_limits() {
  // Each further arena would take 64 MiB of addresses, and each sender 8.
  if (limit_of(RLIMIT_AS) != SIZE_MAX) ::mallopt(M_ARENA_MAX, 1);
  pthread_attr_t threads;
  ::pthread_attr_init(&threads);
  ::pthread_attr_setstacksize(&threads, kStackBytes);
  ::pthread_setattr_default_np(&threads);
  ::pthread_attr_destroy(&threads);
  std::set_new_handler(spend_reserve);
}

bool memory_reserve_is_spent() { return reserve_is_spent; }

void GroupMemory::find_limits() {
  const auto groups = read_small_file(root_ + "/proc/self/cgroup");
  if (!groups) return;  // for lack of descriptors, perhaps
  limits_.clear();
  std::istringstream lines(*groups);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("0::/")) continue;
    for (std::string path = line == "0::/" ? "" : line.substr(3);; path.resize(path.rfind('/'))) {
      const std::string group = root_ + "/sys/fs/cgroup" + path;
      if (const auto limit = read_number(group + "/memory.max")) limits_.emplace_back(group, *limit);
      if (path.empty()) break;
    }
  }
}

bool GroupMemory::has_room(size_t bytes, size_t share) const {
  return std::all_of(limits_.begin(), limits_.end(), [&](const auto& entry) {
    const auto& [group, limit] = entry;
    const size_t needed =
        read_number(group + "/memory.current").value_or(0) + margin_of(limit) / share + bytes;
    return needed <= limit || needed - limit <= reclaimable_in(group);
  });
}

bool MemoryWatch::has_room_for_files() const { return group_.has_room(0, 4); }

bool MemoryWatch::has_address_space(size_t bytes) const {
  if (address_limit_ == SIZE_MAX && data_limit_ == SIZE_MAX) return true;
  size_t pages = 0, data_pages = 0, ignored = 0;
  std::istringstream(read_small_file("/proc/self/statm").value_or("")) >> pages >> ignored >> ignored >>
      ignored >> ignored >> data_pages;
  const auto fits = [bytes](size_t used_pages, size_t limit) {
    const size_t needed = used_pages * ::sysconf(_SC_PAGESIZE) + margin_of(limit) + bytes;
    // The heap keeps its addresses when connections end.
    return needed <= limit || needed - limit <= ::mallinfo2().fordblks;
  };
  return fits(pages, address_limit_) && fits(data_pages, data_limit_);
}

bool MemoryWatch::is_short(Clock::time_point now, size_t heap_bytes, size_t file_bytes) {
  if (now < next_look_) return short_ || reserve_is_spent;
  if (now >= next_search_) {
    next_search_ = now + 1s;
    group_.find_limits();
    address_limit_ = limit_of(RLIMIT_AS);
    data_limit_ = limit_of(RLIMIT_DATA);
  }
  const size_t spare = heap_bytes + (short_ ? kRecoveryBytes : 0);
  short_ = !(group_.has_room(spare + file_bytes) &&
             has_address_space(spare + (reserve ? 0 : kReserveBytes)) && refill_reserve());
  next_look_ = now + (short_ ? 250ms : 10ms);
  return short_;
}

bool PeakWatch::has_passed(size_t load) {
  constexpr size_t kSmallestFall = 2048;
  peak_ = std::max(peak_, load);
  if (load > peak_ / 2 || peak_ - load < kSmallestFall) return false;
  peak_ = load;
  return true;
}

}  // namespace madmux
