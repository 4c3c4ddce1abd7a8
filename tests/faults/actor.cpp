#include "tests/faults/actor.hpp"

#include "tests/faults/host.hpp"

namespace madmux::faults {

Actor::Actor(World& world, Host* its_host, std::vector<Gid> its_gids)
    : host(its_host),
      gids(std::move(its_gids)),
      guid(world.new_serial()),
      name(fmt::format("{}{}", host ? "guest" : "machine", guid)),
      world_(world) {}

bool Actor::send(const Letter& letter) {
  world_.trace(name, "sends", letter.envelope);
  if (host) return host->send(*this, letter);
  world_.transmit(letter);
  return true;
}

Mad Actor::make_request(Kind kind, uint32_t id, const Gid& from, const Gid& to) {
  Random& random = world_.random;
  Mad mad = make_message(kind, id, id);
  const PortSpace space = kind == Kind::Req ? PortSpace::Tcp : PortSpace::Udp;
  mad.set(req::service_id, ip_service_id(space, kFirstServicePort + random.below(kServicePorts)));
  write_ip_header(mad, {from, to, 4000});
  if (kind == Kind::SidrReq) return mad;
  mad.set(req::ca_guid, guid);
  mad.set(req::qpn, id);
  mad.set(req::local_gid, from);
  mad.set(req::remote_gid, to);
  mad.set(req::pkey, 0xffff);
  mad.set(req::mtu, 3);
  mad.set(req::remote_cm_timeout, 16 + random.below(5));
  mad.set(req::local_cm_timeout, 16 + random.below(5));
  mad.set(req::ack_timeout, 15 + random.below(5));
  mad.set(req::max_cm_retries, random.percent(50) ? 15 : 1 + random.below(4));
  return mad;
}

}  // namespace madmux::faults
