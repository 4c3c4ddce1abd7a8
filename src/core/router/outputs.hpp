#pragma once

#include "src/core/common/accounts.hpp"
#include "src/core/common/failure.hpp"
#include "src/core/router/counters.hpp"
#include "src/core/router/route.hpp"

namespace madmux {

// Refused is for the registration of a GID, which is the source of an envelope without a MAD.
enum class Fate : uint8_t { Delivered, Transmitted, Answered, Dropped, Refused };
enum class Origin : uint8_t { Client, Fabric, Daemon };

// What became of one MAD. The envelope holds the IDs as they are on the wire, except for a client's MAD
// that was stopped before translation.
struct Observation {
  PortId port = 0;
  Origin origin = Origin::Fabric;
  ClientId sender = kNoClient;
  Fate fate = Fate::Dropped;
  ClientId receiver = kNoClient;
  Refusal reason{};  // always for Dropped; for Answered, when a limit was the cause
  const Envelope* envelope = nullptr;
  ClientId payer = sender;  // the program, where the sender is the host client
};

// Everything that leaves the router. None of these may call back into it, except its const members.
class RouterOutputs {
 public:
  virtual ~RouterOutputs() = default;

  // `sender` is the local client that sent it, or kNoClient for the fabric and the daemon.
  virtual Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId sender) = 0;
  virtual Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) = 0;
  // Asks the host client about a new REQ or SIDR_REQ for a GID that no guest owns.
  virtual Admission admit(PortId /*port*/, const Envelope& /*request*/) { return Admission::NoListener; }
  virtual bool host_is_bound_to(PortId /*port*/, const Gid& /*gid*/) const { return false; }
  virtual void observe(const Observation& /*observation*/) {}
  // The route is its client's no longer, for whatever reason. A MAD that is the reason follows.
  virtual void route_ended(const Route& /*route*/, const Lease& /*lease*/) {}
  // Not for the host client: the handshake reports the failures of programs itself.
  virtual void route_failed(const Route& /*route*/, const Lease& /*lease*/, const Failure& /*failure*/) {}

  // For saving state. Each comes before the MAD that it explains leaves.
  virtual void lease_changed(uint32_t /*id*/, const Lease& /*lease*/) {}
  virtual void lease_removed(uint32_t /*id*/, const Lease& /*lease*/) {}
  virtual void route_changed(RouteId /*id*/, const Route& /*route*/) {}
  // The route has outlived a program's ID, and its own record does not say who pays for it.
  virtual void route_charged(RouteId /*id*/, const Account& /*program*/) {}
  virtual void route_removed(RouteId /*id*/) {}
};

}  // namespace madmux
