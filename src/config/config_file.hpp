#pragma once

#include "src/config/document.hpp"
#include "src/config/settings.hpp"

namespace madmux {

// What the file says, over the defaults; see madmuxd.json(5). Stops at the first mistake.
Result<Settings> read_settings(const Document& document);

}  // namespace madmux
