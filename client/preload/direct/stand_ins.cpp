#include "client/preload/direct/stand_ins.hpp"

#include "client/preload/direct/bells.hpp"
#include "client/preload/direct/listeners.hpp"

namespace madmux::preload::direct {

int destroy_stand_in(int channel, Number stand_in, uint32_t& events_read) {
  // Nothing may change if the kernel would refuse the command.
  if (LocalEnd unused; const int error = query_local_end(channel, stand_in, unused)) return error;
  IdRecord& record = *find_record(stand_in);
  uint32_t offset = record.events_offset, of_listener = 0, of_its_own = 0;
  for_each_bell(stand_in, [&](Number bell) { offset -= claim_bell(bell) && destroy_bell(channel, bell); });
  if (record.listener != kNoNumber) {
    // The carrier is closed second, since the listener's unread events point to requests in it.
    const UniqueFd carrier = remove_listener(record.listener);
    destroy_id(channel, record.listener, &of_listener);
  }
  record.role = Role::Other;
  const int error = destroy_id(channel, stand_in, &of_its_own);
  events_read = offset + of_listener + of_its_own;
  return error;
}

int migrate_stand_in(int from, int to, Number stand_in, uint32_t& events_read) {
  const IdRecord& record = *find_record(stand_in);
  uint32_t offset = record.events_offset, of_listener = 0, of_its_own = 0;
  if (const int error = migrate_id(from, to, stand_in, &of_its_own)) return error;
  for_each_bell(stand_in, [&](Number bell) { offset -= move_bell(from, to, bell); });
  const int error = record.listener != kNoNumber ? migrate_id(from, to, record.listener, &of_listener) : 0;
  events_read = offset + of_listener + of_its_own;
  return error;
}

}  // namespace madmux::preload::direct
