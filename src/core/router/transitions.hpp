#pragma once

// What one message does to one route: its state and how long it may live.

#include "src/core/router/route.hpp"

namespace madmux {

enum class Step : uint8_t { Refused, Continues, Ends };

// A route for a first REQ or SIDR_REQ, without its lease and IDs.
Route route_for_request(const Mad& request, bool from_client, Instant now);
// Whether `request` is a copy of the one that made `route`, given that its sender's ID is the same.
bool repeats_request(const Route& route, const Mad& request);
// The CA GUID that a message speaks for, if it has one.
std::optional<uint64_t> guid_claimed_by(Kind kind, const Mad& mad);
// Leaves the IDs alone, and all of `route` if the message is refused.
Step apply_message(Route& route, const Lease& lease, Kind kind, const Mad& mad, bool from_client,
                   Instant now);

void enter_state(Route& route, RouteState state, Instant now);
void establish(Route& route, Instant now);
void become_orphan(Route& route, Instant first_notice);
// How long the requester, or else the listener, waits before it repeats a message.
Duration retry_interval(const Route& route, bool of_requester);

}  // namespace madmux
