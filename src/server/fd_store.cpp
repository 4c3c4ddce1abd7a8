#include "src/server/fd_store.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <cstdlib>

#include "src/base/log.hpp"
#include "src/base/process.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

constexpr size_t kChangesPerTurn = 64;

// Before version 254, systemd does not say whether the unit has a store. It closes what it will not keep.
bool systemd_keeps_a_probe() {
  constexpr uint64_t kPatienceUs = 10'000'000;
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return false;
  const UniqueFd near(ends[0]);
  sd_pid_notify_with_fds(0, 0, "FDSTORE=1\nFDNAME=probe", &ends[1], 1);
  ::close(ends[1]);
  pollfd watched{near.get(), 0, 0};
  const bool is_kept = sd_notify_barrier(0, kPatienceUs) > 0 && ::poll(&watched, 1, 0) == 0;
  if (is_kept) sd_notify(0, "FDSTOREREMOVE=1\nFDNAME=probe");
  return is_kept;
}

// NOTIFY_SOCKET alone does not mean systemd, and a listener that never reads would keep our sockets open.
bool systemd_keeps_descriptors(bool has_kept_some) {
  if (!std::getenv("NOTIFY_SOCKET")) return false;
  if (const char* room = std::getenv("FDSTORE")) return std::string_view(room) != "0";
  return names_this_process("SYSTEMD_EXEC_PID") && (has_kept_some || systemd_keeps_a_probe());
}

}  // namespace

FdStore::FdStore(Mailbox& mailbox) : mailbox_(mailbox) {
  char** names = nullptr;
  const int count = sd_listen_fds_with_names(0, &names);
  for (int i = 0; i < count; ++i) {
    std::string name = names[i];
    if (names_.insert(name).second) name_bytes_ += name.size() + 1;
    if (const auto client = client_of_long_fd_name(name))
      long_names_[name = client_fd_name(*client)] = names[i];
    inherited_.emplace(name, UniqueFd(SD_LISTEN_FDS_START + i));
    std::free(names[i]);
  }
  std::free(names);
  has_systemd_ = systemd_keeps_descriptors(has_inherited_clients());  // a full store would refuse the probe
}

Result<> FdStore::take_over_from_keeper(const std::string& socket_path) {
  auto kept = keeper_.emplace(socket_path).fetch();
  if (!kept) return tl::unexpected(kept.error());
  for (auto& [name, fd] : *kept) {
    if (!has_systemd_) count_name(name);
    if (!inherited_.contains(name)) inherited_.emplace(name, std::move(fd));
  }
  return {};
}

std::vector<std::string> FdStore::inherited_names(std::string_view prefix) const {
  std::vector<std::string> names;
  for (const auto& [name, fd] : inherited_) {
    if (fd && name.starts_with(prefix)) names.push_back(name);
  }
  return names;
}

UniqueFd FdStore::inherited(const std::string& name) {
  const auto found = inherited_.find(name);
  return found == inherited_.end() ? UniqueFd{} : std::move(found->second);
}

UniqueFd FdStore::inherited_listener(const std::string& path, int type) {
  for (auto& [name, fd] : inherited_) {
    if (fd && listens_at(fd.get(), path, type)) return std::move(fd);
  }
  return {};
}

bool FdStore::has_inherited_clients() const {
  return std::ranges::any_of(inherited_, [](const auto& entry) { return is_client_fd_name(entry.first); });
}

void FdStore::close_inherited() {
  for (const auto& [name, fd] : inherited_) {
    if (!fd) continue;
    if (is_client_fd_name(name)) ::shutdown(fd.get(), SHUT_RDWR);
    if (name.ends_with(".socket"))
      log_warning("{} listens where no port is served, so its clients will hang; disable it, or add its port",
                  name);
    forget(name);
  }
  inherited_.clear();
  flush();
  mend();
  release();
}

// With one name too many, systemd could not start the daemon again.
bool FdStore::count_name(const std::string& name) {
  if (names_.contains(name)) return true;
  if (has_systemd_ && is_client_fd_name(name) && name_bytes_ + name.size() + 1 > kStoredNameBytesMax) {
    if (!std::exchange(said_full_, true))
      log_warning(
          "systemd cannot keep more than these {} sockets over a restart; a restart closes further ones, so "
          "give guests reconnect=1",
          names_.size());
    return false;
  }
  names_.insert(name);
  name_bytes_ += name.size() + 1;
  return true;
}

