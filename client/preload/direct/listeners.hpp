#pragma once

// The process's listeners, and the two things that an imported one needs for each of its events.
//
// The kernel names a request's listener only by its uid. That is a pointer in the process that made the
// listener, and cannot be changed, so it is translated. It may even equal the uid of another listener here.
//
// When a listener migrates, the kernel moves its unread events, but leaves the IDs of those requests in the
// old channel. So the receiver keeps the hand-off's channel, the "carrier", and fetches each ID with its
// event.

#include "client/preload/direct/ids.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::preload::direct {

// The listener has a record, with the program's uid. Only an imported one has a carrier. False without
// memory.
bool add_listener(Number listener, uint64_t kernel_uid, UniqueFd carrier = {});
// Gives back its carrier.
UniqueFd remove_listener(Number listener);
uint64_t kernel_uid_of(Number listener);
int carrier_of(Number listener);  // or -1

// Makes an event that the kernel gave fit for librdmacm, if it is from an imported listener.
void translate_listener_event(int channel, Event& event);

}  // namespace madmux::preload::direct
