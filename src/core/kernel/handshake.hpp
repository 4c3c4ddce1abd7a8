#pragma once

#include "src/core/kernel/commands.hpp"
#include "src/core/programs/handshake.hpp"
#include "src/core/programs/ids.hpp"

namespace madmux::kernel {

// One ID's connection or SIDR exchange in the kernel's CM.
struct Connection {
  const cm::Endpoint* end = nullptr;
  cm::State state = cm::State::Resolved;
  Number number = kNoNumber;  // until it is closed
  bool is_iwarp = false;
  bool has_response = false, peer_has_left = false;  // while the response is being described
  ConnParams own{}, peer{};
  QpNamer namer{};  // of the QP in `own`; the ID may have another owner by now
  library::QpAttrs qp_attrs{};
  Instant since{}, state_since{};
  std::optional<Charge> hold{};  // as a route has, so that it counts among its owner's connections

  static void members(auto& io, auto& self) {
    io(self.state, self.number, self.is_iwarp, self.has_response, self.peer_has_left);
    io(self.own.held(), self.peer.held());
    io(self.namer.user, self.namer.pid, self.qp_attrs, self.since, self.state_since);
    if (io.version() >= 4) io(self.own.more, self.peer.more);
  }
};

using CountHandshake = std::function<void(Duration took)>;

// Makes connections through the kernel's CM. A call changes the state at once and leaves a command; what
// becomes of that, like all that the peer does, is reported as an event.
class KernelHandshake : public cm::Handshake {
 public:
  KernelHandshake(SavedTables& tables, const PortTable& ports, const cm::Contexts& contexts,
                  Commands& commands, cm::HandshakeEvents& events, CountHandshake count_handshake,
                  const Instant& now)
      : connections_(tables, Table::KernelConnection),
        ports_(ports),
        contexts_(contexts),
        commands_(commands),
        events_(events),
        count_handshake_(std::move(count_handshake)),
        now_(now) {}

  void use(Device& device) { device_ = &device; }
  const Connection* of(const cm::Endpoint& end) const { return connections_.find(end.id); }
  const std::map<Key, Connection>& all() const { return connections_.all(); }
  size_t live() const { return live_; }

  void open_request(const cm::Endpoint& end, const Command& inspection, const Facts& facts);
  void answered(const Command& command, const Answer& answer);
  void receive(const CmEvent& event);
  void lose(Key key);  // the kernel has no such ID any more
  void expire();       // a bounded number of connects
  Instant next_deadline() const { return deadlines_.empty() ? Instant::max() : deadlines_.begin()->first; }
  void check(Flaws& flaws, const std::set<Key>& spoiled, const cm::Ids& ids);
  void link();
  static Command command_for(Verb verb, const Connection& connection);

  cm::Status prepare(const cm::Endpoint& end, const ConnParams& params) override;
  void connect(const cm::Endpoint& end) override;
  cm::Status accept(const cm::Endpoint& end, const ConnParams& params) override;
  cm::Status reject(const cm::Endpoint& end, const RejectParams& params) override;
  void delay(const cm::Endpoint&) override {}  // the kernel asks for time by itself
  cm::Status establish(const cm::Endpoint& end) override;
  cm::Status disconnect(const cm::Endpoint& end) override;
  void close(const cm::Endpoint& end) override;
  void forget(const cm::Endpoint& end) override { connections_.erase(end.id); }
  void owner_changed(const cm::Endpoint& end) override;
  cm::Traits traits(const cm::Endpoint& end) const override;
  cm::State state(const cm::Endpoint& end) const override {
    const Connection* connection = of(end);
    return connection ? connection->state : end.state;
  }
  void describe(const cm::Endpoint& end, madmux_info& info) const override;
  MoreConnData more_from_peer(const cm::Endpoint& end) const override {
    return of(end) ? of(end)->peer.more : MoreConnData{};
  }
  cm::Status qp_attr(const cm::Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const override;

 private:
  QpNamer namer_for(const cm::Endpoint& end) const;
  bool serves_librdmacm(const cm::Endpoint& end) const;
  bool is_too_long_for(const cm::Endpoint& end, const CmEvent& event) const;
  ConnParams as_told(const cm::Endpoint& end, const ConnParams& peer, uint8_t room) const;
  bool is_withdrawn(const Connection& connection) const;
  void add_with_qp(Verb verb, const Connection& connection);
  void enter(const Connection& connection, cm::State state);
  void enter_timewait(const Connection& connection, bool wanted);
  void end_with(const Connection& connection, const cm::Event& event);
  void fail(const Connection& connection, const CmEvent& event);
  void receive_while_connecting(const Connection& connection, const CmEvent& event);
  void receive_response(const Connection& connection, Facts facts);
  void receive_disconnect(const Connection& connection, uint32_t status);
  void fail_while_disconnecting(const Connection& connection, uint32_t status);
  void leave_timewait(const Connection& connection);

  SavedMap<Connection> connections_;
  const PortTable& ports_;
  const cm::Contexts& contexts_;
  Commands& commands_;
  cm::HandshakeEvents& events_;
  CountHandshake count_handshake_;
  const Instant& now_;
  Device* device_ = nullptr;
  size_t live_ = 0;
  std::set<std::pair<Instant, Key>> deadlines_;  // of connects
};

}  // namespace madmux::kernel
