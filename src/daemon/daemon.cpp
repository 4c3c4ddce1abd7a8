#include "src/daemon/daemon.hpp"

#include <fmt/ranges.h>
#include <malloc.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "src/base/unix_socket.hpp"
#include "src/config/as_file.hpp"
#include "src/config/last_good.hpp"
#include "src/daemon/runtime_dir.hpp"

namespace madmux {
namespace {

using namespace std::chrono_literals;

// Changes come in bursts, and the kernel updates a GID table a moment after the address.
constexpr Duration kSettleTime = 20ms;
constexpr int kTicksToRereadGids = 2;

// What a running daemon cannot change. Returns the names of those that `fresh` would have changed.
std::vector<std::string> keep_fixed_settings(Settings& fresh, const Settings& running) {
  std::vector<std::string> names;
  const auto keep = [&](auto Settings::*member, const char* name) {
    if (std::exchange(fresh.*member, running.*member) != running.*member) names.emplace_back(name);
  };
  keep(&Settings::socket_prefix, "the socket prefix");
  keep(&Settings::simulate, "simulation");
  keep(&Settings::kernel_cm, "the use of the kernel's CM");
  keep(&Settings::wire_prefix, "the wire");
  keep(&Settings::runtime_dir, "the runtime directory");
  fresh.instance = running.instance;
  return names;
}

}  // namespace

Daemon::Daemon(Settings settings, std::function<Result<Settings>()> load)
    : settings_(std::move(settings)),
      asked_runtime_dir_(settings_.runtime_dir),
      load_(std::move(load)),
      mailbox_(loop_),
      fd_store_(mailbox_),
      sockets_(fd_store_),
      ticker_(loop_, [this] { tick(); }),
      settler_(loop_, [this] { settle(); }),
      watchdog_(loop_, [this] { feed_watchdog(); }),
      terminate_(loop_, SIGTERM, [this] { loop_.stop(); }),
      interrupt_(loop_, SIGINT,
                 [this] {
                   is_restarting_ = true;
                   loop_.stop();
                 }),
      hang_up_(loop_, SIGHUP, [this] { (void)reload(); }) {}

Daemon::~Daemon() {
  if (!ticker_.is_running()) return;  // it never started
  sd_notify(0, "STOPPING=1");
  worker_->stop();
  kernel_cm_->stop();
  fd_store_.leave(is_restarting_);
  // They may hold ports, whose senders report to the worker.
  mailbox_.discard_pending();
  const bool saved = worker_->is_saving();
  log_line(saved ? LogLevel::Info : LogLevel::Error,
           fmt::format("stopped; {} connections are {}saved", worker_->connections(), saved ? "" : "not "));
}

Result<> Daemon::start() {
  for (const PortName& name : settings_.ports) {
    if (auto checked = check_socket_path(settings_.guest_socket_path(name)); !checked) return checked;
  }
  auto lock = claim_runtime_dir(settings_);
  if (!lock) return tl::unexpected(lock.error());
  lock_ = std::move(*lock);
  if (auto fits = check_socket_path(settings_.runtime_file("keep")); !fits) return fits;

  auto started = fd_store_.take_over_from_keeper(settings_.runtime_file("keep"))
                     .and_then([this] { return restore_state(); })
                     .and_then([this] {
                       ports_ = std::make_unique<PortManager>(settings_, worker_->ports(), worker_->mailbox(),
                                                              mailbox_, sockets_, fd_store_);
                       return ports_->start();
                     })
                     .and_then([this] {
                       kernel_cm_ = std::make_unique<KernelCm>(settings_, *worker_, mailbox_, fd_store_);
                       return kernel_cm_->start();
                     })
                     .and_then([this] { return listen_in_runtime_dir(); })
                     .and_then([this] { return follow_addresses(); });
  if (!started) return started;
  fd_store_.close_inherited();
  ::malloc_trim(0);  // of the state file's index
  qp_watch_ = std::make_unique<QpWatch>(*worker_, mailbox_);
  worker_->start();

  ticker_.start(1s, 1s);
  if (uint64_t microseconds = 0; sd_watchdog_enabled(0, &microseconds) > 0) {
    watchdog_.start(
        {}, std::chrono::ceil<std::chrono::milliseconds>(std::chrono::microseconds(microseconds / 4)));
  }
  fd_store_.flush();
  sd_notify(0, "READY=1");
  log_info("ready");
  return {};
}

Result<> Daemon::restore_state() {
  const auto make_worker = [this]() -> Worker& {
    worker_.reset();
    worker_ = std::make_unique<Worker>(settings_, static_cast<WorkerEvents&>(*this), fd_store_);
    return *worker_;
  };
  if (const auto restored = make_worker().restore(); !restored)
    return make_worker().do_without_state(restored.error());
  const size_t guests = worker_->guests(), routes = worker_->connections();
  if (guests + routes > 0) log_info("restored {} guests and {} connections", guests, routes);
  return {};
}

// Makes the files that are not there: at the start, and when someone has deleted them.
Result<> Daemon::listen_in_runtime_dir() {
  const std::string programs = settings_.runtime_file("cm"), operators = settings_.runtime_file("ctl");
  const bool is_first = !control_;
  if (auto announced = announce_held_devices(settings_); !announced) return announced;
  if (is_first) {
    control_ = std::make_unique<ControlServer>(loop_, mailbox_, worker_->mailbox(), worker_->tables(),
                                               static_cast<SettingsSource&>(*this), settings_.instance);
  }
  if (is_first || SocketFiles::is_missing(programs)) {
    auto listener = sockets_.listen(programs, SOCK_SEQPACKET, settings_.program_socket);
    if (!listener) return tl::unexpected(listener.error());
    worker_->mailbox().post([this, fd = std::make_shared<UniqueFd>(std::move(*listener))] {
      worker_->listen_for_programs(std::move(*fd));
    });
  }
  if (!is_first && !SocketFiles::is_missing(operators)) return {};
  return sockets_.listen(operators, SOCK_STREAM, settings_.control_socket).map([this](UniqueFd listener) {
    control_->listen(std::move(listener));
  });
}

Result<> Daemon::mend_runtime_dir() {
  if (!holds_runtime_dir(settings_, lock_)) {
    auto lock = claim_runtime_dir(settings_);
    if (!lock) return tl::unexpected(lock.error());
    const auto directory = std::make_shared<UniqueFd>(open_directory(settings_.runtime_dir));
    if (!*directory) return fail("cannot open it: {}", errno_text());
    lock_ = std::move(*lock);
    log_warning("{} was deleted or emptied, and its files are made again; have nothing clean that directory",
                settings_.runtime_dir);
    keep_as_last_good(settings_);
    worker_->mailbox().post([this, directory] { worker_->save_in(std::move(*directory)); });
  }
  if (address_manager_) address_manager_->save_ledger();
  return listen_in_runtime_dir();
}

Result<> Daemon::follow_addresses() {
  if (settings_.simulate) return {};
  auto opened = HostAddresses::open();
  if (!opened) return tl::unexpected(opened.error());
  host_addresses_ = std::make_unique<HostAddresses>(std::move(*opened));
  address_manager_ = std::make_unique<AddressManager>(settings_, *host_addresses_);
  address_changes_ = std::make_unique<FdWatch>(loop_, host_addresses_->changes_fd(), [this](int events) {
    const bool changed = host_addresses_->drain_changes();
    if (events & FdWatch::kBroken) {  // an overrun, which has stopped the watch
      address_changes_->watch(0);
      address_changes_->watch(FdWatch::kReadable);
    } else if (!changed) {
      return;
    }
    gid_rereads_due_ = kTicksToRereadGids;
    settle_soon();
  });
  gid_rereads_due_ = kTicksToRereadGids;
  note_gid_changes(worker_->take_gid_changes());
  reconcile_addresses();
  // The worker has not started, and might read an inherited socket before its mailbox.
  worker_->set_host_addresses(address_manager_->host_owned(), address_manager_->host_sources());
  return {};
}

void Daemon::tick() {
  const auto mended = mend_runtime_dir();
  if (std::exchange(runtime_dir_is_whole_, mended.has_value()) && !mended)
    log_error("cannot mend {}: {} (trying again every second)", settings_.runtime_dir,
              mended.error().message);
  fd_store_.mend();
  if (peak_has_passed_.exchange(false)) ::malloc_trim(0);
  const RocePorts before = ports_->roce_ports();
  ports_->check(gid_rereads_due_ > 0);
  kernel_cm_->tick(gid_rereads_due_ > 0);
  qp_watch_->tick();
  if (gid_rereads_due_ > 0) --gid_rereads_due_;
  if (addresses_unsettled_ || before != ports_->roce_ports()) settle_soon();
}

// By way of the worker, so that systemd hears nothing if either thread is stuck.
void Daemon::feed_watchdog() {
  if (std::exchange(watchdog_asked_, true)) return;
  worker_->mailbox().post([this] {
    mailbox_.post([this] {
      watchdog_asked_ = false;
      sd_notify(0, "WATCHDOG=1");
    });
  });
}

void Daemon::settle_soon() {
  if (address_manager_ && !settler_.is_running()) settler_.start(kSettleTime);
}

void Daemon::settle() {
  if (gid_rereads_due_ > 0) {
    ports_->check(true);
    kernel_cm_->addresses_changed();
  }
  if (!std::exchange(guest_gids_stale_, false)) return reconcile_addresses();
  worker_->mailbox().post([this] {
    mailbox_.post([this, changes = worker_->take_gid_changes()] {
      note_gid_changes(changes);
      reconcile_addresses();
    });
  });
}

void Daemon::note_gid_changes(const GuestGidChanges& changes) {
  for (const auto& [lease, gid] : changes) {
    if (gid) guest_gids_.insert_or_assign(lease, *gid);
    if (!gid) guest_gids_.erase(lease);
  }
}

void Daemon::reconcile_addresses() {
  AddressManager::GuestGids gids;
  for (const auto& [id, gid] : guest_gids_) {
    ClientId& holder = gids[gid.port][gid.lease.gid];
    if (gid.lease.registered || holder == kNoClient) holder = gid.lease.client;
  }
  addresses_unsettled_ = address_manager_->reconcile(gids, ports_->roce_ports(), monotonic_now());
  worker_->mailbox().post(
      [this, owned = address_manager_->host_owned(), sources = address_manager_->host_sources()] {
        worker_->set_host_addresses(owned, sources);
      });
}

// Reads the file, and notes in `row` how it differs from what is in force.
Result<Settings> Daemon::read_again(SettingsRow& row) const {
  auto fresh = load_();
  if (!fresh) return fresh;
  row.overridden = overridden_keys(*fresh);
  if (fresh->runtime_dir == asked_runtime_dir_) fresh->runtime_dir = settings_.runtime_dir;
  row.need_restart = keep_fixed_settings(*fresh, settings_);
  row.changes = changes_between(settings_, *fresh);
  return fresh;
}

void Daemon::describe_settings(SettingsRow& row) const {
  row.file = settings_.file;
  row.json = as_file(settings_, -1);
  row.unmatched = ports_->unmatched();
}

SettingsRow Daemon::review() {
  SettingsRow row;
  if (!settings_.file.empty()) {
    if (const auto fresh = read_again(row); !fresh) row.mistake = fresh.error().message;
  }
  describe_settings(row);
  return row;
}

Result<SettingsRow> Daemon::reload() {
  if (settings_.file.empty()) {
    log_info("there is nothing to reload without --config");
    return fail("daemon {} has nothing to reload: it was started without --config", settings_.instance);
  }
  SettingsRow row;
  auto fresh = read_again(row);
  if (!fresh) {
    const auto refusal = fail("not reloaded, and the old settings stay in force: {}", fresh.error().message);
    log_error("{}", refusal.value().message);
    return refusal;
  }
  if (!row.need_restart.empty())
    log_warning("only a restart can change {}", fmt::join(row.need_restart, ", "));
  for (const std::string& change : row.changes) log_info("changed {}", change);
  settings_ = std::move(*fresh);
  keep_as_last_good(settings_);
  (void)announce_held_devices(settings_);  // the next tick tells of a failure
  ports_->socket_access_changed();
  sockets_.change_access(settings_.runtime_file("cm"), settings_.program_socket);
  sockets_.change_access(settings_.runtime_file("ctl"), settings_.control_socket);
  worker_->mailbox().post([this, settings = settings_] { worker_->apply(settings); });
  ports_->check(false);
  settle_soon();
  worker_->mailbox().post([] { log_info("reloaded the settings"); });
  describe_settings(row);
  return row;
}

void Daemon::port_lost(const PortName& name, DetachedPort port) {
  // The task keeps the port, so that it is this thread that waits for its senders.
  mailbox_.post([this, name, port = std::move(port)] { ports_->port_lost(name); });
}

void Daemon::guest_gids_changed() {
  mailbox_.post([this] {
    guest_gids_stale_ = true;
    settle_soon();
  });
}

void Daemon::close_slowly(std::shared_ptr<void> file) {
  mailbox_.post([closing = std::move(file)] {});
}

}  // namespace madmux
