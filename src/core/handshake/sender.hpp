#pragma once

#include "src/core/handshake/connection.hpp"
#include "src/core/handshake/pacer.hpp"
#include "src/core/router/router.hpp"

namespace madmux::cm {

// What a connection sends, and when it sends it again. It changes states, and tells no program.
//
// A REQ, REP, RTU or DREQ waits its turn in the pacer, and its timer starts when it is sent. A DREP, REJ or
// MRA goes at once: each answers one message of the peer's, which so sets their pace.
//
// A connection has a timer only while it repeats a message, is in time-wait, or holds its request back. How
// long the peer may keep it waiting is the router's knowledge, and so is how to end it after the ID has gone.
class Sender {
 public:
  Sender(Router& router, ConnectionTable& connections, const Instant& now)
      : router_(router), connections_(connections), now_(now) {}

  Refusal send(const Connection& connection, const Mad& mad);
  void enter(const Connection& connection, State state);  // and stop its timer
  void enter_without_route(const Connection& connection, State state);
  void begin(const Connection& connection, State state);  // and send its REP, RTU or DREQ
  bool retry(const Connection& connection);               // false if none is left
  void wait_longer(const Connection& connection, uint8_t service_timeout);
  void enter_timewait(const Connection& connection, bool wanted);
  void tell_peer(const Connection& connection);

  void queue_request(const Connection& connection);
  // Sends a REP or RTU out of its turn, if it still waits: the peer asks for it, or something is to follow
  // it.
  bool send_waiting_answer(const Connection& connection);
  void answered(const Connection& connection) { pacer_.answered(connection.end->id, now_); }
  bool send_next();  // false if no message's turn has come
  Instant next_deadline() const { return pacer_.next_deadline(); }

  // After a restart, queues what was waiting. That is held until release(), since the ports come later, and
  // only they tell a local peer from the fabric.
  void resume(const Connection& connection);
  void release() { is_held_ = false; }

  RouteId route_of(const Connection& connection) const;
  void claim_route(const Connection& connection);  // for the account of its owner

 private:
  bool queue(const Connection& connection, Pacer::Priority priority, bool hurry);
  void send_queued(const Connection& connection);
  bool owes_rtu(const Connection& connection) const;
  bool put_off_first_repeat(const Connection& connection);

  Router& router_;
  ConnectionTable& connections_;
  const Instant& now_;
  Pacer pacer_{router_.limits().in_flight};
  bool is_held_ = false;
};

}  // namespace madmux::cm
