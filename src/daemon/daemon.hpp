#pragma once

#include "src/control/control_server.hpp"
#include "src/daemon/address_manager.hpp"
#include "src/daemon/kernel_cm.hpp"
#include "src/daemon/port_manager.hpp"
#include "src/daemon/qp_watch.hpp"
#include "src/server/worker.hpp"

namespace madmux {

// The main thread: start and stop, signals, configuration, systemd, and whatever is too slow for the worker.
class Daemon : private WorkerEvents, private SettingsSource {
 public:
  Daemon(Settings settings, std::function<Result<Settings>()> load);
  ~Daemon() override;

  Result<> start();
  void run() { loop_.run(); }  // until SIGTERM or SIGINT

 private:
  void port_lost(const PortName& name, DetachedPort port) override;
  void guest_gids_changed() override;
  void close_slowly(std::shared_ptr<void> file) override;
  void peak_has_passed() override { peak_has_passed_ = true; }

  Result<> restore_state();
  Result<> follow_addresses();
  Result<> listen_in_runtime_dir();
  Result<> mend_runtime_dir();
  void tick();
  void feed_watchdog();
  void settle_soon();
  void settle();
  void note_gid_changes(const GuestGidChanges& changes);
  void reconcile_addresses();
  Result<SettingsRow> reload() override;
  SettingsRow review() override;
  Result<Settings> read_again(SettingsRow& row) const;
  void describe_settings(SettingsRow& row) const;

  Settings settings_;
  const std::string asked_runtime_dir_;  // which a simulation may have had to leave
  std::function<Result<Settings>()> load_;
  UniqueFd lock_;
  EventLoop loop_;
  Mailbox mailbox_;
  FdStore fd_store_;
  SocketFiles sockets_;
  std::unique_ptr<Worker> worker_;
  std::unique_ptr<PortManager> ports_;
  std::unique_ptr<KernelCm> kernel_cm_;
  std::unique_ptr<QpWatch> qp_watch_;
  std::unique_ptr<ControlServer> control_;

  std::unique_ptr<HostAddresses> host_addresses_;
  std::unique_ptr<AddressManager> address_manager_;
  std::unique_ptr<FdWatch> address_changes_;
  std::map<uint32_t, GuestGid> guest_gids_;  // by lease
  bool guest_gids_stale_ = false;
  bool addresses_unsettled_ = false;
  int gid_rereads_due_ = 0;

  bool runtime_dir_is_whole_ = true;
  std::atomic<bool> peak_has_passed_ = false;
  bool watchdog_asked_ = false;
  Timer ticker_, settler_, watchdog_;
  SignalWatch terminate_, interrupt_, hang_up_;
  bool is_restarting_ = false;  // SIGINT is the unit's RestartKillSignal
};

}  // namespace madmux
