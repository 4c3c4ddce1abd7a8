#pragma once

#include <string>

namespace madmux::test {

// A state file of format 1 as if it had been written just now, in this boot, with this process as every
// client. A daemon would otherwise find its clients dead and its timers run out.
std::string as_if_written_now(std::string file);

}  // namespace madmux::test
