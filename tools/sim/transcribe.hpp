#pragma once

// A capture as text on standard output.

#include "tools/sim/capture.hpp"

namespace madmux::sim {

enum class Detail { Line, Fields, Json };
void print_decoded(const std::vector<CapturedMessage>& messages, Detail detail);

// A script that plays the ends with these addresses, and expects the others. With none, it plays each host
// that speaks before it is spoken to.
void print_as_script(const std::vector<CapturedMessage>& messages, std::vector<Gid> played);

}  // namespace madmux::sim
