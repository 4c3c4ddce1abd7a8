#include "tests/faults/rogue.hpp"

#include "tests/faults/host.hpp"

namespace madmux::faults {

// Honest CMs count in step, so what it has seen is near what they use.
uint32_t Rogue::guess_id() {
  Random& random = world_.random;
  return random.percent(30) ? random.below(8) : random.pick(seen_ids_) + random.below(5) - 2;
}

void Rogue::act() {
  Random& random = world_.random;
  const Gid from = random.pick(gids), to = random.pick(world_.addresses());
  if (random.percent(2)) return flood(to);
  if (host && random.percent(10)) {
    // Either a GID that is taken, or one of several that nobody else wants.
    Gid wanted = from;
    wanted.bytes[13] = 0x80 + random.below(6);
    if (host->owner_of(to) || !world_.random.percent(50)) wanted = host->owner_of(to) ? to : from;
    if (random.percent(70)) host->register_for(*this, wanted);
    if (random.percent(30)) host->unregister_for(*this, wanted);
  }
  const auto kind = random.percent(30) ? Kind::Req : static_cast<Kind>(random.below(kKindCount));
  const uint32_t id = guess_id();
  send_damaged({from,
                to,
                {},
                is_request(kind) ? make_request(kind, id, from, to) : make_message(kind, 0, id, guess_id())});
}

void Rogue::flood(const Gid& victim) {
  ++world_.tally["rogues: floods"];
  const Gid& from = gids[victim.is_ipv4() ? 0 : 1];
  const uint8_t timeout = 18 + world_.random.below(6);
  for (unsigned left = 8 + world_.random.below(64); left > 0; --left) {
    Mad mad = make_request(Kind::Req, next_flood_id_++, from, victim);
    mad.set(req::remote_cm_timeout, timeout);
    mad.set(req::local_cm_timeout, timeout);
    send({{from, victim, {}, mad}, {.from = this}});
  }
}

void Rogue::read(const Letter& letter) {
  Random& random = world_.random;
  const Envelope& seen = letter.envelope;
  const uint32_t own_id = seen.mad.get32(header::remote_id);
  if (own_id >= kFirstFloodId && own_id < next_flood_id_) return;
  const uint32_t peer_id = random.pick(seen_ids_) = seen.mad.get32(header::local_id);
  if (random.percent(30)) return;
  auto kind = static_cast<Kind>(1 + random.below(kKindCount - 1));
  if (kind_of(seen.mad) == Kind::Req && random.percent(50)) kind = Kind::Rep;
  if (kind_of(seen.mad) == Kind::Rep && random.percent(50)) kind = Kind::Rtu;
  uint32_t id = kind_of(seen.mad) == Kind::Req ? guess_id() : seen.mad.get32(header::remote_id);
  if (kind == Kind::SidrRep) id = peer_id;
  send_damaged({seen.destination, seen.source, {}, make_message(kind, 0, id, peer_id)});
}

void Rogue::send_damaged(Envelope envelope) {
  Random& random = world_.random;
  Mad& mad = envelope.mad;
  const Kind kind = kind_of(mad).value();
  if (kind == Kind::Dreq) mad.set(dreq::remote_qpn, mad.get(header::remote_id));
  if (kind == Kind::Mra) mad.set(mra::service_timeout, random.below(32));
  if (kind == Kind::Lap) mad.set(lap::local_gid, envelope.source);
  if (kind == Kind::Rej) mad.set(rej::reason, random.percent(50) ? 4 : 28);
  if (kind == Kind::Rej && random.percent(30)) mad.set(header::remote_id, 0);
  if (kind == Kind::Req && random.percent(10)) mad.set(req::local_gid, random.pick(world_.addresses()));
  // A machine cannot forge its source here: no daemon could tell.
  if (host && random.percent(10)) envelope.source = random.pick(world_.addresses());
  for (int flips = random.percent(20) ? 4 : 0; flips > 0; --flips) {
    uint8_t& byte = mad.bytes[random.below(128)];
    byte ^= 1 << random.below(8);
  }
  // Nor could it tell that a GUID belongs to a guest elsewhere.
  const Actor* neighbour =
      host && random.percent(20) ? host->owner_of(random.pick(world_.addresses())) : nullptr;
  const uint64_t claimed = neighbour ? neighbour->guid : guid;
  if (kind_of(mad) == Kind::Req) mad.set(req::ca_guid, claimed);
  if (kind_of(mad) == Kind::Rep) mad.set(rep::ca_guid, claimed);
  if (kind_of(mad) == Kind::Rej) mad.set(rej::timeout_ca_guid, claimed);
  ++world_.tally["rogues: MADs"];
  send({envelope, {.from = this}});
}

}  // namespace madmux::faults