void FdStore::keep(const std::string& name, int fd) {
  UniqueFd copy(has_systemd_ ? ::fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1);
  if (!copy) return;
  const std::lock_guard lock(mutex_);
  if (!count_name(name)) return;
  changes_[name].fd = std::move(copy);
  schedule();
}

// It is copied only when its turn comes, so a crowd of new programs takes no more descriptors than it has.
void FdStore::hold(const std::string& name, int fd, std::function<void()> then) {
  const std::lock_guard lock(mutex_);
  held_[name] = fd;
  if (names_.contains(name) || !count_name(name)) return then ? mailbox_.post(std::move(then)) : void();
  changes_[name].then = std::move(then);
  schedule();
}

void FdStore::forget(const std::string& name) {
  const std::lock_guard lock(mutex_);
  held_.erase(name);
  if (!has_systemd_ && !names_.contains(name)) return;
  if (const auto older = long_names_.extract(name)) remove(older.mapped());
  remove(name);
}

void FdStore::remove(const std::string& name) {
  if (names_.erase(name) > 0) name_bytes_ -= name.size() + 1;
  const auto [change, is_new] = changes_.try_emplace(name);
  // A guest that came and went before systemd heard of it needs no message.
  if (!is_new && change->second.fd && is_client_fd_name(name)) {
    changes_.erase(change);
  } else {
    change->second.fd.reset();
  }
  schedule();
}

void FdStore::schedule() {
  if (!std::exchange(scheduled_, true)) mailbox_.post([this] { pass_on_changes(); });
}

// systemd is not to drop a program's socket at its hang-up: the next run has to read what is left in it.
void FdStore::pass_on(const std::string& name, int fd, bool is_held) {
  if (!has_systemd_) return keeper_ ? keeper_->change(name, fd) : void();
  const std::string message = (fd < 0    ? "FDSTOREREMOVE=1\nFDNAME="
                               : is_held ? "FDSTORE=1\nFDPOLL=0\nFDNAME="
                                         : "FDSTORE=1\nFDNAME=") +
                              name;
  sd_pid_notify_with_fds(0, 0, message.c_str(), &fd, fd < 0 ? 0 : 1);
}

// Gives `use` the descriptor, or -1 if it is not held. A copy lets that wait without the lock, if there is
// room for one.
void FdStore::with_held(const std::string& name, const std::function<void(int fd)>& use) {
  std::unique_lock lock(mutex_);
  const auto found = held_.find(name);
  const int fd = found == held_.end() ? -1 : found->second;
  const UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (copy || fd < 0) lock.unlock();
  use(copy ? copy.get() : fd);
}

void FdStore::mend() {
  if (!has_systemd_) fill_keeper();
}

void FdStore::fill_keeper() {
  std::unique_lock lock(mutex_);
  if (!keeper_ || held_.empty() || keeper_->is_in_reach()) return;
  const std::map<std::string, int> all = held_;
  lock.unlock();
  const Result<> replaced = keeper_->replace([&](Keeper& next) {
    for (const auto& entry : all) with_held(entry.first, [&](int fd) { next.change(entry.first, fd); });
  });
  const std::string problem = replaced ? "" : replaced.error().message;
  if (std::exchange(keeper_problem_, problem) != problem && !replaced)
    log_error("programs would not outlast a restart: {} (trying again every second)", problem);
}

void FdStore::release() {
  flush();
  const std::lock_guard lock(mutex_);
  if (keeper_ && (has_systemd_ || held_.empty())) keeper_->dismiss();
}

// systemd empties its store when the unit stops, and keeps it over a restart.
void FdStore::leave(bool is_restarting) {
  release();
  if (has_systemd_ && !is_restarting) fill_keeper();
}

void FdStore::pass_on_changes() {
  std::unique_lock lock(mutex_);
  for (size_t turn = 0; turn < kChangesPerTurn && !changes_.empty(); ++turn) {
    auto change = changes_.extract(changes_.begin());
    auto& [fd, then] = change.mapped();
    const bool is_held = held_.contains(change.key());
    lock.unlock();
    is_held ? with_held(change.key(), [&](int held) { pass_on(change.key(), held, true); })
            : pass_on(change.key(), fd.get(), false);
    if (is_held && inherited_.empty() && keeper_problem_.empty()) mend();
    if (then) then();
    lock.lock();
  }
  scheduled_ = false;
  if (!changes_.empty()) schedule();
}

void FdStore::flush() {
  for (;;) {
    pass_on_changes();
    const std::lock_guard lock(mutex_);
    if (changes_.empty()) return;
  }
}

}  // namespace madmux
