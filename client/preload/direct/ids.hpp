#pragma once

// What the preload remembers about the process's IDs, so that it can hand them over. Nothing here takes a
// lock: the kernel gives a number to one ID at a time, and that decides who writes the number's record.
//
// A program names an ID by a handle, which is nearly always the kernel's number. But a program still has the
// handle of an exported ID until it calls rdma_destroy_id(), and by then the kernel may have given the number
// to a new ID of the same program. So the old handle is "retired", and the new ID's handle has a generation
// in its high bits.

#include <atomic>
#include <optional>

#include "client/preload/direct/kernel.hpp"

namespace madmux::preload::direct {

using Handle = uint32_t;

constexpr unsigned kNumberBits = 24;
constexpr Number kNoNumber = UINT32_MAX;

constexpr Number number_of(Handle handle) { return handle & ((1U << kNumberBits) - 1); }

enum class Role : uint8_t {
  Other,
  Created,   // by the program, which has not made it listen
  Listener,  // the program's own, or an imported one
  Request,   // read by the program, and not answered
  StandIn,   // what madmux_rdma_import() returns. It is idle in the kernel.
  Bell,      // see bells.hpp
};

struct IdRecord {
  std::atomic<Role> role;
  Handle handle;  // For an imported listener, both are those of its stand-in.
  uint64_t uid;   // librdmacm's pointer to the ID

  // Of a stand-in.
  Number listener;  // which gets its commands; kNoNumber if a request was imported
  Number first_bell, last_bell;
  uint32_t events_offset;  // added to the kernel's count of events that were read, gives the program's

  // Of a bell.
  Number stand_in;
};

// Starts the record of an ID that is new to the process. Null if there is no memory: the ID then works, but
// cannot be exported.
IdRecord* start_record(Number id, Role role, uint64_t uid = 0);
IdRecord* find_record(Number id);
bool has_role(Number id, Role role);
// Of a request, the event that brought it; of a bell, the one that it stands for. The ID has a record.
Event& saved_event(Number id);

// Whether the process has exported or imported. Until then every handle is the kernel's number.
inline constinit std::atomic<bool> has_transferred{false};

// Gets the memory for retire(), which then cannot fail.
bool prepare_to_retire(Handle handle);
void retire(Handle handle, uint32_t events_read);
// What retire() was given, if the handle is retired.
std::optional<uint32_t> events_of_retired(Handle handle);
void free_retired(Handle handle);

}  // namespace madmux::preload::direct
