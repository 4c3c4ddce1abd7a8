#pragma once

// What makes the connections of programs. It speaks of connections, not of messages.

#include "src/core/programs/rules.hpp"

namespace madmux::cm {

// A peer's request for a connection.
struct Arrival : Resolution {
  uint8_t qp_type = 0;
  bool has_ip_addresses = false;  // and not only GIDs
  bool by_kernel = false;         // whose CM has told the peer to wait, so that it will not ask again
};

// No error of a program's: the call has done nothing yet, and is to be made again when the core says so.
constexpr Status kLater = INT32_MIN;
// Likewise, while a connection that the caller's user has destroyed still holds the port.
constexpr Status kPortEnding = kLater + 1;

// What a binding needs of a CM that has other users too.
struct Reservation {
  uint64_t service_id = 0;
  Address local{};
  PortId port = kNoPort;
  bool listens = false;
};

// Where IDs can be, and by which way they reach a peer.
class Network {
 public:
  virtual ~Network() = default;

  // kNoPort if the host has it on none. `netdev` may be 0, for any.
  virtual PortId port_with_address(const Gid& gid, uint32_t netdev) const = 0;
  // These two may give kLater. The first leaves the source port, the flow label and the ACK timeout alone.
  virtual Status resolve(const Endpoint& end, const library::ResolveBody& wish, Resolution& found) = 0;
  virtual Status choose_class(const Endpoint& end, uint8_t tos, Resolution& way) = 0;  // and the SL
  // It lasts until the ID is closed. After kLater, either ask again or withdraw. It may give kPortEnding.
  virtual Status reserve(const Endpoint& end, const Reservation& wanted) = 0;
  virtual void withdraw(const Endpoint& end) = 0;
  virtual bool is_in_kernel(const Endpoint& end) const = 0;  // and so in the daemon's network namespace
};

// What comes back. The connection is in its new state already, and these may call the handshake again.
class HandshakeEvents {
 public:
  virtual ~HandshakeEvents() = default;

  virtual Admission admit(const Arrival& arrival) const = 0;
  // Makes the ID of an admitted request, whose event must follow. Null if its owner has no room.
  virtual const Endpoint* open_request(const Arrival& arrival) = 0;
  // REQUEST, RESPONSE, SIDR_RESPONSE, ESTABLISHED, REJECTED, UNREACHABLE, DISCONNECTED or TIMEWAIT_EXIT.
  virtual void report(const Endpoint& end, Event event) = 0;
  virtual void rerouted(const Endpoint& end, const Resolution& found) = 0;  // to another path or source port
  virtual void peer_moved(const Endpoint& end) = 0;                         // to another link-layer address
  virtual void peer_stopped_waiting(const Endpoint& end) = 0;  // for the answer to its disconnect
};

// No call reports an event before it returns. BackEnds refuses one that breaks a rule of rules.hpp, so a
// back end gets only those that fit the state and its traits.
class Handshake {
 public:
  virtual ~Handshake() = default;

  // Connecting takes two steps, so that a session can check all of its channels before it starts any.
  // From prepare() or open_request() until forget(), the endpoint must stay where it is.
  virtual Status prepare(const Endpoint& end, const ConnParams& params) = 0;
  virtual void connect(const Endpoint& end) = 0;
  virtual Status accept(const Endpoint& end, const ConnParams& params) = 0;
  virtual Status reject(const Endpoint& end, const RejectParams& params) = 0;
  virtual void delay(const Endpoint& end) = 0;  // asks a waiting peer for more time
  virtual Status establish(const Endpoint& end) = 0;
  virtual Status disconnect(const Endpoint& end) = 0;  // also answers the peer's
  virtual void close(const Endpoint& end) = 0;         // in any state; the peer gets a REJ or DREQ
  virtual void forget(const Endpoint& end) = 0;        // once it is closed
  virtual void owner_changed(const Endpoint& end) = 0;

  virtual Traits traits(const Endpoint& end) const = 0;
  virtual State state(const Endpoint& end) const = 0;  // the endpoint's own, if it has no connection
  virtual void describe(const Endpoint& end, madmux_info& info) const = 0;  // the QPs, and the peer's message
  virtual MoreConnData more_from_peer(const Endpoint& /*end*/) const { return {}; }
  virtual Status qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const = 0;
};

}  // namespace madmux::cm
