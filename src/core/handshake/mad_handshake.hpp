#pragma once

#include "src/core/handshake/receiver.hpp"

namespace madmux::cm {

// The CM's state machine, in MADs, as the router's host client. It follows Linux's in MRAs, stale connections
// and how long it retries. Call it only between begin_transaction() and end_transaction().
class MadHandshake : public Handshake {
 public:
  MadHandshake(SavedTables& tables, Router& router, HandshakeEvents& events, const Numbers& numbers)
      : router_(router),
        numbers_(numbers),
        connections_(tables),
        sender_(router, connections_, now_),
        receiver_(router, connections_, sender_, events, numbers, now_) {}

  Receiver& receiver() { return receiver_; }
  bool has(const Endpoint& end) const { return connections_.of(end) != nullptr; }
  const Endpoint* endpoint_on(const Route& route) const;  // null if it is nobody's

  void begin_transaction(Instant now);
  void run_timers(Instant until);  // a bounded number of its own and the router's
  void end_transaction();
  Instant next_deadline() const;

  // After a restart. The last comes in a transaction, once the router has its routes.
  void check(Flaws& flaws, const Ids& ids) { connections_.check(flaws, ids); }
  void link() { connections_.link(); }
  void catch_up(bool has_discarded_connections);

  Status prepare(const Endpoint& end, const ConnParams& params) override;
  void connect(const Endpoint& end) override;
  Status accept(const Endpoint& end, const ConnParams& params) override;
  Status reject(const Endpoint& end, const RejectParams& params) override;
  void delay(const Endpoint& end) override;
  Status establish(const Endpoint& end) override;
  Status disconnect(const Endpoint& end) override;
  void close(const Endpoint& end) override;
  void forget(const Endpoint& end) override { connections_.erase(end); }
  void owner_changed(const Endpoint& end) override;
  Traits traits(const Endpoint& end) const override { return ib_traits(end); }
  State state(const Endpoint& end) const override;
  void describe(const Endpoint& end, madmux_info& info) const override;
  Status qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const override;

 private:
  const Connection& at(const Endpoint& end) const { return connections_.all().at(end.id); }
  bool is_foreign_qp(const Endpoint& end, uint32_t qpn) const;
  uint32_t psn_of(const Endpoint& end) const { return numbers_.hash(end.id) & 0xffffff; }

  Router& router_;
  const Numbers& numbers_;
  Instant now_{};
  ConnectionTable connections_;
  Sender sender_;
  Receiver receiver_;
};

}  // namespace madmux::cm
