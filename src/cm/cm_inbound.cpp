// What the peer sends. The router has already checked that the sender is the connection's peer.

#include <cerrno>

#include "src/cm/addressing.hpp"
#include "src/cm/cm.hpp"

namespace madmux::cm {
namespace {

// The two ends of a request as a listener sees them: by the IP header where there is a valid one.
std::pair<Address, Address> local_and_remote(const Envelope& request) {
  const auto ip = read_ip_header(request.mad);
  if (!ip) return {address_of(request.destination, 0), address_of(request.source, 0)};
  const auto port = static_cast<uint16_t>(request.mad.get(req::service_id));
  return {address_of(ip->destination, port), address_of(ip->source, ip->source_port)};
}

bool takes_qp_type(const Endpoint& listener, uint8_t type) {
  const bool xrc = listener.qp_type == MADMUX_QP_XRC_SEND && type == MADMUX_QP_XRC_RECV;
  return type != 0 && (listener.qp_type == 0 || listener.qp_type == type || xrc);
}

Envelope answer_to(const Envelope& asked, const Mad& answer) {
  return {asked.destination, asked.source, asked.path, answer};
}

}  // namespace

Endpoint* Cm::find_listener(PortId port, const Envelope& request) const {
  const PortInfo& info = router_.port(port);
  const auto [local, remote] = local_and_remote(request);
  // Under RoCE v2 the GIDs are the addresses, so a header that differs lies to get at a narrowed listener.
  const bool from_host = !info.simulated && host_can_use(router_, port, request.source);
  const bool checkable =
      info.link_layer == LinkLayer::Ethernet && request.path.roce != RoceVersion::V1 && !from_host;
  if (checkable && (local.gid != request.destination || remote.gid != request.source)) return nullptr;

  Endpoint* listener = bindings_.find_listener(request.mad.get(req::service_id), local.gid, remote.gid);
  const bool fits = listener && find_context(listener->owner) &&
                    takes_qp_type(*listener, passive_qp_type(request.mad)) &&
                    (listener->port_space == MADMUX_PS_SERVICE || read_ip_header(request.mad));
  return fits ? listener : nullptr;
}

Admission Cm::admit(PortId port, const Envelope& request) const {
  const Endpoint* listener = find_listener(port, request);
  if (!listener) return Admission::NoListener;
  // Mail that is still unread may free a slot, and the backlog is checked again after it.
  return listener->children.size() < listener->backlog || !mail_.empty() ? Admission::Accept
                                                                         : Admission::Full;
}

Refusal Cm::deliver(ClientId receiver, PortId port, const Envelope& envelope) {
  if (receiver == kHostClient) {
    mail_.push_back({port, envelope});
    return {};
  }
  const auto raw = raw_clients_.find(receiver);
  return raw == raw_clients_.end() ? Reason::ClientGone : deliver_raw(endpoints_.at(raw->second), envelope);
}

void Cm::receive(const Mail& mail) {
  const Mad& mad = mail.envelope.mad;
  const Kind kind = kind_of(mad).value_or(Kind::Apr);
  if (is_request(kind)) return receive_request(mail, kind);

  const auto look_up = [this](const auto& index, const auto& key) {
    const auto found = index.find(key);
    return found == index.end() ? nullptr : &endpoints_.at(found->second);
  };
  const uint32_t sender_id = mad.get32(header::local_id);
  const uint32_t own_id = kind == Kind::SidrRep ? sender_id : mad.get32(header::remote_id);
  Endpoint* endpoint = own_id == 0 ? look_up(by_requester_, std::pair(false, sender_id))  // a withdrawn REQ
                                   : look_up(by_comm_id_, own_id);
  if (!endpoint || endpoint->is_sidr() != (kind == Kind::SidrRep) || kind == Kind::Lap || kind == Kind::Apr) {
    if (kind == Kind::Dreq) {
      router_.send(kHostClient, mail.port, answer_to(mail.envelope, make_drep_for(mad)), now_);
    } else if (kind != Kind::Drep) {  // the second of two that crossed is expected
      router_.count_drop(mail.port, Origin::Fabric, kHostClient, Reason::WrongState, mail.envelope);
    }
    return;
  }

  window_.remove(endpoint->id);
  const State state = endpoint->state;
  if (kind == Kind::Rep) {
    receive_rep(*endpoint, mad);
  } else if (kind == Kind::Mra) {
    receive_mra(*endpoint, mad);
  } else if (kind == Kind::Dreq) {
    receive_dreq(*endpoint, mad);
  } else if (kind == Kind::Rtu && state == State::Accepted) {
    establish(*endpoint);
  } else if (kind == Kind::SidrRep && state == State::Connecting) {
    const uint8_t status = mad.get8(sidr_rep::status);
    if (status == 0) endpoint->reply = mad;
    const auto type = status == 0 ? MADMUX_EVENT_SIDR_RESPONSE : MADMUX_EVENT_REJECTED;
    close(*endpoint, {.status = status, .type = static_cast<uint8_t>(type), .message = mail.envelope});
  } else if (state == State::PeerClosed && (kind == Kind::Rej || kind == Kind::Drep)) {
    enter_timewait(*endpoint);
  } else if (kind == Kind::Rej && state != State::Disconnecting) {
    fail(*endpoint,
         {.status = mad.get32(rej::reason), .type = MADMUX_EVENT_REJECTED, .message = mail.envelope});
  } else if (kind == Kind::Rej || kind == Kind::Drep) {
    // Either has ended the route. A DREP that nobody asked for says that the peer has forgotten it.
    if (state == State::Established || state == State::Disconnecting) return end_connection(*endpoint, 0);
    fail(*endpoint, {.status = ECONNRESET, .type = MADMUX_EVENT_UNREACHABLE});
  }
}

void Cm::receive_request(const Mail& mail, Kind kind) {
  const Envelope& request = mail.envelope;
  const uint32_t peer_id = request.mad.get32(header::local_id);
  if (const auto known = by_requester_.find({kind == Kind::SidrReq, peer_id}); known != by_requester_.end()) {
    Endpoint& endpoint = endpoints_.at(known->second);
    if (endpoint.port == mail.port && Gid::from_bytes(endpoint.path.dgid.raw) == request.source &&
        endpoint.service_id == request.mad.get(req::service_id) &&
        peer_qp(endpoint) == sender_of(endpoint, request.mad)) {
      if (endpoint.state == State::Requested && !endpoint.is_sidr()) send(endpoint, make_mra(endpoint));
      if (endpoint.state == State::Accepted) send(endpoint, endpoint.reply);
      return;
    }
    // The router has let the old route go, and given its ID to this one.
    fail(endpoint, {.status = ETIMEDOUT, .type = MADMUX_EVENT_UNREACHABLE});
  }

  const auto refuse_with = [&](const Mad& mad) {
    router_.send(kHostClient, mail.port, answer_to(request, mad), now_);
  };
  if (kind == Kind::Req &&
      end_stale_connection({request.mad.get(req::ca_guid), request.mad.get32(req::qpn)})) {
    return refuse_with(
        make_rej(request.mad.get(header::tid), 0, peer_id, Answered::Req, RejectReason::StaleConnection));
  }
  Endpoint* listener = find_listener(mail.port, request);
  if (!listener) return refuse_with(make_refusal(request.mad, false));
  if (listener->children.size() >= listener->backlog) {
    return router_.count_drop(mail.port, Origin::Fabric, kHostClient, Reason::BacklogFull, request);
  }
  if (const Context& owner = contexts_.at(listener->owner); !has_room(owner)) {
    refuse_for_room(owner);
    return refuse_with(make_refusal(request.mad, true));
  }
  open_request(*listener, mail);
}

void Cm::open_request(Endpoint& listener, const Mail& mail) {
  const Envelope& request = mail.envelope;
  Endpoint& endpoint = add_endpoint(contexts_.at(listener.owner));
  endpoint.passive = true;
  endpoint.state = State::Requested;
  endpoint.port_space = listener.port_space;
  endpoint.qp_type = passive_qp_type(request.mad);
  endpoint.options = listener.options;
  std::tie(endpoint.local, endpoint.remote) = local_and_remote(request);
  endpoint.service_id = listener.service_id;
  endpoint.roce = request.path.roce;
  endpoint.request = request.mad;
  endpoint.peer_comm_id = request.mad.get32(header::local_id);
  endpoint.comm_id = pick_comm_id(endpoint);
  endpoint.parent = listener.id;
  listener.children.insert(endpoint.id);
  tie(endpoint, mail.port, passive_path(request, router_.port(mail.port).link_layer == LinkLayer::Ethernet));
  index_live(endpoint);
  emit(endpoint, {.type = MADMUX_EVENT_REQUEST, .message = request});
  // No route: the peer has withdrawn already, and its REJ is next in the mail.
  if (!wait_for_program(endpoint)) set_deadline(endpoint, now_);
}

// A QP that is in a new handshake has left its old connection, as after a reboot.
bool Cm::end_stale_connection(const QpName& peer) {
  const auto old = by_peer_qp_.find(peer);
  if (old == by_peer_qp_.end()) return false;
  Endpoint& stale = endpoints_.at(old->second);
  if (stale.state == State::Established) disconnect(stale);
  return true;
}

void Cm::receive_rep(Endpoint& endpoint, const Mad& mad) {
  if (endpoint.state == State::Responded) send(endpoint, make_mra(endpoint));
  if (endpoint.state == State::Established) send_rtu(endpoint);
  if (endpoint.state != State::Connecting) return;

  endpoint.peer_comm_id = mad.get32(header::local_id);
  if (end_stale_connection(sender_of(endpoint, mad))) {
    constexpr auto kStale = RejectReason::StaleConnection;
    send(endpoint,
         make_rej(mad.get(header::tid), endpoint.comm_id, endpoint.peer_comm_id, Answered::Rep, kStale));
    return fail(endpoint, {.status = static_cast<uint32_t>(kStale), .type = MADMUX_EVENT_REJECTED});
  }
  endpoint.reply = mad;
  endpoint.state = State::Responded;
  index_live(endpoint);
  if (!wait_for_program(endpoint)) set_deadline(endpoint, now_);
  if (endpoint.joining) return channel_responded(endpoints_.at(endpoint.parent));
  emit(endpoint, {.type = MADMUX_EVENT_RESPONSE, .message = {.mad = mad}});
}

void Cm::receive_mra(Endpoint& endpoint, const Mad& mad) {
  const bool waiting = endpoint.state == State::Connecting || endpoint.state == State::Accepted;
  if (!waiting || endpoint.mra_timeout != 0) return;  // as in Linux, only the first counts
  endpoint.mra_timeout = std::max<uint8_t>(1, mad.get8(mra::service_timeout));
  set_deadline(endpoint,
               now_ + cm_timeout(endpoint.mra_timeout) + cm_timeout(endpoint.request.get8(req::ack_timeout)));
}

void Cm::receive_dreq(Endpoint& endpoint, const Mad& mad) {
  if (!endpoint.has_reply() || endpoint.state == State::PeerClosed ||
      mad.get(dreq::remote_qpn) != own_qp(endpoint).qpn) {
    return;
  }
  if (endpoint.options.manual_drep && !endpoint.joining && endpoint.state != State::Disconnecting) {
    endpoint.state = State::PeerClosed;
    endpoint.dreq_tid = mad.get(header::tid);
    if (!wait_for_program(endpoint)) set_deadline(endpoint, now_);
    return emit(endpoint, {.type = MADMUX_EVENT_DISCONNECTED, .is_final = !endpoint.options.timewait_event});
  }
  send(endpoint, make_drep_for(mad));
  if (endpoint.joining) return fail(endpoint, {.type = MADMUX_EVENT_DISCONNECTED});
  end_connection(endpoint, 0);
}

}  // namespace madmux::cm
