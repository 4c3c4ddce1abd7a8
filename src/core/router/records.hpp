#pragma once

// How the router's leases and routes are saved.

#include <optional>

#include "src/core/common/codec.hpp"
#include "src/core/router/route.hpp"

namespace madmux {

void encode(Encoder& out, const Lease& lease);
void encode(Encoder& out, const Route& route);
std::optional<Lease> decode_lease(Decoder in);
std::optional<Route> decode_route(Decoder in);

}  // namespace madmux
