#pragma once

#include <optional>

#include "src/core/core.hpp"
#include "tests/faults/actor.hpp"

namespace madmux::faults {

constexpr size_t kAccounts = 2;

struct HostLimits : Limits {
  size_t connections_per_account;
};

// Holds one daemon to its promises, from a record of its own of what went in and came out:
//   ownership   no MAD reaches a client that does not own it
//   accounting  every MAD is delivered, answered or counted as dropped
//   limits      every limit holds
//   service     a client within its limits is refused no connection, whatever the others do
class Checker {
 public:
  explicit Checker(const HostLimits& limits) : limits_(limits) {}

  Actor* owner_of(const Gid& gid) const;
  void registered(Actor& guest, const Gid& gid, Refusal refusal);
  void unregistered(const Actor& guest, const Gid& gid, Refusal refusal);
  void left(const Actor& guest);
  void restarted() { seen_ = {}; }

  // `sender` is kNoClient for the fabric. The letter must last until end_step().
  void entered(const Letter& letter, ClientId sender);
  // `receiver` is a guest, or null for the fabric and the host client.
  Truth leaving(const Router& router, const Envelope& envelope, const Actor* receiver, bool to_fabric);
  void taken(bool by_fabric) { ++(by_fabric ? seen_.transmitted : seen_.delivered); }
  // In between, the CM gives the router MADs of its own, and may drop some that were delivered to it.
  void begin_cm_turn(const Router& router);
  void end_cm_turn(const Router& router);
  void observed(const Observation& observation);
  void refused(const Core& core, ClientId client) const;  // a guest's request, or a program's new ID
  void end_step(const Core& core, bool tables_changed);

 private:
  struct Counts {
    uint64_t entered = 0, delivered = 0, transmitted = 0, answered = 0, generated = 0, dropped_by_cm = 0;
  };

  // What one client or user has, and what peers have asked of it and not finished.
  struct Use {
    size_t own = 0, half_open = 0;
  };
  struct Usage {
    std::vector<std::pair<ClientId, Use>> clients;  // few, and counted anew after most steps
    std::array<Use, kAccounts> users{};
    Use& of(ClientId client);
    void add(ClientId client, uid_t user, bool half_open);
  };

  void check_sender(const Router& router, const Envelope& envelope) const;
  void check_accounting(const Counters& counters);
  void check_limits(const Core& core);
  void check_programs(const Core& core, Usage& usage) const;

  HostLimits limits_;
  std::map<Gid, Actor*> owners_;
  Counts seen_;
  const Letter* cause_ = nullptr;
  ClientId sender_ = kNoClient;
  std::optional<uint64_t> sent_before_cm_turn_;
  Usage usage_;  // these two are members only to keep their memory
  std::vector<uint64_t> wire_ids_;
};

}  // namespace madmux::faults
