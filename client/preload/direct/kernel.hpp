#pragma once

// The commands that the preload itself gives to the kernel's CM. Each returns 0 or an errno, and is no
// cancellation point. A `channel` is a descriptor of /dev/infiniband/rdma_cm.

#include <netinet/in.h>
// After glibc's socket addresses.
#include <rdma/rdma_user_cm.h>

#include <cstddef>
#include <cstdint>

#include "proto/bytes.hpp"
#include "proto/ucma.hpp"

namespace madmux::preload::direct {

constexpr char kDevicePath[] = "/dev/infiniband/rdma_cm";

// What the kernel calls an ID. All processes share these numbers, and a new ID gets the lowest that is free.
using Number = uint32_t;
using Event = rdma_ucm_event_resp;

inline bool is_request(const Event& event) { return CmEventType{event.event} == CmEventType::Request; }

int send_command(int channel, const void* command, size_t size);
// EACCES if the channel was opened by another process, or before a change of user.
int check_access(int channel);

// An ID in RDMA_PS_IB, where its port is in the way of the fewest programs.
int create_spare_id(int channel, uint64_t uid, Number& id);
int bind_id(int channel, Number id, ByteView address);
int resolve_own_address(int channel, Number id, const sockaddr_in6& address);
// `reported` gets the number of the ID's events that have been read, by whichever process.
int destroy_id(int channel, Number id, uint32_t* reported = nullptr);
// Takes the ID and its unread events. Only `to` has to be this process's own.
int migrate_id(int from, int to, Number id, uint32_t* reported = nullptr);
int get_event(int channel, Event& event);
// The kernel sends no event when the peer gives up a request, but it stops giving out QP attributes.
bool is_withdrawn(int channel, Number request);

struct LocalEnd {
  sockaddr_in6 address{};  // or a sockaddr_in
  uint64_t service = 0;    // the port space and the port
};
int query_local_end(int channel, Number id, LocalEnd& end);
inline bool is_on(int channel, Number id) {
  LocalEnd unused;
  return query_local_end(channel, id, unused) == 0;
}

}  // namespace madmux::preload::direct
