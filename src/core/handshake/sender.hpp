#pragma once

#include "src/core/handshake/connection.hpp"
#include "src/core/handshake/request_window.hpp"
#include "src/core/router/router.hpp"

namespace madmux::cm {

// What a connection sends, and when it sends it again. It changes states, and tells no program.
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
  void begin_retries(const Connection& connection, State state);
  bool retry(const Connection& connection);  // false if none is left
  void wait_longer(const Connection& connection, uint8_t service_timeout);
  void enter_timewait(const Connection& connection, bool wanted);
  void tell_peer(const Connection& connection);

  // New requests wait their turn in a window, where each counts until it is answered.
  void queue_request(const Connection& connection);
  void answered(const Connection& connection) { window_.remove(connection.end->id); }
  bool send_next_request();
  // After a restart the ports come later than the requests, and only they tell a local peer from the fabric.
  void hold_requests(bool holds) { holds_requests_ = holds; }
  Instant next_deadline() const { return window_.next_deadline(); }

  RouteId route_of(const Connection& connection) const;
  void claim_route(const Connection& connection);  // for the account of its owner

 private:
  Router& router_;
  ConnectionTable& connections_;
  const Instant& now_;
  RequestWindow window_;
  bool holds_requests_ = false;
};

}  // namespace madmux::cm
