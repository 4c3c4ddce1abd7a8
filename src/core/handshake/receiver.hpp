#pragma once

#include <deque>

#include "src/core/handshake/sender.hpp"
#include "src/core/programs/handshake.hpp"

namespace madmux::cm {

// What happens to a connection without its program asking: the peer's messages, timeouts, and the end of its
// route. The router has already checked that a sender is the connection's peer.
class Receiver {
 public:
  Receiver(Router& router, ConnectionTable& connections, Sender& sender, HandshakeEvents& events,
           const Numbers& numbers, const Instant& now)
      : router_(router),
        connections_(connections),
        sender_(sender),
        events_(events),
        numbers_(numbers),
        now_(now) {}

  // The router calls these three, and may not be called back. So what it brings waits for drain().
  Admission admit(PortId port, const Envelope& request) const;
  void deliver(PortId port, const Envelope& envelope) { mail_.push_back({port, envelope}); }
  void route_ended(const Route& route);
  bool has_mail() const { return !mail_.empty() || !routeless_.empty(); }
  void drain();

  void time_out(const Connection& connection);
  void catch_up(const Connection& connection);  // after a restart
  const Connection* connection_on(const Route& route) const;
  uint32_t pick_comm_id(const Endpoint& end) const;

 private:
  struct Mail {
    PortId port;
    Envelope envelope;
  };

  std::optional<Arrival> read_arrival(PortId port, const Envelope& request) const;
  void receive(const Mail& mail);
  void receive_on(const Connection& connection, Kind kind, const Mad& mad);
  bool receive_repeat(const Mail& mail, Kind kind);
  void receive_request(const Mail& mail, Kind kind);
  void receive_rep(const Connection& connection, const Mad& mad);
  void receive_dreq(const Connection& connection, const Mad& mad);
  void receive_last_word(const Connection& connection, Kind kind, const Mad& mad);
  bool end_stale_connection(const QpName& peer);
  void lose_route(const Connection& connection);
  void close(const Connection& connection, const Event& event);
  void finish_disconnect(const Connection& connection, uint32_t status);

  Router& router_;
  ConnectionTable& connections_;
  Sender& sender_;
  HandshakeEvents& events_;
  const Numbers& numbers_;
  const Instant& now_;
  std::deque<Mail> mail_;
  std::deque<Id> routeless_;
};

}  // namespace madmux::cm
