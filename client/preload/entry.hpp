#pragma once

#include <sys/types.h>

// The way from libc's functions into the process's one Device. Results and errno are those of the system
// calls.
namespace madmux::preload {

int open_device(int flags);
ssize_t write_device(int fd, const void* data, size_t size);
// Ends the descriptor's IDs, once no write is under way on it. The caller closes it.
void close_device(int fd);

}  // namespace madmux::preload
