#pragma once

#include <chrono>
#include <cstdint>

namespace madmux {

// The core reads no clock; its caller passes the time. CLOCK_MONOTONIC also holds across a restart.
using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;

// Names a client and is never reused, unlike its file descriptor.
using ClientId = uint64_t;
constexpr ClientId kNoClient = 0;    // the daemon itself
constexpr ClientId kHostClient = 1;  // the handshake that serves programs, on every port
constexpr ClientId kFirstClientId = 2;

using PortId = uint16_t;
// Names a route while it lives, across restarts too. It is reused afterwards.
using RouteId = uint32_t;
constexpr uint32_t kNone = UINT32_MAX;

// How much of one kind of work a turn may do, so that no client waits long for another's.
constexpr size_t kStepsPerTurn = 256;

enum class Admission : uint8_t { Accept, NoListener, Full };  // of a new request

}  // namespace madmux
