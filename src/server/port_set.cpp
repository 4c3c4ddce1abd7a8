#include "src/server/port_set.hpp"

#include "src/core/common/codec.hpp"
namespace madmux {
namespace {
constexpr int kMadsPerTurn = 32;
}

PortId PortSet::id_of(const PortName& name) {
  return slots_.try_emplace(core_.port_named(name), Slot{name}).first->first;
}

void PortSet::listen(const PortName& name, UniqueFd listener) {
  const PortId id = id_of(name);
  slots_.at(id).acceptor = std::make_unique<Acceptor>(
      loop_, std::move(listener), [this, id](UniqueFd socket) { on_guest_(id, std::move(socket)); });
}

void PortSet::attach(const PortName& name, const std::shared_ptr<Port>& port, const PortInfo& info) {
  const PortId id = id_of(name);
  Slot& slot = slots_.at(id);
  slot.problem.clear();
  if (port) {
    slot.open = {port,
                 std::make_shared<SenderPool>(port, [this, id](std::vector<Outbound> lost, Reason reason) {
                   report_loss(id, std::move(lost), reason);
                 })};
    slot.watch =
        std::make_unique<FdWatch>(loop_, port->receive_fd(), [this, id](int events) { receive(id, events); });
  }
  core_.set_port(id, info);
}

void PortSet::report_loss(PortId id, std::vector<Outbound> lost, Reason reason) {
  mailbox_.post([this, id, reason, lost = std::move(lost)] {
    for (const Outbound& outbound : lost) {
      const Origin origin = outbound.sender == kNoClient ? Origin::Daemon : Origin::Client;
      core_.router().count_drop(id, origin, outbound.sender, reason, outbound.envelope);
    }
  });
}

void PortSet::update(const PortName& name, const PortInfo& info) {
  const PortId id = id_of(name);
  if (slots_.at(id).open.port) core_.set_port(id, info);
}

DetachedPort PortSet::detach(const PortName& name, std::string problem) {
  const PortId id = id_of(name);
  Slot& slot = slots_.at(id);
  slot.problem = std::move(problem);
  slot.watch.reset();
  show_unheld(id);
  return std::exchange(slot.open, {});
}

void PortSet::set_kernels(const PortName& name, const std::optional<PortInfo>& info) {
  const PortId id = id_of(name);
  slots_.at(id).kernels = info;
  if (!core_.router().port(id).open) show_unheld(id);
}

void PortSet::show_unheld(PortId id) {
  PortInfo info = core_.router().port(id);
  info.open = info.by_kernel = info.active = false;
  info.gids.clear();
  info = slots_.at(id).kernels.value_or(info);
  if (info != core_.router().port(id)) core_.set_port(id, info);
}

void PortSet::lose(const PortName& name) {
  if (slots_.at(id_of(name)).open.port) on_loss_(name, detach(name, "its device is gone"));
}

bool PortSet::is_in_use(const PortName& name) {
  const PortId id = id_of(name);
  const RouteTable& routes = core_.router().routes();
  for (uint32_t lease = 0; lease < routes.end_lease_id(); ++lease) {
    if (routes.find_lease(lease) && routes.lease(lease).port == id) return true;
  }
  const auto& guests = core_.guests();
  return std::any_of(guests.begin(), guests.end(),
                     [id](const auto& guest) { return guest.second.port == id; });
}

DetachedPort PortSet::retire(const PortName& name) {
  slots_.at(id_of(name)).acceptor.reset();
  return detach(name, {});
}

void PortSet::receive(PortId id, int events) {
  Slot& slot = slots_.at(id);
  Router& router = core_.router();
  const Instant now = monotonic_now();
  bool gone = (events & FdWatch::kBroken) != 0;
  for (int turn = 0; turn < kMadsPerTurn; ++turn) {
    Envelope envelope;
    const Port::Reception reception = slot.open.port->receive(envelope);
    gone = gone || reception == Port::Reception::Gone;
    if (reception == Port::Reception::Gone || reception == Port::Reception::Nothing) break;
    if (turn == kMadsPerTurn - 1) intake_.note_backlog();
    if (reception == Port::Reception::Mad) {
      slot.open.senders->heard_from(envelope.source, now);
      router.receive(id, envelope, now);
    } else {
      const bool bad_length = reception == Port::Reception::BadLength;
      router.count_drop(id, Origin::Fabric, kNoClient, bad_length ? Reason::BadLength : Reason::NoDestination,
                        envelope);
    }
  }
  if (gone) lose(slot.name);
}

Refusal PortSet::transmit(PortId port, const Envelope& envelope, ClientId sender) {
  const auto slot = slots_.find(port);  // a restored port may not be served any more
  if (slot != slots_.end() && slot->second.open.senders) {
    return slot->second.open.senders->submit({sender, envelope}, core_.send_queue_limit(sender),
                                             monotonic_now());
  }
  if (core_.router().port(port).has_fabric) return Reason::PortDown;
  crossings_.push_back(envelope);  // emptied in this turn of the loop
  return {};
}

void PortSet::send_directly(Deputy& deputy) {
  for (const auto& [id, slot] : slots_) {
    if (slot.open.senders) slot.open.senders->send_directly(deputy);
  }
}

void PortSet::wake_senders() {
  for (const auto& [id, slot] : slots_) {
    if (slot.open.senders) slot.open.senders->end_turn();
  }
}

size_t PortSet::queued_mads() const {
  size_t count = 0;
  for (const auto& [id, slot] : slots_) count += slot.open.senders ? slot.open.senders->queued() : 0;
  return count;
}

bool PortSet::carry_crossings(Instant now) {
  if (crossings_.empty()) return false;
  Router& router = core_.router();
  for (const Envelope& envelope : std::exchange(crossings_, {})) {
    // To the port where a guest or the host uses the GID; any other port will say that nobody does.
    PortId target = slots_.begin()->first;
    for (const bool of_host : {true, false}) {
      for (const auto& [id, slot] : slots_) {
        if (router.routes().registered_lease(id, envelope.destination, of_host) != kNone) target = id;
      }
    }
    router.receive(target, envelope, now);
  }
  return true;
}

}  // namespace madmux
