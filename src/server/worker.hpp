#pragma once

#include <thread>

#include "src/server/fd_store.hpp"
#include "src/server/guests.hpp"
#include "src/server/host_service.hpp"
#include "src/server/port_set.hpp"
#include "src/server/state_keeper.hpp"

namespace madmux {

// With those that were given up but still have connections to close, and whose each is.
using GuestGids = std::map<PortName, std::map<Gid, ClientId>>;

// What the worker leaves to the main thread. Called on the worker thread.
class WorkerEvents {
 public:
  virtual ~WorkerEvents() = default;
  virtual void port_lost(const PortName& name, DetachedPort port) = 0;
  virtual void guest_gids_changed() = 0;  // not again until Worker::guest_gids() has been called
  virtual void close_slowly(UniqueFd fd) = 0;
};

// The thread that routes. It alone owns the tables, the clients' sockets and the receiving descriptors, so
// it takes no lock for them. While it runs, other threads may only post().
class Worker : private RouterOutputs {
 public:
  Worker(Settings settings, WorkerEvents& events, FdStore& fd_store);
  ~Worker() override;

  void start();
  void stop();  // ends no connection
  void post(std::function<void()> task) { mailbox_.post(std::move(task)); }

  void apply(Settings settings);
  void listen_for_programs(UniqueFd listener);
  // Sees every MAD, inside the router: it must be quick, and use only the router's const members.
  void set_tap(std::function<void(const Observation&)> tap) { tap_ = std::move(tap); }
  bool kick(ClientId client) { return guests_.remove(client) || host_->kick(client); }
  // By port, the GIDs that guests own or that their last MADs still have to leave from.
  GuestGids guest_gids();
  std::string describe_client(ClientId client) const;

  static Instant now() { return std::chrono::steady_clock::now(); }
  ClientId new_client_id() { return state_.new_client_id(); }
  const Settings& settings() const { return settings_; }
  EventLoop& loop() { return loop_; }
  WorkerEvents& events() { return events_; }
  FdStore& fd_store() { return fd_store_; }
  Router& router() { return router_; }
  RefusalLog& refusal_log() { return refusal_log_; }
  Gatekeeper& gatekeeper() { return gatekeeper_; }
  StateKeeper& state() { return state_; }
  Journal& journal() { return state_.journal(); }
  PortSet& ports() { return ports_; }
  Guests& guests() { return guests_; }
  HostService& host() { return *host_; }

 private:
  Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId sender) override;
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  Admission admit(PortId port, const Envelope& request) override;
  bool host_is_bound_to(PortId port, const Gid& gid) const override { return host_->is_bound_to(port, gid); }
  void observe(const Observation& observation) override;
  void lease_changed(uint32_t id, const Lease& lease) override;
  void lease_removed(uint32_t id, const Lease& lease) override;
  void route_changed(RouteId id, const Route& route) override { state_.save(id, route); }
  void route_removed(RouteId id) override { journal().erase(Table::Route, id); }

  void note_gid_change(const Lease& lease);
  void end_turn();

  Settings settings_;
  WorkerEvents& events_;
  FdStore& fd_store_;
  EventLoop loop_;
  Mailbox mailbox_;
  Router router_;
  RefusalLog refusal_log_;
  Gatekeeper gatekeeper_;
  StateKeeper state_;
  PortSet ports_;
  Guests guests_;
  std::unique_ptr<HostService> host_;
  std::unique_ptr<Acceptor> program_acceptor_;
  std::function<void(const Observation&)> tap_;
  Timer alarm_;
  Instant alarm_at_ = Instant::max();
  BeforeWait end_of_turn_;
  bool host_has_mail_ = false;
  bool gid_change_reported_ = false;
  std::thread thread_;
};

}  // namespace madmux
