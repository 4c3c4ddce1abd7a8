#pragma once

// How the router's leases and routes are saved.

#include "src/core/common/codec.hpp"
#include "src/core/common/flaw.hpp"
#include "src/core/router/route.hpp"

namespace madmux {

void encode(Encoder& out, const Lease& lease);
void encode(Encoder& out, const Route& route);
// These fill in what they could read, even of a flawed record.
BrokenRule decode(Decoder in, Lease& lease);
BrokenRule decode(Decoder in, Route& route);

}  // namespace madmux
