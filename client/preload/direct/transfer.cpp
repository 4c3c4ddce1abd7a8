#include "client/preload/direct/transfer.hpp"

#include <poll.h>

#include <cerrno>

#include "client/preload/direct/listeners.hpp"
#include "client/preload/direct/parcel.hpp"

namespace madmux::preload::direct {
namespace {

constexpr uint16_t kQpTypeRc = 2, kQpTypeUd = 4;
constexpr int kBellWaitMs = 1000;

// Programs that were built with the header of madmux 0.1 give no port space and no QP type.
int describe(int channel, Number id, const madmux_rdma_transfer& given, Label& label) {
  LocalEnd end;
  if (const int error = query_local_end(channel, id, end)) return error;
  label.local = end.address;
  label.port_space = given.port_space ? given.port_space : static_cast<uint16_t>(end.service >> 16);
  const bool is_datagram = label.port_space == RDMA_PS_UDP || label.port_space == RDMA_PS_IPOIB;
  label.qp_type = given.qp_type ? given.qp_type : is_datagram ? kQpTypeUd : kQpTypeRc;
  return 0;
}

int export_request(int channel, Handle handle, Parcel& parcel, UniqueFd& descriptor) {
  Label& label = parcel.label;
  const Number request = label.seal = number_of(handle);
  label.request.event = saved_event(request);
  label.request.event.uid = 0;  // The receiver has no business with our addresses.
  if (const int error = make_bell(parcel.carrier.get(), label.local, label.request.bell)) return error;
  if (const int error = parcel.pack(descriptor)) return error;
  if (const int error = migrate_id(channel, parcel.carrier.get(), request)) return error;
  find_record(request)->role = Role::Other;
  retire(handle, 0);
  return 0;
}

// The events came with the listener, but only they tell which requests have stayed behind in `channel`.
std::vector<CarriedEvent> gather_backlog(int channel, Number listener, const Parcel& parcel) {
  const int carrier = parcel.carrier.get();
  std::vector<CarriedEvent> backlog;
  for (Event event{}; get_event(carrier, event) == 0;) {
    backlog.push_back({.event = event});
    // One that came straight to the carrier is the last to be read, or a flood would keep us here.
    if (is_request(event) && migrate_id(channel, carrier, event.id) != 0 &&
        migrate_id(carrier_of(listener), carrier, event.id) != 0)
      break;
  }
  std::erase_if(backlog, [&](CarriedEvent& one) {
    LocalEnd end;
    if (query_local_end(carrier, one.event.id, end) == 0 && make_bell(carrier, end.address, one.bell) == 0)
      return false;
    if (is_request(one.event)) destroy_id(carrier, one.event.id);  // so that its peer does not wait
    return true;
  });
  return backlog;
}

int export_listener(int channel, Handle handle, Number listener, Parcel& parcel, UniqueFd& descriptor) {
  const int carrier = parcel.carrier.get();
  parcel.label.listener = listener;
  parcel.label.listener_uid = kernel_uid_of(listener);
  uint32_t events_read = 0;
  if (const int error = create_spare_id(carrier, 0, parcel.label.seal)) return error;
  if (const int error = parcel.pack(descriptor)) return error;
  if (const int error = migrate_id(channel, carrier, listener, &events_read)) return error;

  std::vector<CarriedEvent> backlog = gather_backlog(channel, listener, parcel);
  remove_listener(listener);
  if (const Number own = number_of(handle); own != listener) {
    IdRecord& stand_in = *find_record(own);
    for_each_bell(own, [&](Number bell) {
      if (!claim_bell(bell) || !move_bell(channel, carrier, bell)) return;
      backlog.push_back({.bell = bell, .event = saved_event(bell)});
      --stand_in.events_offset;
    });
    stand_in.events_offset += events_read;
    stand_in.listener = kNoNumber;
  } else {
    retire(handle, events_read);
  }
  // The listener is worth more than its backlog, whose peers are rejected when the carrier is closed.
  parcel.write_backlog(backlog);
  return 0;
}

int import_request(int channel, Number stand_in, const Parcel& parcel) {
  const CarriedEvent& request = parcel.label.request;
  int error = is_withdrawn(channel, parcel.label.seal) ? ESTALE : 0;
  if (!error) {
    // A kernel thread queues the bell's event. With it there, the channel is readable when the import
    // returns.
    pollfd bell{parcel.carrier.get(), POLLIN, 0};
    ::poll(&bell, 1, kBellWaitMs);
    error = install_bell(parcel.carrier.get(), channel, request, stand_in, parcel.label.seal);
  }
  if (error) destroy_id(channel, parcel.label.seal);
  return error;
}

int import_listener(int channel, Number stand_in, Parcel& parcel, const std::vector<CarriedEvent>& backlog) {
  const Number listener = parcel.label.listener;
  if (is_on(channel, listener)) return EINVAL;
  IdRecord& owner = *find_record(stand_in);
  IdRecord* record = start_record(listener, Role::Other, owner.uid);
  if (!record) return ENOMEM;
  record->handle = owner.handle;
  for (const CarriedEvent& event : backlog) install_bell(parcel.carrier.get(), channel, event, stand_in);
  if (!add_listener(listener, parcel.label.listener_uid, std::move(parcel.carrier))) return ENOMEM;
  uint32_t read_by_others = 0;
  if (const int error = migrate_id(carrier_of(listener), channel, listener, &read_by_others)) {
    remove_listener(listener);
    return error == ENXIO ? ESTALE : error;  // Its device has been removed.
  }
  owner.listener = listener;
  owner.events_offset -= read_by_others;
  return 0;
}

}  // namespace

int export_id(int channel, Handle handle, madmux_rdma_transfer& transfer) {
  const Number own = number_of(handle);
  const IdRecord* record = find_record(own);
  const Number id = record && record->role == Role::StandIn ? record->listener : own;
  const bool is_listener = has_role(id, Role::Listener);
  if (!is_listener && !has_role(id, Role::Request)) return EINVAL;
  if (!prepare_to_retire(handle)) return ENOMEM;
  Parcel parcel;
  UniqueFd descriptor;
  if (const int error = describe(channel, id, transfer, parcel.label)) return error;
  if (const int error = parcel.open_carrier()) return error;
  has_transferred = true;
  if (const int error = is_listener ? export_listener(channel, handle, id, parcel, descriptor)
                                    : export_request(channel, handle, parcel, descriptor))
    return error;
  transfer.fd = descriptor.release();
  return 0;
}

int import_id(int channel, Handle handle, madmux_rdma_transfer& transfer) {
  const Number stand_in = number_of(handle);
  Parcel parcel;
  if (const int error = parcel.unpack(transfer.fd)) return error;
  if (!has_role(stand_in, Role::Created)) return EINVAL;
  const Label& label = parcel.label;
  const std::vector<CarriedEvent> backlog = parcel.read_backlog();
  if (migrate_id(parcel.carrier.get(), channel, label.seal) != 0) return ESTALE;

  has_transferred = true;
  IdRecord& record = *find_record(stand_in);
  record.listener = record.first_bell = kNoNumber;
  record.last_bell = record.events_offset = 0;
  record.role = Role::StandIn;
  transfer.port_space = label.port_space;
  transfer.qp_type = label.qp_type;
  transfer.local = label.local;
  if (label.listener == kNoNumber) return import_request(channel, stand_in, parcel);
  const int error = import_listener(channel, stand_in, parcel, backlog);
  // Not before the listener has left the carrier, where a request could get the seal's number.
  destroy_id(channel, label.seal);
  return error;
}

}  // namespace madmux::preload::direct
