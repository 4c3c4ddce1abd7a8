#include "src/core/raw_endpoints.hpp"

namespace madmux {
namespace {

// Each has a guest's limits on GIDs and connections, which must not be multiplied without bound.
constexpr size_t kRawEndpointsPerContext = 16;

cm::Status status_for(Refusal refusal) {
  if (!refusal) return 0;
  switch (*refusal) {
    case Reason::InvalidGid: return MADMUX_E_INVALID;
    case Reason::GidTaken:
    case Reason::GidOfHost: return MADMUX_E_IN_USE;
    case Reason::GidForbidden:
    case Reason::UserForbidden: return MADMUX_E_DENIED;
    case Reason::GidLimit: return MADMUX_E_LIMIT;
    case Reason::GidNotOwned: return MADMUX_E_NO_ADDRESS;
    default: return MADMUX_E_REFUSED;
  }
}

Envelope envelope_of(const madmux_datagram& datagram) {
  return {Gid::from_bytes(datagram.source.raw), Gid::from_bytes(datagram.destination.raw),
          Path{.lid = datagram.lid, .service_level = datagram.sl}, Mad{std::to_array(datagram.mad)}};
}

}  // namespace

RawEndpoints::RawEndpoints(SavedTables& tables, Router& router, cm::Contexts& contexts, cm::Ids& ids,
                           cm::EventQueues& events, std::function<ClientId()> new_client_id,
                           RegisterGid register_gid, const Instant& now)
    : records_(tables, Table::Raw),
      router_(router),
      contexts_(contexts),
      ids_(ids),
      events_(events),
      new_client_id_(std::move(new_client_id)),
      register_gid_(std::move(register_gid)),
      now_(now) {}

cm::Status RawEndpoints::create(ClientId context, std::string_view device, unsigned number,
                                uint64_t user_data, cm::Id& created) {
  if (const cm::Status denied = contexts_.check_may_create(context)) return denied;
  const auto port = std::ranges::find_if(
      router_.ports(), [&](const auto& entry) { return entry.second.is_open_as(device, number); });
  if (port == router_.ports().end()) return MADMUX_E_NO_DEVICE;
  if (owners_.count(context) >= kRawEndpointsPerContext)
    return contexts_.refuse(context, Reason::ClientLimit, MADMUX_E_LIMIT);
  cm::Endpoint wanted{{.port = port->first}};
  wanted.kind = cm::IdKind::Raw;
  wanted.state = cm::State::Established;
  wanted.options.user_data = user_data;
  const cm::Endpoint* end = ids_.add(context, std::move(wanted));
  if (!end) return contexts_.no_room_for(context);
  attach(*end, records_.put(created = end->id, {new_client_id_()}).client);
  return 0;
}

void RawEndpoints::attach(const cm::Endpoint& end, ClientId client) {
  owners_.insert(end.owner);
  by_client_[client] = end.id;
  router_.add_client(client, end.port, end.charge.account().user);
}

void RawEndpoints::detach(const cm::Endpoint& end) {
  if (end.kind != cm::IdKind::Raw) return;
  const ClientId client = records_.at(end.id).client;
  for (const uint64_t number : events_.waiting_for(end)) {
    if (const auto* lost = std::get_if<madmux_datagram>(&events_.at(number).body))  // or else it is a note
      router_.count_drop(end.port, Origin::Daemon, client, Reason::ClientGone, envelope_of(*lost));
  }
  router_.remove_client(client, now_);
  owners_.erase(owners_.find(end.owner));
  by_client_.erase(client);
  records_.erase(end.id);
}

cm::Status RawEndpoints::register_gid(const cm::Endpoint& end, const Gid& gid) {
  if (end.kind != cm::IdKind::Raw) return MADMUX_E_STATE;
  return status_for(
      register_gid_(records_.at(end.id).client, end.port, contexts_.at(end.owner).credentials, gid));
}

cm::Status RawEndpoints::unregister_gid(const cm::Endpoint& end, const Gid& gid) {
  if (end.kind != cm::IdKind::Raw) return MADMUX_E_STATE;
  return status_for(router_.unregister_gid(records_.at(end.id).client, gid, now_));
}

cm::Status RawEndpoints::send(const cm::Endpoint& end, const madmux_datagram& datagram) {
  if (end.kind != cm::IdKind::Raw) return MADMUX_E_STATE;
  return router_.send(records_.at(end.id).client, end.port, envelope_of(datagram), now_) ? MADMUX_E_REFUSED
                                                                                         : 0;
}

Refusal RawEndpoints::deliver(ClientId receiver, const Envelope& envelope) {
  const cm::Endpoint& end = ids_.at(by_client_.at(receiver));
  if (!has_room_in_queue(events_.datagrams_for(end.owner), router_.limits().queued_mads, events_.size()))
    return Reason::ClientQueueFull;
  madmux_datagram datagram{};
  datagram.lid = envelope.path.lid;
  datagram.sl = envelope.path.service_level;
  std::ranges::copy(envelope.source.bytes, datagram.source.raw);
  std::ranges::copy(envelope.destination.bytes, datagram.destination.raw);
  std::ranges::copy(envelope.mad.bytes, datagram.mad);
  events_.post(end, {.type = MADMUX_EVENT_MAD, .body = datagram});
  return {};
}

void RawEndpoints::check(Flaws& flaws, const std::function<bool(ClientId)>& is_free) {
  std::set<ClientId> clients;
  records_.check(flaws, [&](cm::Id id, const Record& record) -> BrokenRule {
    if (!ids_.find(id) || ids_.at(id).kind != cm::IdKind::Raw) return "its ID is missing, or of another kind";
    return is_free(record.client) && clients.insert(record.client).second
               ? kSound
               : "its client number is taken, or was never given out";
  });
  ids_.check_each(flaws, [this](const cm::Endpoint& end) {
    return end.kind != cm::IdKind::Raw || records_.find(end.id)
               ? kSound
               : "it is a raw endpoint without a record as one";
  });
}

void RawEndpoints::link() {
  for (const auto& [id, record] : records_.all()) attach(ids_.at(id), record.client);
}

}  // namespace madmux
