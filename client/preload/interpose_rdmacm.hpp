#pragma once

namespace madmux::preload {

constexpr int kNoSkippedFd = -1;
// This thread's next write to this descriptor succeeds, and does nothing.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local int skipped_fd = kNoSkippedFd;

}  // namespace madmux::preload
