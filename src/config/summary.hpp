#pragma once

#include "src/config/settings.hpp"

namespace madmux {

// The settings as the daemon has understood them, defaults included, in indented lines for people.
std::string summarize(const Settings& settings);

}  // namespace madmux
