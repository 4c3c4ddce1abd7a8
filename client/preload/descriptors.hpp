#pragma once

#include <sys/types.h>

// Which descriptors stand for /dev/infiniband/rdma_cm. Every write() and close() of the program asks, also
// from signal handlers, so asking takes no lock and allocates nothing.
namespace madmux::preload::descriptors {

// Calls of mark() must not overlap. It fails, with errno set, if the number is too high or memory runs out.
bool mark(int fd);
void unmark(int fd);
// The inode decides, because dup2() and close_range() free a number without passing through close().
bool is_marked(int fd);

}  // namespace madmux::preload::descriptors
