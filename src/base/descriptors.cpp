#include "src/base/descriptors.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>

#include "src/base/unique_fd.hpp"

namespace madmux {

size_t descriptor_ceiling(DescriptorUser user, size_t limit) {
  // At least a rewrite's file, the file before it, and one that each of two threads reads.
  const size_t own = std::clamp<size_t>(limit / 64, 4, 16);
  const size_t with_operators = own + std::clamp<size_t>(limit / 16, 2, 64);
  const size_t in_all = std::clamp<size_t>(limit / 4, with_operators + 4, 640);
  const size_t for_callers = std::min<size_t>((in_all - with_operators) / 2, 64);
  const std::array kept{in_all, in_all - for_callers, with_operators, own};
  return limit - std::min(kept.at(static_cast<size_t>(user)), limit);
}

size_t descriptor_ceiling(DescriptorUser user) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return descriptor_ceiling(user, files.rlim_cur);
}

bool may_keep_descriptor(DescriptorUser user, int fd) {
  return fd >= 0 && static_cast<size_t>(fd) < descriptor_ceiling(user);
}

bool has_free_descriptor(DescriptorUser user) {
  return may_keep_descriptor(user, UniqueFd(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)).get());
}

}  // namespace madmux
