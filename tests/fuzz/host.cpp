#include "tests/fuzz/host.hpp"

#include "proto/describe.hpp"
#include "proto/wire.hpp"
#include "src/base/text.hpp"

namespace madmux::fuzz {
namespace {

constexpr unsigned kGuests = 2, kHost = 2, kAddresses = 5, kContextsMax = 8, kTurnsMax = 100'000;

Gid address(unsigned number) {
  const std::array<uint8_t, 4> ip{192, 0, 2, static_cast<uint8_t>(1 + number)};
  return Gid::from_ipv4(ip.data());
}

}  // namespace

void Host::start() {
  core = std::make_unique<Core>(static_cast<CoreOutputs&>(*this), records_, 1, "boot");
  require(records_.restore(*core, now_), "the core takes its own records");
  router().set_limits(
      {.gids_per_client = 4, .connections_per_client = 16, .connections = 24, .queued_mads = 4});
  core->set_port(core->port_named({"sim0"}),
                 {.device = "sim0", .simulated = true, .open = true, .active = true, .node_guid = 1});
}

void Host::restart() {
  start();
  for (const auto& [guest, record] : core->guests()) router().set_away(guest, false);
  for (const ClientId program : {kProgram, kProgram + 1}) core->welcome(program, {}, now_);
  pass_time({});
}

Host::Host() {
  start();
  for (unsigned guest = 0; guest < kGuests; ++guest)
    router().register_gid(core->add_guest(0, {.uid = guest}, now_), address(guest));
  for (const uid_t user : {0, 1}) core->welcome(core->open_context({.uid = user}, now_), {}, now_);
  for (unsigned own = 0; own < kAddresses; ++own) {
    for (unsigned peer = 0; own != kHost && peer < kAddresses; ++peer) {
      ends_.push_back({.gid = address(own), .id = 1 + peer, .peer_gid = address(peer)});
    }
  }
}

Host::~Host() {
  for (unsigned guest = 0; guest < kGuests; ++guest) core->remove_guest(kGuest + guest, now_);
  while (!programs().contexts.all().empty()) close(programs().contexts.all().begin()->first);
  pass_time(std::chrono::hours(24 * 30));
  require(records_.is_drained(*core), "the core drains");
}

Gid Host::pick_gid(Input& input) { return address(input.below(kAddresses)); }

void Host::pass_time(Duration time) {
  const Instant end = now_ + time;
  for (unsigned turn = 0;; ++turn) {
    require(turn < kTurnsMax, "timers do not spin");
    const Instant next = core->next_deadline();
    if (next > end) break;
    now_ = std::max(now_, next);
    core->advance(now_);
  }
  now_ = end;
}

void Host::play_mad(Input& input) {
  sim::End& end = pick_end(input);
  const auto kind = static_cast<Kind>(input.below(kKindCount));
  if (is_request(kind))
    end.service_id = ip_service_id(kind == Kind::Req ? PortSpace::Tcp : PortSpace::Udp, 7471);
  WireDatagram datagram = encode_wire(end.make(kind));
  input.damage(datagram);
  const Envelope envelope = decode_wire(datagram).value_or(Envelope{});
  const std::string words = describe(envelope.mad);
  require(printable(words) == words, "a MAD's description is safe to print");
  if (const ClientId guest = router().owner_of(0, end.gid); guest == kGuest || guest == kGuest + 1) {
    router().send(guest, 0, {.source = envelope.source, .mad = envelope.mad}, now_);
  } else {
    router().receive(0, envelope, now_);
  }
  pass_time({});
}

bool Host::call(ClientId program, const library::Bytes& batch, uint64_t cookie) {
  library::Passed passed{cookie};
  if (cookie != 0) {
    passed.adopt = [this, program](const cm::Context& context) {
      require(context.opener == program, "a socket goes to a context of the program that passed it");
      return programs().contexts.all().size() < kContextsMax ? 0 : MADMUX_E_LIMIT;
    };
  }
  const library::Verdict verdict = core->call(program, batch, passed, now_);
  pass_time({});
  return verdict == library::Verdict::GoOn;
}

void Host::close(ClientId context) {
  core->close_context(context, now_);
  pass_time({});
}

void Host::teach_ends(const Envelope& envelope) {
  for (sim::End& end : ends_) {
    if (end.gid == envelope.destination && end.peer_gid == envelope.source) end.learn(envelope);
  }
}

void Host::observe(const Observation& observation) {
  if (observation.fate != Fate::Delivered) return;
  const ClientId owner = router().owner_of(observation.port, observation.envelope->destination);
  require(observation.receiver == (owner == kNoClient ? kHostClient : owner),
          "a MAD goes to the owner of its GID");
  teach_ends(*observation.envelope);
}

Refusal Host::transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) {
  require(kind_of(envelope.mad).has_value(), "only CM MADs reach the fabric");
  teach_ends(envelope);
  return {};
}

}  // namespace madmux::fuzz
