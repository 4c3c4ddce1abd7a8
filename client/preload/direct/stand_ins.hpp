#pragma once

// To the program a stand-in is one ID. In the kernel it is several: itself, an imported listener, and the
// bells and requests of the events that are still unread. These two act on them all, and give 0 or an errno.
// `events_read` is how many acknowledgements librdmacm must wait for.

#include "client/preload/direct/ids.hpp"

namespace madmux::preload::direct {

int destroy_stand_in(int channel, Number stand_in, uint32_t& events_read);
int migrate_stand_in(int from, int to, Number stand_in, uint32_t& events_read);

}  // namespace madmux::preload::direct
