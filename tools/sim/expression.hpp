#pragma once

#include <functional>

#include "tools/sim/statement.hpp"

namespace madmux::sim {

// The value of what stands in $(...): C's binary operators on unsigned 64-bit numbers. `value_of` knows the
// names, and gives nothing for a value that has yet to be received; the result is then nothing too.
using ValueOf = std::function<std::optional<uint64_t>(const std::string& name)>;
std::optional<uint64_t> evaluate(const Word& expression, const ValueOf& value_of);

}  // namespace madmux::sim
