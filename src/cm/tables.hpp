#pragma once

#include "src/state/format.hpp"

namespace madmux::cm {

// The CM's part of the saved state, in the order in which it is restored.
constexpr Table kCounterTable{kFirstHostTable}, kContextTable{kFirstHostTable + 1},
    kEndpointTable{kFirstHostTable + 2}, kEventTable{kFirstHostTable + 3};

}  // namespace madmux::cm
