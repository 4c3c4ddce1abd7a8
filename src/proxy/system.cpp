#include "src/proxy/system.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

namespace madmux::proxy {

bool wait_for(std::span<pollfd> watched, Deadline deadline) {
  for (;;) {
    int timeout_ms = -1;
    if (deadline) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
      timeout_ms = std::max(static_cast<int>(left.count()), 0);
    }
    const int ready = ::poll(watched.data(), watched.size(), timeout_ms);
    if (ready >= 0) return ready > 0;
    check_errno(errno == EINTR);
  }
}

void check_may_keep(int fd) {
  rlimit limit{};
  check_errno(::getrlimit(RLIMIT_NOFILE, &limit) == 0);
  if (static_cast<rlim_t>(fd) >= limit.rlim_cur - limit.rlim_cur / 8) raise_error(EMFILE);
}

Mapping::Mapping(size_t size, int fd) {
  void* start =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
  check_errno(start != MAP_FAILED);
  bytes_ = {static_cast<uint8_t*>(start), size};
}

Mapping::~Mapping() { ::munmap(bytes_.data(), bytes_.size()); }

}  // namespace madmux::proxy
