#pragma once

#include "src/core/programs/programs.hpp"

namespace madmux {

// Finds the program that each discarded record of contexts and IDs belongs to, and sets the flaw's `client`.
// It needs them all, since the way to the program may lead through other discarded records.
void blame_programs(Flaws& flaws, const cm::Programs& programs);

}  // namespace madmux
