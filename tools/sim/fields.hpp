#pragma once

// The FIELD=VALUE words of `send` and `expect`. Mistakes throw std::invalid_argument.

#include "proto/cm.hpp"
#include "tools/sim/script.hpp"

namespace madmux::sim {

void set_fields(Mad& mad, Kind kind, const Options& fields);
// The first of `fields` that `mad` does not have, as FIELD=VALUE.
std::optional<std::string> first_unmet_field(const Mad& mad, Kind kind, const Options& fields);

}  // namespace madmux::sim
