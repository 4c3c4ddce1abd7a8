#pragma once

#include <sys/types.h>

#include <cstdint>

// The way from libc's functions into the process's one ServedDevice. Results and errno are those of the
// system calls. What does not concern a channel or a descriptor of ours takes no lock, so a signal handler
// may call it.
namespace madmux::preload {

// The channel's serial number, or 0 if `fd` is none.
uint32_t channel_at(int fd);

int open_device(int flags);
ssize_t write_device(int fd, uint32_t channel, const void* data, size_t size);

// Around whatever closes `fd`. The first gives its channel or 0, and the second takes that.
uint32_t before_closing(int fd);
void after_closing(uint32_t channel);

// The program did not open our descriptors, so to it they are closed already.
bool is_hidden(int fd);
// Moves ours away from a number that the program wants. False, with errno, on failure.
bool vacate(int fd);
// Calls `close_range` for each stretch between ours.
int close_around_hidden(unsigned first, unsigned last, int flags,
                        int (*close_range)(unsigned, unsigned, int));

}  // namespace madmux::preload
