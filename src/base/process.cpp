#include "src/base/process.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/capability.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <random>

#include "src/base/numbers.hpp"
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

// The first thread, or another one once that has ended.
pid_t living_thread_of(pid_t pid) {
  const auto status = read_status(pid);
  if (!status || !status->leader_has_ended) return pid;
  std::error_code gone;
  for (std::filesystem::directory_iterator task(fmt::format("/proc/{}/task", pid), gone), end; task != end;
       task.increment(gone)) {
    const auto thread = leading_number<pid_t>(task->path().filename().string());
    if (thread != pid) return thread;
  }
  return pid;
}

bool is_permitted(pid_t pid, cap_value_t capability) {
  if (pid <= 0) return false;  // one that we cannot see; to libcap, 0 means ourselves
  const std::unique_ptr<std::remove_pointer_t<cap_t>, int (*)(void*)> sets(
      ::cap_get_pid(living_thread_of(pid)), ::cap_free);
  cap_flag_value_t value = CAP_CLEAR;
  return sets && ::cap_get_flag(sets.get(), capability, CAP_PERMITTED, &value) == 0 && value == CAP_SET;
}

// Any user is all-powerful in a user namespace of their own, and a set-user-ID program's rights are not its
// caller's.
bool may_bind_low_ports(const Credentials& who) {
  const pid_t pid = who.process.pid;
  return user_of_process(pid) == who.uid && is_permitted(pid, CAP_NET_BIND_SERVICE) &&
         read_small_file(proc_directory_of(pid) + "/uid_map") == read_small_file("/proc/self/uid_map") &&
         is_running(who.process);
}

}  // namespace

LowPorts low_ports_for(const Credentials& who, bool by_kernel_cm) {
  LowPorts low{.has_capability = may_bind_low_ports(who)};
  if (by_kernel_cm) return low;  // which does not heed the sysctl
  if (const auto start = read_small_file("/proc/sys/net/ipv4/ip_unprivileged_port_start"))
    low.end = static_cast<uint16_t>(std::strtoul(start->c_str(), nullptr, 10));
  return low;
}

std::optional<uid_t> user_of_process(pid_t pid) {
  const std::string status = read_small_file(proc_directory_of(pid) + "/status").value_or("");
  constexpr std::string_view kLabel = "\nUid:\t";
  const size_t at = status.find(kLabel);
  if (at == std::string::npos) return std::nullopt;
  const std::string_view users = std::string_view(status).substr(at + kLabel.size());
  const auto user = leading_number<uid_t>(users);
  return users.starts_with(fmt::format("{0}\t{0}\t{0}\t", user)) ? std::optional(user) : std::nullopt;
}

std::string command_of(pid_t pid) {
  return printable(read_small_file(fmt::format("/proc/{}/comm", pid)).value_or(""));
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
  const pid_t thread = living_thread_of(pid);
  return thread == pid ? fmt::format("/proc/{}", pid) : fmt::format("/proc/{}/task/{}", pid, thread);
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
