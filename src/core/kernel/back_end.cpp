#include "src/core/kernel/back_end.hpp"

#include "proto/cm.hpp"
#include "src/core/kernel/parameters.hpp"
#include "src/core/programs/views.hpp"

namespace madmux::kernel {

BackEnd::BackEnd(SavedTables& tables, const PortTable& ports, const Limits& limits, cm::Numbers& numbers,
                 cm::Programs& programs, CountRefusal count_refusal, CountHandshake count_handshake,
                 const Instant& now)
    : ports_(ports),
      limits_(limits),
      numbers_(numbers),
      programs_(programs),
      events_(programs.connections),
      count_refusal_(std::move(count_refusal)),
      now_(now),
      progress_(tables, Table::KernelProgress),
      commands_(tables, numbers),
      claims_(tables, commands_, numbers, now),
      handshake_(tables, ports, programs.contexts, commands_, events_, std::move(count_handshake), now) {}

// A listener from another network namespace covers the kernel's devices once it is in the host's.
void BackEnd::owner_changed(const cm::Endpoint& end) {
  const auto held = claims_.serves(end.id) ? std::nullopt : reservation_of(end);
  if (held) claims_.keep(end, *held);
}

// A kernel ID's records stand or fall together. Without any it is not adopted, and so it ends with the last
// run's event channel. A claim that has gone in this way is made anew by start().
void BackEnd::check(Flaws& flaws) {
  std::set<Key> spoiled;
  for (const Flaw& flaw : flaws) {
    if (flaw.table >= Table::KernelConnection && flaw.table <= Table::KernelCommand)
      spoiled.insert(flaw.subject);
  }
  commands_.check(flaws, spoiled,
                  [this](Key key) { return claims_.find(key) || handshake_.all().contains(key); });
  claims_.check(flaws, spoiled);
  handshake_.check(flaws, spoiled, programs_.ids);
}

void BackEnd::link() {
  commands_.link();
  claims_.link();
  handshake_.link();
}

void BackEnd::resume(const PreviousRun& remains) {
  for (const uint64_t serial : remains.done) answered({serial});
  if (remains.event) receive(*remains.event);
  std::map<Key, Command> owned;
  for (const auto& [key, claim] : claims_.all()) owned[key] = Claims::command_for(Verb::Adopt, key, claim);
  for (const auto& [key, connection] : handshake_.all()) {
    if (connection.number != kNoNumber) owned[key] = KernelHandshake::command_for(Verb::Adopt, connection);
  }
  if (remains.has_ids) return commands_.adopt(std::move(owned), remains.omits_destroys);
  for (const auto& [key, adoption] : owned) lose(key);
  commands_.clear();
}

void BackEnd::start(Device& device) {
  device_ = &device;
  handshake_.use(device);
  std::vector<std::pair<const cm::Endpoint*, cm::Reservation>> held;
  for (const auto& [id, end] : programs_.ids.all()) {
    if (const auto reservation = reservation_of(end)) held.emplace_back(&end, *reservation);
  }
  claims_.start(device, held);
}

void BackEnd::submit_ready() {
  if (device_) commands_.submit_ready(*device_);
}

void BackEnd::advance() {
  if (claims_.next_deadline() <= now_) claims_.retry();
  handshake_.expire();
}

bool BackEnd::has_ids() const {
  return !claims_.all().empty() || handshake_.live() > 0 || !commands_.empty();
}

bool BackEnd::covers(const cm::Endpoint& end, const cm::Reservation& wanted) const {
  return device_ && (cm::has_ip_header(end) || has_native_port(wanted.service_id)) &&
         !programs_.contexts.at(end.owner).credentials.in_other_netns &&
         (wanted.port == cm::kNoPort || wanted.local.is_loopback() || !ports_.at(wanted.port).open);
}

std::optional<cm::Reservation> BackEnd::reservation_of(const cm::Endpoint& end) const {
  const cm::Binding* binding = programs_.bindings.of(end);
  if (!binding) return std::nullopt;
  cm::Reservation held{binding->service_id, end.local, end.port, end.state == cm::State::Listening};
  held.local.gid = binding->local;
  if (held.local.is_wildcard()) held.port = cm::kNoPort;
  return covers(end, held) ? std::optional(held) : std::nullopt;
}

cm::Status BackEnd::reserve(const cm::Endpoint& end, const cm::Reservation& wanted) {
  if (!covers(end, wanted)) return 0;
  if (const cm::Status full = check_room(end)) return full;
  const cm::Status status = claims_.reserve(end, wanted);
  if (status == MADMUX_E_DENIED) return programs_.contexts.refuse(end.owner, Reason::KernelRefused, status);
  const bool by_wildcard = status == MADMUX_E_IN_USE && end.options.exclusive && wanted.local.is_wildcard();
  return by_wildcard ? MADMUX_E_WILDCARD : status;
}

bool BackEnd::is_behind(const cm::Endpoint& end) const {
  return commands_.destroys_of(programs_.ids.user_of(end)) >= limits_.connections_per_client;
}

cm::Status BackEnd::check_room(const cm::Endpoint& end) {
  if (!device_) return MADMUX_E_NO_DEVICE;
  return is_behind(end) ? programs_.contexts.refuse(end.owner, Reason::ConnectionLimit) : 0;
}

PortId BackEnd::port_at(uint32_t device_index, uint8_t number) const {
  for (const auto& [id, port] : ports_) {
    if (port.by_kernel && port.device_index == device_index && port.number == number) return id;
  }
  return cm::kNoPort;
}

void BackEnd::lose(Key key) {
  claims_.lose(key, false);
  handshake_.lose(key);
}

void BackEnd::answered(const Answer& answer) {
  const auto command = commands_.finish(answer.serial);
  if (!command) return;
  if (command->verb == Verb::Inspect) return take_request(*command, answer);
  if (command->verb == Verb::Adopt && answer.error != 0) {
    commands_.cancel(command->key, command->lane);
    return lose(command->key);
  }
  const bool is_unheard =
      claims_.find(command->key) && answer.error != 0 && !claims_.is_awaited(command->key);
  if (is_unheard) count_refusal_(Reason::KernelRefused);
  if (const cm::Endpoint* end = answer.error == kForeignQp ? programs_.ids.find(command->key) : nullptr)
    programs_.contexts.refuse(end->owner, Reason::ForeignQp);
  claims_.answered(*command, answer.error);
  handshake_.answered(*command, answer);
}

void BackEnd::receive(const CmEvent& event) {
  if (progress_.find(0) && event.serial <= progress_.at(0).last_event) return;
  progress_.put(0, {event.serial});
  if (event.type == CmEventType::DeviceRemoval) claims_.lose(event.key, true);
  if (event.type != CmEventType::Request) return handshake_.receive(event);
  const Claim* claim = claims_.find(event.key);
  const Key key = numbers_.next();
  commands_.add({.verb = Verb::Inspect,
                 .key = key,
                 .number = event.number,
                 .lane = key,
                 .port_space = claim ? claim->port_space() : uint16_t{MADMUX_PS_SERVICE},
                 .qp_type = claim ? claim->qp_type : uint8_t{},
                 .params = event.params,
                 .local = {.port = claim ? static_cast<uint16_t>(claim->place.service_id) : uint16_t{}}});
}

void BackEnd::take_request(const Command& inspection, const Answer& answer) {
  if (answer.error != 0) count_refusal_(Reason::KernelRefused);
  Facts facts = answer.facts;
  if (inspection.local.port != 0)
    facts.local.port = inspection.local.port;  // iWARP's port mapper has its own
  const cm::Endpoint* end = answer.error == 0 ? open_request(inspection, facts) : nullptr;
  if (end) return handshake_.open_request(*end, inspection, facts);
  commands_.add({.verb = Verb::Destroy,
                 .key = inspection.key,
                 .number = inspection.number,
                 .lane = inspection.lane,
                 .remote = facts.remote});
}

const cm::Endpoint* BackEnd::open_request(const Command& inspection, const Facts& facts) {
  const PortId port = port_at(facts.device_index, facts.port_number);
  const bool is_withdrawn = inspection.qp_type != MADMUX_QP_UD && facts.qp_attrs.front().mask == 0;
  if (port == cm::kNoPort || is_withdrawn) {
    count_refusal_(is_withdrawn ? Reason::WrongState : Reason::PortDown);
    return nullptr;
  }
  const uint64_t service_id = ip_service_id(static_cast<PortSpace>(inspection.port_space), facts.local.port);
  const bool is_native = facts.local.family == AF_IB;
  cm::Arrival arrival{{facts.local, facts.remote, service_id, port}, inspection.qp_type, !is_native, true};
  if (arrival.qp_type == MADMUX_QP_XRC_SEND) arrival.qp_type = MADMUX_QP_XRC_RECV;
  arrival.netdev = scope_of(facts.local.gid, facts.local.scope);
  arrival.roce = ports_.at(port).default_roce;
  take_facts(facts, ports_.at(port), arrival);
  if (is_native) {
    arrival.local = cm::address_of(facts.local.gid, 0);
    arrival.remote = cm::address_of(facts.remote.gid, 0);
  }
  // The kernel has no loopback address, so a connect to one has come by the port's own.
  if (!is_native && !programs_.listeners.find(arrival) && facts.local.gid == facts.remote.gid) {
    arrival.local.gid = arrival.remote.gid =
        facts.local.gid.is_ipv4() ? cm::Address::kLoopbackIpv4 : cm::Address::kLoopbackIpv6;
  }
  const cm::Endpoint* listener = programs_.listeners.find(arrival);
  if (listener && is_native && arrival.qp_type == MADMUX_QP_UD) {  // as in Linux, which does not tell its own
    arrival.path.pkey = listener->path.pkey;
    arrival.path.pkey_index = listener->path.pkey_index;
  }
  const auto refuse = [&](Reason reason) -> const cm::Endpoint* {
    count_refusal_(reason);
    const ClientId client = listener ? listener->charge.account().client : kNoClient;
    programs_.contexts.report_refusal({port, facts.local.gid, facts.remote.gid, service_id, true, client},
                                      reason);
    return nullptr;
  };
  if (listener && is_behind(*listener)) return refuse(Reason::ConnectionLimit);
  if (listener && inspection.params.more.size != 0 &&
      programs_.contexts.at(listener->owner).role == cm::Role::Program)
    return refuse(Reason::BadLength);  // which libmadmux's event cannot hold
  // iWARP listens on TCP whatever the port space, and would connect the QP that a SIDR answer names.
  const bool is_misfit = ports_.at(port).is_iwarp && arrival.qp_type == MADMUX_QP_UD;
  const Admission admission = is_misfit ? Admission::NoListener : events_.admit(arrival);
  if (admission == Admission::Accept) return events_.open_request(arrival);
  return refuse(admission == Admission::Full ? Reason::BacklogFull : Reason::NoListener);
}

}  // namespace madmux::kernel
