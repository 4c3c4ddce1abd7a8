#include "tools/bench/subject.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <thread>

#include "src/base/text.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux::bench {
namespace {

constexpr int kTimeoutSeconds = 30;

void limit_waits(int socket) {
  const timeval limit{kTimeoutSeconds, 0};
  ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  ::setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

}  // namespace

const char* name_of(Contender contender) {
  constexpr std::array kNames{"relay (floor)", "madmuxd", "rdmacm-mux, as shipped", "rdmacm-mux, masked"};
  return kNames[static_cast<size_t>(contender)];
}

Subject::Subject() : directory_("/dev/shm/madmux-bench-XXXXXX") {
  // In memory, as /run is.
  if (!::mkdtemp(directory_.data()))
    throw std::runtime_error("cannot make a directory in /dev/shm: " + errno_text());
}

// It delegates, so that the destructor cleans up if the rest throws.
Subject::Subject(Contender contender, Programs programs) : Subject() {
  contender_ = contender;
  programs_ = std::move(programs);
  auto listener = listen_unix(directory_ + "/wire-sim0-1", SOCK_SEQPACKET, 0600, {});
  if (!listener) throw std::runtime_error(listener.error().message);
  wire_listener_ = std::move(*listener);
  start();
}

Subject::~Subject() {
  stop();
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

std::vector<std::string> Subject::command() const {
  const bool real = !programs_.device.empty();
  const std::string wire = directory_ + "/wire";
  std::vector<std::string> words{programs_.madmuxd, "--runtime-dir", directory_};
  if (!real) words.insert(words.end(), {"--wire", wire});
  if (contender_ != Contender::Madmuxd) {
    const std::string preload = (real ? "" : programs_.stand_in + " ") +
                                (contender_ == Contender::PeerMasked ? programs_.quiet_syslog : "");
    words = {"env", "LD_PRELOAD=" + preload, "MADMUX_BENCH_WIRE=" + wire, programs_.peer};
  }
  words.insert(words.end(), {"-d", real ? programs_.device : "sim0", "-s", directory_ + "/guests"});
  return words;
}

void Subject::start() {
  std::vector<std::string> words = command();
  std::vector<char*> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(),
                 [](std::string& word) { return word.data(); });
  const std::string log = directory_ + "/log";
  pid_ = ::fork();
  if (pid_ < 0) throw std::runtime_error("cannot start a process: " + errno_text());
  if (pid_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::dup2(::open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600), STDERR_FILENO);
    ::close_range(STDERR_FILENO + 1, ~0U, 0);
    if (contender_ == Contender::Floor) run_relay(guest_socket(), directory_ + "/wire-sim0-1");
    ::execvp(arguments[0], arguments.data());
    ::_exit(127);
  }
  for (int tenth = 0; !has_started(); ++tenth) {
    if (::waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = -1;
    if (pid_ > 0 && tenth < 10 * kTimeoutSeconds) continue;
    throw std::runtime_error(fmt::format("{} did not start; check its path. {}", name_of(contender_),
                                         read_small_file(log).value_or("")));
  }
  if (!programs_.device.empty()) return;
  wire_.reset(::accept4(wire_listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  limit_waits(wire_.get());
}

// Each contender makes its guests' socket before it opens the port.
bool Subject::has_started() const {
  pollfd calling{wire_listener_.get(), POLLIN, 0};
  return ::poll(&calling, 1, 100) > 0 ||
         (!programs_.device.empty() && connect_unix(guest_socket(), SOCK_STREAM));
}

std::string Subject::guest_socket() const {
  return fmt::format("{}/guests-{}-1", directory_, programs_.device.empty() ? "sim0" : programs_.device);
}

std::optional<uint8_t> Subject::gid_index(const Gid& gid) const {
  if (programs_.device.empty()) return std::nullopt;
  for (unsigned index = 0; index <= UINT8_MAX; ++index) {
    const auto text =
        read_small_file(fmt::format("/sys/class/infiniband/{}/ports/1/gids/{}", programs_.device, index));
    if (Gid::parse(text.value_or("")) == gid) return index;
  }
  throw std::runtime_error(
      fmt::format("{} lacks {}; add that address to its netdev", programs_.device, gid.to_string()));
}

void Subject::stop() {
  if (pid_ <= 0) return;  // to kill(), those mean whole groups of processes
  ::kill(pid_, SIGKILL);
  ::waitpid(std::exchange(pid_, -1), nullptr, 0);
}

void Subject::kill_and_restart() {
  stop();
  start();
}

UniqueFd Subject::connect() const {
  UniqueFd socket = connect_unix(guest_socket(), SOCK_STREAM);
  if (!socket)
    throw std::runtime_error(
        fmt::format("cannot connect to {}: {}; check 'ulimit -Hn'", name_of(contender_), errno_text()));
  limit_waits(socket.get());
  return socket;
}

std::chrono::nanoseconds Subject::cpu_time() const {
  clockid_t clock{};
  timespec used{};
  if (::clock_getcpuclockid(pid_, &clock) == 0) ::clock_gettime(clock, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

size_t Subject::proc_bytes(const char* file, std::string_view label) const {
  const std::string text = read_small_file(fmt::format("/proc/{}/{}", pid_, file)).value_or("");
  const size_t at = text.find(label);
  if (at == std::string::npos) throw std::runtime_error("cannot read the daemon's memory use from /proc");
  return 1024 * std::strtoull(&text[at + label.size()], nullptr, 10);
}

size_t Subject::resident_bytes() const { return proc_bytes("smaps_rollup", "Rss:"); }
size_t Subject::peak_bytes() const { return proc_bytes("status", "VmHWM:"); }
size_t Subject::state_bytes() const { return std::filesystem::file_size(directory_ + "/sim0-1.state"); }

}  // namespace madmux::bench
