#pragma once

#include <cstdint>
#include <span>

namespace madmux {

// Copies into a file's mapping. False where a plain store would end the process with SIGBUS: someone has
// truncated the file, or its file system has failed.
bool guarded_copy(void* mapped, std::span<const uint8_t> bytes);

}  // namespace madmux
