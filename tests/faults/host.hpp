#pragma once

#include <memory>

#include "src/state/codec.hpp"
#include "src/state/format.hpp"
#include "tests/faults/checker.hpp"

namespace madmux::faults {

// One daemon: the real router and its saved records, with the server's part played on virtual time.
// Everything that goes in or comes out passes the checker.
class Host : private RouterOutputs {
 public:
  Host(World& world, const std::vector<Gid>& gids, const HostLimits& limits);

  void attach(Actor& guest);
  void detach(Actor& guest);
  bool register_gid(Actor& guest, const Gid& gid);
  bool unregister_gid(Actor& guest, const Gid& gid);
  bool send(const Actor& guest, const Letter& letter);
  void disconnect_any();

  // The daemon dies after saving this many more records, even in the middle of handling a MAD.
  void kill_after(unsigned records) { records_left_ = records + 1; }
  void spare() { records_left_ = 0; }
  unsigned run() const { return run_; }

  Actor* owner_of(const Gid& gid) const { return checker_.owner_of(gid); }
  const Actor* guest(ClientId client) const;
  const Router& router() const { return *router_; }
  void check_empty();

 private:
  Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId sender) override;
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  void observe(const Observation& observation) override;
  void lease_changed(uint32_t id, const Lease& lease) override;
  void lease_removed(uint32_t id, const Lease& /*lease*/) override { save(Table::Lease, id, nullptr); }
  void route_changed(RouteId id, const Route& route) override;
  void route_removed(RouteId id) override { save(Table::Route, id, nullptr); }

  void receive(const Letter& letter);
  void save(Table table, uint64_t key, const Encoder* value);
  void start();
  void end_step();

  World& world_;
  const std::string name_;
  const HostLimits limits_;
  PortInfo port_;
  Checker checker_;
  std::unique_ptr<Router> router_;
  std::map<ClientId, Actor*> guests_;
  ClientId next_client_ = kFirstClientId;
  std::map<std::pair<Table, uint64_t>, std::vector<uint8_t>> saved_;
  Encoder encoder_;
  unsigned records_left_ = 0, run_ = 0;
  bool up_ = false, restart_due_ = false;
  Instant alarm_at_ = Instant::max();
};

}  // namespace madmux::faults
