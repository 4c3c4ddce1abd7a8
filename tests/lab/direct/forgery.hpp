#pragma once

// Hand-offs with a false label. The label needs the kernel's header, which clashes with librdmacm's.

#include <cstdint>

namespace hand_off {

enum class Lie { EventType, Bell, Request, Listener, Seal };

uint32_t listener_in(int hand_off);  // the kernel's number for it
// A copy that has another type of event, or `id` in that place. -1 on failure.
int forge(int hand_off, Lie lie, uint32_t id);

}  // namespace hand_off
