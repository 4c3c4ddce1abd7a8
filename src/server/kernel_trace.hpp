#pragma once

// What `madmuxctl trace` shows of the kernel back end, whose MADs the daemon never sees.

#include "src/core/core.hpp"

namespace madmux {

struct KernelStep {
  enum class Kind : uint8_t { Call, FailedCall, Event };

  Kind kind = Kind::Call;
  std::string text{};
  std::optional<PortId> port{};  // none for a listener, and for a request that has no ID yet
  Gid local{}, peer{};
  ClientId client = kNoClient;
};
using KernelTap = std::function<void(const KernelStep&)>;

KernelStep step_for(const Core& core, const kernel::Command& command, int error = 0);
KernelStep step_for(const Core& core, const kernel::CmEvent& event);

}  // namespace madmux
