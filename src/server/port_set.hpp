#pragma once

#include <map>

#include "src/base/acceptor.hpp"
#include "src/core/core.hpp"
#include "src/fabric/sender_pool.hpp"
#include "src/server/intake.hpp"

namespace madmux {

// A port that has been taken out of service. Destroying it waits for its senders.
struct DetachedPort {
  std::shared_ptr<Port> port;
  std::shared_ptr<SenderPool> senders;
};

// The worker's side of the ports: guests' sockets, receiving, and handing MADs to the senders.
class PortSet {
 public:
  struct Slot {
    PortName name;
    std::string problem{};  // why it is not open
    std::unique_ptr<Acceptor> acceptor{};
    DetachedPort open{};
    std::unique_ptr<FdWatch> watch{};
    std::optional<PortInfo> kernels{};  // while the kernel's CM serves it
  };

  using OnGuest = std::function<void(PortId, UniqueFd)>;
  using OnLoss = std::function<void(const PortName&, DetachedPort)>;

  PortSet(EventLoop& loop, Mailbox& mailbox, Core& core, Intake& intake, OnGuest on_guest, OnLoss on_loss)
      : loop_(loop),
        mailbox_(mailbox),
        core_(core),
        intake_(intake),
        on_guest_(std::move(on_guest)),
        on_loss_(std::move(on_loss)) {}

  void listen(const PortName& name, UniqueFd listener);
  // `port` is null for a simulated port with no wire.
  void attach(const PortName& name, const std::shared_ptr<Port>& port, const PortInfo& info);
  void update(const PortName& name, const PortInfo& info);
  DetachedPort detach(const PortName& name, std::string problem);
  void set_kernels(const PortName& name, const std::optional<PortInfo>& info);
  void lose(const PortName& name);  // reports the loss, if the port is open
  bool is_in_use(const PortName& name);
  DetachedPort retire(const PortName& name);

  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender);
  // Carries MADs between simulated ports that have no wire. False if there were none.
  bool carry_crossings(Instant now);
  void send_directly(Deputy& deputy);
  void wake_senders();  // at the end of each turn
  size_t queued_mads() const;
  // A slot with no acceptor is not served any more.
  const std::map<PortId, Slot>& all() const { return slots_; }

 private:
  PortId id_of(const PortName& name);
  void show_unheld(PortId id);
  void receive(PortId id, int events);
  void report_loss(PortId id, std::vector<Outbound> lost, Reason reason);

  EventLoop& loop_;
  Mailbox& mailbox_;
  Core& core_;
  Intake& intake_;
  OnGuest on_guest_;
  OnLoss on_loss_;
  std::map<PortId, Slot> slots_;
  std::vector<Envelope> crossings_;
};

}  // namespace madmux
