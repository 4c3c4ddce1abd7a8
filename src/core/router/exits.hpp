#pragma once

#include "src/core/router/outputs.hpp"

namespace madmux {

// One MAD on its way through the router.
struct Transit {
  PortId port;
  Origin origin;
  ClientId sender;
  Kind kind;
  Envelope envelope;
  Instant now;
  ClientId payer = sender;  // whose room in the port's queue it takes
};

// Counts each MAD once as it enters the router or is made there, and once at its way out.
class Exits {
 public:
  explicit Exits(RouterOutputs& outputs) : outputs_(outputs) {}

  std::optional<Kind> enter(PortId port, Origin origin, ClientId sender, const Envelope& envelope);
  Transit generate(PortId port, const Envelope& envelope, Instant now, ClientId in_name_of = kNoClient);

  Refusal transmit(const Transit& transit);
  Refusal deliver(const Transit& transit, ClientId receiver, const Envelope& translated);
  // Gives a client a MAD that the daemon made, with the IDs that the client knows.
  void hand_to_client(ClientId client, PortId port, const Envelope& envelope, Instant now) {
    deliver(generate(port, envelope, now), client, envelope);
  }
  Refusal drop(const Transit& transit, Reason reason);
  void record(const Transit& transit, Fate fate, Refusal reason = {}, ClientId receiver = kNoClient);
  void count_drop(PortId port, Origin origin, ClientId client, Reason reason, const Envelope& envelope);
  Reason count_refusal(Reason reason) {
    ++counters_.refused[static_cast<size_t>(reason)];
    return reason;
  }
  void count_failure(FailureCause cause) { ++counters_.failed[static_cast<size_t>(cause)]; }
  void count_handshake(Duration took) { counters_.handshake.add(took); }
  const Counters& counters() const { return counters_; }

 private:
  RouterOutputs& outputs_;
  Counters counters_;
};

}  // namespace madmux
