#include "client/preload/direct/bells.hpp"

#include <algorithm>
#include <cerrno>

namespace madmux::preload::direct {
namespace {

// librdmacm's uids are pointers, and so even.
constexpr uint64_t kBellUid = 0x6d61646d75780001;

}  // namespace

// Resolving the wildcard needs no route, but fails on iWARP. Neither way sends a packet.
int make_bell(int channel, const sockaddr_in6& local, Number& bell) {
  sockaddr_in6 wildcard{}, own = local;
  wildcard.sin6_family = AF_INET;
  own.sin6_port = 0;
  int error = 0;
  for (const sockaddr_in6& address : {wildcard, own}) {
    error = create_spare_id(channel, kBellUid, bell);
    if (error) break;
    error = resolve_own_address(channel, bell, address);
    if (!error) break;
    destroy_id(channel, bell);
  }
  return error;
}

int install_bell(int carrier, int channel, const CarriedEvent& carried, Number stand_in, Number seal) {
  // The giver may be another user, who must get librdmacm to act on none of this process's own IDs.
  const CmEventType type{carried.event.event};
  if (type != CmEventType::Request && type != CmEventType::AddressChange &&
      type != CmEventType::DeviceRemoval && type != CmEventType::User && type != CmEventType::Internal)
    return EINVAL;
  if (is_on(channel, carried.bell)) return EINVAL;
  const Number request = carried.event.id;
  if (type == CmEventType::Request && request != seal && migrate_id(carrier, channel, request) != 0)
    return EINVAL;
  IdRecord& owner = *find_record(stand_in);
  IdRecord* bell = start_record(carried.bell, Role::Other);
  if (!bell) return ENOMEM;
  Event& event = saved_event(carried.bell) = carried.event;
  event.uid = owner.uid;
  if (is_request(event)) {
    start_record(event.id, Role::Other);
  } else {
    event.id = owner.handle;
  }
  owner.first_bell = std::min(owner.first_bell, carried.bell);
  owner.last_bell = std::max(owner.last_bell, carried.bell);
  bell->stand_in = stand_in;
  bell->role = Role::Bell;
  // Last, since another thread may read the event at once.
  const int error = migrate_id(carrier, channel, carried.bell);
  error ? void(bell->role = Role::Other) : void(++owner.events_offset);
  return error;
}

bool is_from_bell(const Event& event) { return event.uid == kBellUid; }

bool answer_bell(int channel, Event& event) {
  const Number bell = event.id;
  if (!claim_bell(bell)) return false;
  event = saved_event(bell);
  destroy_id(channel, bell);
  return true;
}

bool is_bell_of(Number bell, Number stand_in) {
  return has_role(bell, Role::Bell) && find_record(bell)->stand_in == stand_in;
}

bool claim_bell(Number bell) {
  IdRecord* record = find_record(bell);
  Role expected = Role::Bell;
  return record && record->role.compare_exchange_strong(expected, Role::Other);
}

bool move_bell(int from, int to, Number bell) {
  const Event event = saved_event(bell);
  // The request goes first, since a thread that reads `to` needs it there.
  if (is_request(event)) migrate_id(from, to, event.id);
  return migrate_id(from, to, bell) == 0;
}

bool destroy_bell(int channel, Number bell) {
  const Event event = saved_event(bell);
  if (destroy_id(channel, bell) != 0) return false;
  if (is_request(event)) destroy_id(channel, event.id);
  return true;
}

}  // namespace madmux::preload::direct
