// Raw endpoints: a program that brings its own CM is a router client, like a guest.

#include "src/cm/cm.hpp"

namespace madmux::cm {
namespace {

// Each has a guest's limits on GIDs and connections, which must not be multiplied without bound.
constexpr size_t kRawEndpointsPerContext = 16;

Error error_for(Refusal refusal) {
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

}  // namespace

Error Cm::create_raw(Context& context, const Request& request, Reply& reply) {
  const std::string_view device(request.body.device, ::strnlen(request.body.device, MADMUX_NAME_MAX));
  const auto& ports = router_.ports();
  const auto port = std::find_if(ports.begin(), ports.end(), [&](const auto& entry) {
    return entry.second.open && (device.empty() || device == entry.second.device) &&
           (request.small == 0 || request.small == entry.second.number);
  });
  if (port == ports.end()) return MADMUX_E_NO_DEVICE;
  if (!has_room(context)) return refuse_for_room(context);
  if (context.raw_endpoints >= kRawEndpointsPerContext) {
    return refuse(Reason::ClientLimit, context, MADMUX_E_LIMIT);
  }
  Endpoint& endpoint = add_endpoint(context);
  endpoint.role = Role::Raw;
  endpoint.state = State::Established;
  endpoint.options.user_data = request.large;
  endpoint.port = port->first;
  endpoint.raw_client = outputs_.new_client_id();
  router_.add_client(endpoint.raw_client, endpoint.port, context.credentials.uid);
  raw_clients_[endpoint.raw_client] = endpoint.id;
  ++context.raw_endpoints;
  reply.id = endpoint.id;
  return 0;
}

Error Cm::call_raw(Endpoint& endpoint, const Request& request) {
  if (endpoint.role != Role::Raw) return MADMUX_E_STATE;
  if (request.op == library::Op::RawSend) {
    const madmux_datagram& datagram = request.body.datagram;
    Envelope envelope{Gid::from_bytes(datagram.source.raw),
                      Gid::from_bytes(datagram.destination.raw),
                      {.lid = datagram.lid, .service_level = datagram.sl}};
    std::ranges::copy(datagram.mad, envelope.mad.bytes.begin());
    return router_.send(endpoint.raw_client, endpoint.port, envelope, now_) ? MADMUX_E_REFUSED : 0;
  }
  const Gid gid = Gid::from_bytes(request.body.gid.raw);
  if (request.op == library::Op::RawUnregister)
    return error_for(router_.unregister_gid(endpoint.raw_client, gid, now_));
  return error_for(outputs_.register_gid(endpoint.raw_client, endpoint.port,
                                         contexts_.at(endpoint.owner).credentials, gid));
}

Refusal Cm::deliver_raw(Endpoint& endpoint, const Envelope& envelope) {
  // Above the first, a context gets room only while all events together are below the second.
  constexpr size_t kAssuredMads = 64, kEventsMax = 1U << 20;
  const size_t queued = contexts_.at(endpoint.owner).queued_mads;
  if (queued >= limits_.queued_mads || (queued >= kAssuredMads && events_.size() >= kEventsMax))
    return Reason::ClientQueueFull;
  emit(endpoint, {.type = MADMUX_EVENT_MAD, .message = envelope});
  return {};
}

}  // namespace madmux::cm
