#pragma once

// librdmacm makes an rdma_cm_id for a request only when it reads the request's event, and the giver has read
// that already. Nor can a program put an event into a channel, before Linux 6.18. So each event that is
// handed over travels with a "bell": a spare ID that has resolved an address, and so has one unread event. In
// the receiver's channel that event makes the descriptor readable, and the preload swaps it for the saved
// one.

#include "client/preload/direct/ids.hpp"

namespace madmux::preload::direct {

struct CarriedEvent {
  Number bell = kNoNumber;
  uint32_t reserved = 0;
  Event event{};
};

// Each of these gives 0 or an errno. `local` is the address of the ID that the event is about.
int make_bell(int channel, const sockaddr_in6& local, Number& bell);
// Moves the bell into `channel`, and the event's ID too if that is a request which is still in `carrier`.
int install_bell(int carrier, int channel, const CarriedEvent& carried, Number stand_in,
                 Number seal = kNoNumber);

bool is_from_bell(const Event& event);
// Swaps a bell's event. False if another thread has taken the bell away since the event was read.
bool answer_bell(int channel, Event& event);

// For the stand-in's unread events. Each is the caller's alone once claim_bell() has given true.
bool is_bell_of(Number bell, Number stand_in);
bool claim_bell(Number bell);
// With its request. False if the bell is not in that channel.
bool move_bell(int from, int to, Number bell);
bool destroy_bell(int channel, Number bell);

template <typename Action>
void for_each_bell(Number stand_in, Action action) {
  const IdRecord& record = *find_record(stand_in);
  for (Number bell = record.first_bell; bell <= record.last_bell; ++bell) {
    if (is_bell_of(bell, stand_in)) action(bell);
  }
}

}  // namespace madmux::preload::direct
