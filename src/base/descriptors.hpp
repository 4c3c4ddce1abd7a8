#pragma once

// The highest descriptor numbers under RLIMIT_NOFILE are kept for the daemon's own needs. The kernel hands
// out the lowest free number, so whoever gets one of those has found all others taken, and gives it back.
// That takes no count of what is open, and holds when the limit is changed from outside.

#include <cstddef>

namespace madmux {

// Each leaves some to those after it, and the last to the state file and to reading /proc and /sys.
// A caller is a socket that has not been admitted yet, or that of a client who returns.
enum class DescriptorUser { Client, Caller, Sender, Operator };

// The numbers below this one are open to that user.
size_t descriptor_ceiling(DescriptorUser user, size_t limit);
size_t descriptor_ceiling(DescriptorUser user);  // under the present limit
bool may_keep_descriptor(DescriptorUser user, int fd);
bool has_free_descriptor(DescriptorUser user);  // that it could keep

}  // namespace madmux
