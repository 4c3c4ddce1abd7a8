#include "src/server/fd_store.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include <cstdlib>

#include "src/base/log.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

constexpr size_t kChangesPerTurn = 64;

// NOTIFY_SOCKET alone does not mean systemd, and a listener that never reads would keep our sockets open.
bool systemd_keeps_descriptors() {
  if (!std::getenv("NOTIFY_SOCKET")) return false;
  if (const char* room = std::getenv("FDSTORE")) return std::string_view(room) != "0";
  const char* started = std::getenv("SYSTEMD_EXEC_PID");
  return started && std::to_string(::getpid()) == started;
}

UniqueFd copy_of(int fd) { return UniqueFd(::fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

}  // namespace

FdStore::FdStore(Mailbox& mailbox) : mailbox_(mailbox), active_(systemd_keeps_descriptors()) {
  char** names = nullptr;
  const int count = sd_listen_fds_with_names(0, &names);
  for (int i = 0; i < count; ++i) {
    inherited_.emplace(names[i], UniqueFd(SD_LISTEN_FDS_START + i));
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

void FdStore::close_inherited() {
  for (const auto& [name, fd] : inherited_) {
    if (!fd) continue;
    if (name.starts_with(kClientFdPrefix)) ::shutdown(fd.get(), SHUT_RDWR);
    if (name.ends_with(".socket"))
      log_warning("{} listens where no port is served, so its clients will hang; disable it, or add its port",
                  name);
    forget(name);
  }
  inherited_.clear();
}

void FdStore::keep(const std::string& name, int fd) {
  UniqueFd copy = active_ ? copy_of(fd) : UniqueFd{};
  if (!copy) return;
  const std::lock_guard lock(mutex_);
  changes_[name] = std::move(copy);
  schedule();
}

void FdStore::forget(const std::string& name) {
  if (!active_) return;
  const std::lock_guard lock(mutex_);
  const auto [change, is_new] = changes_.try_emplace(name);
  // A client that came and went before systemd heard of it needs no message.
  if (!is_new && change->second && name.starts_with(kClientFdPrefix)) {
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
