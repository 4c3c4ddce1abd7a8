#include "src/base/process.hpp"

#include <fmt/format.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <random>

#include "src/base/text.hpp"

namespace madmux {

namespace {

struct ProcessStatus {
  bool leader_has_ended = false;
  uint64_t threads = 0;  // with the leader, even then
  uint64_t start_ticks = 0;

  bool is_alive() const { return !leader_has_ended || threads > 1; }
};

// On failure errno says why.
std::optional<ProcessStatus> read_status(pid_t pid) {
  const auto stat = read_small_file(fmt::format("/proc/{}/stat", pid));
  if (!stat) return std::nullopt;
  // The name, field 2, may hold anything.
  size_t at = stat->rfind(") ");
  ProcessStatus status;
  for (int field = 3; field <= 22 && at != std::string::npos; ++field) {
    at = stat->find(' ', at + 1);
    if (at == std::string::npos) break;
    const char* text = stat->c_str() + at + 1;
    if (field == 3) status.leader_has_ended = *text == 'Z' || *text == 'X';
    if (field == 20) status.threads = std::strtoull(text, nullptr, 10);
    if (field == 22) status.start_ticks = std::strtoull(text, nullptr, 10);
  }
  return status;
}

// The first number on that line of a /proc status file, or 0 if there is none.
uint64_t status_field(const std::string& status, std::string_view name, int base) {
  const size_t at = status.find(fmt::format("\n{}:", name));
  return at == std::string::npos ? 0 : std::strtoull(&status[at + name.size() + 2], nullptr, base);
}

// Any user is all-powerful in a user namespace of their own, and a set-user-ID program's rights are not its
// caller's.
bool may_bind_low_ports(const Credentials& who) {
  const std::string proc = proc_directory_of(who.process.pid);
  const std::string status = read_small_file(proc + "/status").value_or("");
  return user_of_process(who.process.pid) == who.uid &&
         (status_field(status, "CapPrm", 16) >> CAP_NET_BIND_SERVICE & 1) != 0 &&
         read_small_file(proc + "/uid_map") == read_small_file("/proc/self/uid_map") &&
         is_running(who.process);
}

}  // namespace

LowPorts low_ports_for(const Credentials& who, bool by_kernel_cm) {
  LowPorts low{.has_capability = who.uid != 0 && may_bind_low_ports(who)};
  if (by_kernel_cm) return low;  // which does not heed the sysctl
  if (const auto start = read_small_file("/proc/sys/net/ipv4/ip_unprivileged_port_start"))
    low.end = static_cast<uint16_t>(std::strtoul(start->c_str(), nullptr, 10));
  return low;
}

std::optional<uid_t> user_of_process(pid_t pid) {
  const std::string status = read_small_file(proc_directory_of(pid) + "/status").value_or("");
  const auto user = static_cast<uid_t>(status_field(status, "Uid", 10));
  return status.find(fmt::format("\nUid:\t{0}\t{0}\t{0}\t", user)) != std::string::npos ? std::optional(user)
                                                                                        : std::nullopt;
}

ProcessId identify_process(pid_t pid) {
  const auto status = read_status(pid);
  return {pid, status && status->is_alive() ? status->start_ticks : 0};
}

bool is_running(const ProcessId& process) {
  if (!process.is_known()) return false;
  const auto status = read_status(process.pid);
  if (!status) return errno == EMFILE || errno == ENFILE || errno == ENOMEM;
  return status->is_alive() && status->start_ticks == process.start_ticks;
}

std::string proc_directory_of(pid_t pid) {
  std::string own = fmt::format("/proc/{}", pid);
  const auto status = read_status(pid);
  if (!status || !status->leader_has_ended) return own;
  std::error_code gone;
  for (std::filesystem::directory_iterator task(own + "/task", gone), end; task != end;
       task.increment(gone)) {
    if (task->path().filename() != std::to_string(pid)) return task->path();
  }
  return own;
}

std::optional<Credentials> credentials_of_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  Credentials credentials{identify_process(peer.pid), peer.uid, {peer.gid}};

  size = 0;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size) != 0 && errno == ERANGE) {
    credentials.groups.resize(1 + size / sizeof(gid_t), peer.gid);
    ::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, &credentials.groups[1], &size);
  }
  return credentials;
}

void mask_signals(int how) {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&handled, signal);
  pthread_sigmask(how, &handled, nullptr);
}

void become_helper_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  mask_signals(SIG_BLOCK);
}

bool names_this_process(const char* variable) {
  const char* pid = std::getenv(variable);
  return pid && std::to_string(::getpid()) == pid;
}

uint64_t random_word() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

std::string boot_id() { return read_small_file("/proc/sys/kernel/random/boot_id").value_or(""); }

}  // namespace madmux
