#include "tests/fuzz/host.hpp"

#include "proto/describe.hpp"
#include "proto/wire.hpp"
#include "src/base/text.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::fuzz {
namespace {

constexpr unsigned kGuests = 2, kHost = 2, kAddresses = 5, kContextsMax = 8, kTurnsMax = 100'000;

Gid address(unsigned number) {
  const std::array<uint8_t, 4> ip{192, 0, 2, static_cast<uint8_t>(1 + number)};
  return Gid::from_ipv4(ip.data());
}

}  // namespace

void Host::start(bool keeps_kernel_ids) {
  core = std::make_unique<Core>(static_cast<CoreOutputs&>(*this), records_, 1, "boot");
  require(records_.restore(*core, now_), "the core takes its own records");
  router().set_limits(
      {.gids_per_client = 4, .connections_per_client = 16, .connections = 24, .queued_mads = 4});
  PortInfo port{.device = "sim0", .active = true, .node_guid = 1};
  port.by_kernel = back_end_ != BackEnd::Madmux;
  port.simulated = port.open = !port.by_kernel;
  port.is_iwarp = back_end_ == BackEnd::KernelOnIwarp;
  port.device_index = faults::FakeUcma::kDeviceIndex;
  for (uint8_t index = 0; port.by_kernel && index <= kHost; ++index)
    port.gids.push_back({address(index), index, RoceVersion::V2, "eth0"});
  core->set_port(core->port_named({"sim0"}), port);
  if (port.by_kernel) kernel_.resume(*core, now_, keeps_kernel_ids);
}

void Host::restart(bool keeps_kernel_ids) {
  start(keeps_kernel_ids);
  for (const auto& [guest, record] : core->guests()) router().set_away(guest, false);
  for (const ClientId program : {kProgram, kProgram + 1}) core->welcome(program, {}, now_);
  pass_time({});
}

Host::Host(BackEnd back_end) : back_end_(back_end) {
  start(false);
  for (unsigned guest = 0; guest < kGuests; ++guest) {
    const ClientId client = core->add_guest(0, {.uid = guest}, now_);
    if (back_end == BackEnd::Madmux) router().register_gid(client, address(guest));
  }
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
  work_in_kernel();
  require(kernel_.ids().empty(), "no ID is left in the kernel");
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

void Host::work_in_kernel() {
  for (unsigned turn = 0; back_end_ != BackEnd::Madmux; ++turn) {
    require(turn < kTurnsMax, "commands come to an end");
    while (kernel_.can_start()) kernel_.start_next();
    while (!kernel_.running().empty()) kernel_.carry_out(kernel_.running().begin()->first);
    if (!kernel_.take_answers(*core, now_) && !kernel_.read_event(*core, now_) && !kernel_.can_start())
      return;
  }
}

void Host::post_event(Input& input) {
  if (kernel_.ids().empty()) return;
  const auto& [number, id] = *std::next(kernel_.ids().rbegin(), input.below(kernel_.ids().size()));
  constexpr std::array kStatuses{0, 0, 8, 28, -ETIMEDOUT, -ECONNREFUSED, -ECONNRESET, -EINVAL};
  kernel::CmEvent event{
      .type = static_cast<CmEventType>(input.below(static_cast<unsigned>(CmEventType::Internal) + 2)),
      .status = kStatuses.at(input.below(kStatuses.size()))};
  event.params.private_data_len = std::min<uint8_t>(input.byte(), MADMUX_MAX_PRIVATE_DATA);
  if (id.state == faults::FakeUcma::State::Listening && event.type != CmEventType::DeviceRemoval &&
      input.below(4) > 0) {
    const cm::Address local = cm::address_of(pick_gid(input), id.local.port);
    kernel_.post_request(number, local, cm::address_of(pick_gid(input), 4000), event.params);
  } else if (event.type != CmEventType::Request) {
    kernel_.post(number, event);
  }
}

void Host::play_kernel(Input& input) {
  constexpr std::array kErrors{0,      0,      0,       EINVAL,       EADDRINUSE,
                               EACCES, ENODEV, EISCONN, EAFNOSUPPORT, kernel::kForeignQp};
  const unsigned choice = input.below(8);
  if (choice == 0 && kernel_.can_start()) kernel_.start_next();
  if (const auto& running = kernel_.running(); choice == 1 && !running.empty()) {
    const uint64_t serial = std::next(running.begin(), input.below(running.size()))->first;
    kernel_.carry_out(serial, kErrors.at(input.below(kErrors.size())));
  }
  if (choice == 2) kernel_.take_answers(*core, now_);
  if (choice == 3) kernel_.read_event(*core, now_);
  if (choice >= 4 && choice < 7) post_event(input);
  if (choice >= 5) work_in_kernel();
  pass_time({});
}

library::Verdict Host::call(ClientId program, const library::Bytes& batch, uint64_t cookie) {
  library::Passed passed{cookie};
  if (cookie != 0) {
    passed.adopt = [this, program](const cm::Context& context) {
      require(context.opener == program, "a socket goes to a context of the program that passed it");
      return programs().contexts.all().size() < kContextsMax ? 0 : MADMUX_E_LIMIT;
    };
  }
  const library::Verdict verdict = core->call(program, batch, passed, now_);
  pass_time({});
  return verdict;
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
