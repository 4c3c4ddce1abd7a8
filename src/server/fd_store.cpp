#include "src/server/fd_store.hpp"

#include <fcntl.h>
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

// NOTIFY_SOCKET alone does not mean systemd, and a listener that never reads would keep our sockets open.
bool systemd_keeps_descriptors() {
  if (!std::getenv("NOTIFY_SOCKET")) return false;
  if (const char* room = std::getenv("FDSTORE")) return std::string_view(room) != "0";
  return names_this_process("SYSTEMD_EXEC_PID");
}

}  // namespace

FdStore::FdStore(Mailbox& mailbox) : mailbox_(mailbox), active_(systemd_keeps_descriptors()) {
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
}

// With one name too many, systemd could not start the daemon again.
bool FdStore::count_name(const std::string& name) {
  if (names_.contains(name)) return true;
  if (is_client_fd_name(name) && name_bytes_ + name.size() + 1 > kStoredNameBytesMax) {
    if (!std::exchange(said_full_, true))
      log_warning(
          "systemd cannot keep more than these {} sockets over a restart; give further guests reconnect=1",
          names_.size());
    return false;
  }
  names_.insert(name);
  name_bytes_ += name.size() + 1;
  return true;
}

void FdStore::keep(const std::string& name, int fd) {
  UniqueFd copy(active_ ? ::fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1);
  if (!copy) return;
  const std::lock_guard lock(mutex_);
  if (!count_name(name)) return;
  changes_[name] = std::move(copy);
  schedule();
}

void FdStore::forget(const std::string& name) {
  if (!active_) return;
  const std::lock_guard lock(mutex_);
  if (const auto older = long_names_.extract(name)) remove(older.mapped());
  remove(name);
}

void FdStore::remove(const std::string& name) {
  if (names_.erase(name) > 0) name_bytes_ -= name.size() + 1;
  const auto [change, is_new] = changes_.try_emplace(name);
  // A client that came and went before systemd heard of it needs no message.
  if (!is_new && change->second && is_client_fd_name(name)) {
    changes_.erase(change);
  } else {
    change->second.reset();
  }
  schedule();
}

void FdStore::schedule() {
  if (!std::exchange(scheduled_, true)) mailbox_.post([this] { tell_systemd(); });
}

void FdStore::tell_systemd() {
  std::unique_lock lock(mutex_);
  for (size_t turn = 0; turn < kChangesPerTurn && !changes_.empty(); ++turn) {
    const auto change = changes_.extract(changes_.begin());
    lock.unlock();
    const int fd = change.mapped().get();
    const std::string message = (fd < 0 ? "FDSTOREREMOVE=1\nFDNAME=" : "FDSTORE=1\nFDNAME=") + change.key();
    sd_pid_notify_with_fds(0, 0, message.c_str(), &fd, fd < 0 ? 0 : 1);
    lock.lock();
  }
  scheduled_ = false;
  if (!changes_.empty()) schedule();
}

void FdStore::flush() {
  for (;;) {
    tell_systemd();
    const std::lock_guard lock(mutex_);
    if (changes_.empty()) return;
  }
}

}  // namespace madmux
