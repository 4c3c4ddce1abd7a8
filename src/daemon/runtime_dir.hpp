#pragma once

#include "src/base/result.hpp"
#include "src/base/unique_fd.hpp"
#include "src/config/settings.hpp"

namespace madmux {

// Makes the runtime directory and locks this instance's files in it, for as long as the result lives.
// A simulation that may not use the default directory is moved to one of its user's.
Result<UniqueFd> claim_runtime_dir(Settings& settings);
// False once the lock's file has been deleted or replaced.
bool holds_runtime_dir(const Settings& settings, const UniqueFd& lock);
// Makes or removes INSTANCE.holds, by which madmux-run and its preload know that programs must come here. The
// file stays when the daemon stops, since that may be a restart.
Result<> announce_held_devices(const Settings& settings);

}  // namespace madmux
