#include "src/kernel_cm/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "src/base/event_loop.hpp"
#include "src/base/process.hpp"
#include "src/base/unix_socket.hpp"
#include "src/kernel_cm/receipts.hpp"

namespace madmux::kernel {
namespace {

constexpr int kReviewMs = 1000, kAnswerMs = 10'000;

// One message is one byte and all the descriptors.
bool send_descriptors(int socket, std::span<const int> descriptors) {
  return send_with_descriptors(socket, bytes_of(uint8_t{}), descriptors);
}

// Nothing after a hang-up.
std::optional<std::vector<UniqueFd>> receive_descriptors(int socket) {
  char byte = 0;
  iovec piece{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(kKeptMax * sizeof(int))]{};
  msghdr message{nullptr, 0, &piece, 1, control, sizeof control, 0};
  ssize_t size = 0;
  // A peer that leaves a message unread causes one reset, and what it had sent is still there.
  while ((size = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == ECONNRESET) continue;
  if (size <= 0) return std::nullopt;
  std::vector<UniqueFd> descriptors;
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  for (size_t at = 0; rights && CMSG_LEN(at + sizeof(int)) <= rights->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
    descriptors.emplace_back(fd);
  }
  return descriptors;
}

bool becomes_readable(int fd, int timeout_ms) {
  pollfd watched{fd, POLLIN, 0};
  return ::poll(&watched, 1, timeout_ms) > 0;
}

bool is_still_needed(const std::vector<UniqueFd>& kept, Duration away) {
  if (kept.empty()) return false;
  const auto receipts = Receipts::take_over(UniqueFd(::dup(kept.front().get())));
  return !receipts || away < receipts->kept_at_least() ||
         std::ranges::any_of(receipts->programs(), is_running);
}

}  // namespace

Result<std::vector<UniqueFd>> Keeper::fetch() {
  socket_ = connect_unix(path_, SOCK_SEQPACKET);
  if (!socket_ && errno != ENOENT && errno != ECONNREFUSED)
    return fail("cannot reach the keeper at {}: {}; run as the same user as before", path_, errno_text());
  if (socket_ && !becomes_readable(socket_.get(), kAnswerMs))
    return fail("the keeper at {} does not answer; continue it, or end it and lose its connections", path_);
  auto kept = socket_ ? receive_descriptors(socket_.get()) : std::nullopt;
  if (!kept) socket_.reset();
  return std::move(kept).value_or(std::vector<UniqueFd>{});
}

bool Keeper::is_in_reach() const {
  pollfd watched{socket_.get(), 0, 0};
  return socket_ && ::poll(&watched, 1, 0) == 0 && ::access(path_.c_str(), F_OK) == 0;
}

// In a session of its own, so that what ends the daemon's process group spares it.
Result<> Keeper::start() {
  dismiss();
  const auto listener = listen_unix(path_, SOCK_SEQPACKET, 0600, std::nullopt);
  if (!listener) return tl::unexpected(listener.error());
  socket_ = connect_unix(path_, SOCK_SEQPACKET);
  if (!socket_) return fail("cannot connect to {}: {}; raise the limit on open files", path_, errno_text());
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, listener->get(), STDIN_FILENO);
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawn_file_actions_addchdir_np(&files, "/");
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  std::string name = kKeeperName;
  const std::array<char*, 2> arguments{name.data(), nullptr};
  const int error = ::posix_spawn(nullptr, "/proc/self/exe", &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return {};
  socket_.reset();
  return fail("cannot start the keeper: {}; raise the limit on processes", errno_text(error));
}

Result<> Keeper::keep(std::span<const int> descriptors) {
  if (auto started = is_in_reach() ? Result<>{} : start(); !started) return started;
  if (send_descriptors(socket_.get(), descriptors)) return {};
  return fail("cannot give the keeper its descriptors: {}; check whether it is stopped", errno_text());
}

void Keeper::dismiss() {
  while (::waitpid(-1, nullptr, WNOHANG) > 0) continue;  // keepers are the daemon's only children
  if (!socket_) return;
  send_descriptors(socket_.get(), {});
  socket_.reset();
  ::unlink(path_.c_str());
}

int run_keeper() {
  ::prctl(PR_SET_NAME, kKeeperName);
  std::vector<UniqueFd> kept;
  for (Instant left = monotonic_now();;) {
    if (!becomes_readable(STDIN_FILENO, kReviewMs)) {
      if (is_still_needed(kept, monotonic_now() - left)) continue;
      return 0;
    }
    const UniqueFd daemon(::accept(STDIN_FILENO, nullptr, nullptr));
    if (!daemon) return kExitFailure;
    std::vector<int> numbers;
    std::ranges::transform(kept, std::back_inserter(numbers), &UniqueFd::get);
    send_descriptors(daemon.get(), numbers);
    while (auto given = receive_descriptors(daemon.get())) {
      if (given->empty()) return 0;
      kept = std::move(*given);
    }
    left = monotonic_now();
  }
}

}  // namespace madmux::kernel
