#pragma once

#include <cstdint>

namespace madmux {

// Starts the message in a hand-off's descriptor that was made without the daemon, where one of the daemon's
// has library::Preamble's magic. Each side knows the other's, so that it can say why it cannot import it.
constexpr uint32_t kDirectHandOffMagic = 0x4b584d4d;

}  // namespace madmux
