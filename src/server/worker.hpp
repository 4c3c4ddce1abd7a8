#pragma once

#include <thread>

#include "src/base/memory.hpp"
#include "src/server/group_joiner.hpp"
#include "src/server/guests.hpp"
#include "src/server/intake.hpp"
#include "src/server/kernel_link.hpp"
#include "src/server/neighbour_watch.hpp"
#include "src/server/path_finder.hpp"
#include "src/server/port_set.hpp"
#include "src/server/program_sockets.hpp"
#include "src/server/recent_refusals.hpp"
#include "src/server/saved_core.hpp"
#include "src/state/directory_storage.hpp"

namespace madmux {

// A GID that a guest owns, or that its last MADs still have to leave from.
struct GuestGid {
  PortName port;
  Lease lease;
};
using GuestGidChanges =
    std::map<uint32_t, std::optional<GuestGid>>;  // by lease; nothing for one that has ended

// What the worker leaves to the main thread. Called on the worker thread.
class WorkerEvents {
 public:
  virtual ~WorkerEvents() = default;
  virtual void port_lost(const PortName& name, DetachedPort port) = 0;
  virtual void guest_gids_changed() = 0;  // not again until Worker::take_gid_changes() has been called
  virtual void close_slowly(std::shared_ptr<void> file) = 0;
  virtual void peak_has_passed() = 0;
};

// What the operator may see and end. Use it on the worker thread.
struct WorkerTables {
  Core& core;
  Guests& guests;
  ProgramSockets& programs;
  const PortSet& ports;
  const Gatekeeper& gatekeeper;
  const StateSaver& state;
  const Settings& settings;
  const RecentRefusals& refusals;
  const std::string& kernel_problem;  // why the kernel's CM is not in full use
  // Sees every MAD, inside the router: it must be quick, and use only the router's const members.
  std::function<void(const Observation&)>& tap;
  KernelTap& kernel_tap;
};

// The thread that routes. It alone owns the core, the clients' sockets and the receiving descriptors, so it
// takes no lock for them. While it runs, other threads may only post to its mailbox.
class Worker : private CoreOutputs {
 public:
  Worker(Settings settings, WorkerEvents& events, FdStore& fd_store);
  ~Worker() override;

  SavedState::Loaded<> restore();  // after an error, this worker is of no use, and another may do without
  Result<> do_without_state(const LoadError& error);
  void save_in(UniqueFd directory) { storage_.move_to(std::move(directory)); }
  void listen_for_programs(UniqueFd listener) { programs_.listen(std::move(listener)); }
  void start();
  void stop();  // ends no connection

  void resume_kernel(const kernel::PreviousRun& remains);
  void use_kernel(const KernelFiles& files, std::function<void()> on_adopted);
  void set_kernel_problem(std::string problem) { kernel_problem_ = std::move(problem); }
  void apply(Settings settings);
  void set_host_addresses(const std::set<Gid>& all, const std::set<Gid>& sources) {
    gatekeeper_.set_host_addresses(all, sources);
  }
  GuestGidChanges take_gid_changes();

  // While it does not run.
  size_t guests() const { return guests_.all().size(); }
  size_t connections() const { return core_.connections(); }
  bool is_saving() const { return journal_.is_saving(); }
  bool has_kernel_ids() const { return core_.kernel().has_ids(); }

  // For the main thread's parts, each of which gets one.
  Mailbox& mailbox() { return mailbox_; }
  PortSet& ports() { return ports_; }
  WorkerTables tables() {
    return {core_,     guests_,          programs_,       ports_, gatekeeper_, state_,
            settings_, recent_refusals_, kernel_problem_, tap_,   kernel_tap_};
  }

 private:
  Refusal deliver(ClientId guest, const Envelope& envelope, ClientId sender) override {
    return guests_.deliver(guest, envelope, sender);
  }
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override {
    return ports_.transmit(port, envelope, sender);
  }
  Refusal register_gid(ClientId client, PortId port, const Credentials& who, const Gid& gid) override {
    return gatekeeper_.register_gid(client, port, who, gid);
  }
  void observe(const Observation& observation) override;
  void guest_lease_changed(uint32_t lease) override;
  void events_waiting(ClientId context) override { programs_.notify(context); }
  void context_closed(ClientId context) override { programs_.forget(context); }
  void refused(Reason reason, const cm::Context& context) override { programs_.log_refusal(reason, context); }
  void attempt_failed(const Attempt& attempt, const Failure& failure) override;
  void request_refused(const Attempt& request, Reason reason) override;

  std::string describe_attempt(const Attempt& attempt) const;
  void run();
  bool take_turn();  // false if it was the last
  void end_turn();
  Instant report_moves(Instant now);
  void watch_neighbours(Instant now);
  bool watch_memory(Instant now);

  Settings settings_;
  WorkerEvents& events_;
  EventLoop loop_;
  Mailbox mailbox_;
  Intake intake_;
  MemoryWatch memory_;
  PeakWatch peak_;
  DirectoryStorage storage_;
  Journal journal_;
  Core core_;
  RefusalLog refusal_log_;
  RecentRefusals recent_refusals_;
  Gatekeeper gatekeeper_;
  SavedCore saved_core_;
  StateSaver state_;
  PortSet ports_;
  Guests guests_;
  ProgramSockets programs_;
  KernelTap kernel_tap_;
  std::unique_ptr<KernelLink> kernel_;
  PathFinder paths_{loop_, core_};
  GroupJoiner groups_;
  std::optional<NeighbourWatch> neighbours_;  // from the first time that a program has an ID
  Core::Moves moved_neighbours_;
  Instant next_try_for_neighbours_{}, next_report_of_moves_{};
  std::string kernel_problem_;
  std::function<void(const Observation&)> tap_;
  Timer alarm_;
  Instant alarm_at_ = Instant::max();
  bool stopping_ = false;
  Deputy deputy_;
  std::set<uint32_t> changed_leases_;
  std::thread thread_;
};

}  // namespace madmux
