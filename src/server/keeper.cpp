#include "src/server/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "src/base/datagrams.hpp"
#include "src/base/event_loop.hpp"
#include "src/base/process.hpp"
#include "src/base/stored_names.hpp"
#include "src/base/unix_socket.hpp"
#include "src/kernel_cm/receipts.hpp"

namespace madmux {
namespace {

constexpr int kReviewMs = 1000;
constexpr timeval kKeepersPatience{10, 0};
// A program that has ended may have left calls in its socket, which a daemon that is restarting still reads.
constexpr Duration kTimeForLastCalls = std::chrono::seconds(30);
const std::string kZeroByte(1, '\0');

bool send_named(int socket, const std::string& name, int fd = -1) {
  return send_datagram(socket, {reinterpret_cast<const uint8_t*>(name.data()), name.size()}, fd, nullptr, 0);
}

struct Named {
  std::string name;
  std::vector<UniqueFd> descriptors{};
  bool is_whole = true;
};

// Nothing after a hang-up, or with EAGAIN after the socket's timeout.
std::optional<Named> receive_named(int socket) {
  std::array<char, 256> name;
  iovec piece{name.data(), name.size()};
  alignas(cmsghdr) char control[CMSG_SPACE(16 * sizeof(int))];
  msghdr message{nullptr, 0, &piece, 1, control, sizeof control, 0};
  ssize_t size = 0;
  // A peer that leaves a message unread causes one reset, and what it had sent is still there.
  while ((size = ::recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0 &&
         (errno == ECONNRESET || errno == EINTR))
    continue;
  if (size == 0) errno = 0;
  if (size <= 0) return std::nullopt;
  Named named{{name.data(), static_cast<size_t>(size)}, {}, !(message.msg_flags & MSG_CTRUNC)};
  for_each_descriptor(message, [&](int fd) { named.descriptors.emplace_back(fd); });
  return named;
}

UniqueFd connect_to_keeper(const std::string& path) {
  UniqueFd socket = connect_unix(path, SOCK_SEQPACKET);
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (socket) ::setsockopt(socket.get(), SOL_SOCKET, option, &kKeepersPatience, sizeof kKeepersPatience);
  }
  return socket;
}

// A socket that has hung up counts while its maker lives. Without it, the next run could not tell a context
// that was closed from one whose socket was lost.
bool is_in_use(int socket) {
  pollfd watched{socket, 0, 0};
  const auto maker = ::poll(&watched, 1, 0) > 0 ? credentials_of_peer(socket) : std::nullopt;
  return watched.revents == 0 || (maker && maker->process.is_known());
}

bool is_still_needed(const Keeper::Descriptors& kept, Duration away) {
  struct stat file {};
  if (::fstat(STDOUT_FILENO, &file) == 0 && file.st_nlink == 0) return false;  // no daemon can find it
  return std::ranges::any_of(kept, [&](const auto& entry) {
    const auto& [name, fd] = entry;
    if (is_client_fd_name(name)) return away < kTimeForLastCalls || is_in_use(fd.get());
    if (name != kReceiptsFdName) return false;
    const auto receipts = kernel::Receipts::take_over(UniqueFd(::dup(fd.get())));
    return !receipts || away < receipts->kept_at_least() ||
           std::ranges::any_of(receipts->programs(), is_running);
  });
}

// The last close of a kernel's event channel destroys its IDs one by one, and waits for each dead peer.
void drop(Keeper::Descriptors& kept, const std::string& name) {
  auto entry = kept.extract(name);
  if (!entry || !name.starts_with(kKernelCmFdPrefix)) return;
  try {
    std::thread([channel = std::move(entry.mapped())] {}).detach();
  } catch (const std::system_error&) {
    return;  // it has been closed here
  }
}

}  // namespace

Result<Keeper::Descriptors> Keeper::fetch() {
  socket_ = connect_to_keeper(path_);
  if (!socket_ && errno != ENOENT && errno != ECONNREFUSED)
    return fail("cannot reach the keeper at {}: {}; run as the same user as before", path_, errno_text());
  Descriptors kept;
  while (socket_) {
    auto named = receive_named(socket_.get());
    if (!named && errno == EAGAIN)
      return fail("the keeper at {} does not answer; continue it, or end it and lose its connections", path_);
    if (!named) break;
    if (!named->is_whole)
      return fail("cannot take all of the keeper's descriptors; raise the limit on open files");
    if (named->name != kZeroByte) {
      if (!named->descriptors.empty()) kept[named->name] = std::move(named->descriptors.front());
      continue;
    }
    // The keeper of madmux 0.1.0 sends all at once: the receipts, and then the kernel's event channels.
    for (size_t index = 0; UniqueFd & fd : named->descriptors)
      kept[index++ == 0 ? std::string(kReceiptsFdName) : kernel_channel_fd_name(kept.size() - 1)] =
          std::move(fd);
    is_complete_ = named->descriptors.empty() && !kept.empty();
    return kept;
  }
  socket_.reset();
  return kept;
}

bool Keeper::is_in_reach() const {
  pollfd watched{socket_.get(), 0, 0};
  return is_complete_ && ::poll(&watched, 1, 0) == 0 && ::access(path_.c_str(), F_OK) == 0;
}

void Keeper::change(const std::string& name, int fd) {
  is_complete_ = is_complete_ && send_named(socket_.get(), name, fd);
}

// In a session of its own, so that what ends the daemon's process group spares it.
Result<> Keeper::start() {
  const auto listener = listen_unix(path_, SOCK_SEQPACKET, 0600, std::nullopt);
  if (!listener) return tl::unexpected(listener.error());
  socket_ = connect_to_keeper(path_);
  if (!socket_) return fail("cannot connect to {}: {}; raise the limit on open files", path_, errno_text());
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  sigset_t none;
  sigemptyset(&none);
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, listener->get(), STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, path_.c_str(), O_PATH, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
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
  is_complete_ = error == 0;
  if (error == 0) return {};
  socket_.reset();
  return fail("cannot start the keeper: {}; raise the limit on processes", errno_text(error));
}

Result<> Keeper::replace(const std::function<void(Keeper& next)>& fill) {
  Keeper next(std::filesystem::path(path_).replace_extension("next"));
  ::unlink(next.path_.c_str());  // which ends a keeper that a killed daemon had begun to fill
  if (auto started = next.start(); !started) return started;
  fill(next);
  if (!next.is_complete_ || ::rename(next.path_.c_str(), path_.c_str()) != 0) {
    const auto failure =
        fail("cannot give the keeper its descriptors: {}; check the limit on open files", errno_text());
    next.dismiss();
    return failure;
  }
  hang_up();
  socket_ = std::move(next.socket_);
  is_complete_ = true;
  return {};
}

void Keeper::hang_up() {
  while (::waitpid(-1, nullptr, WNOHANG) > 0) continue;  // keepers are the daemon's only children
  if (socket_) send_datagram(socket_.get(), bytes_of(uint8_t{}));
  socket_.reset();
  is_complete_ = false;
}

void Keeper::dismiss() {
  if (socket_) ::unlink(path_.c_str());
  hang_up();
}

int run_keeper() {
  ::prctl(PR_SET_NAME, kKeeperName);
  Keeper::Descriptors kept;
  for (Instant left = monotonic_now();;) {
    if (pollfd listener{STDIN_FILENO, POLLIN, 0}; ::poll(&listener, 1, kReviewMs) <= 0) {
      if (is_still_needed(kept, monotonic_now() - left)) continue;
      ::close(STDIN_FILENO);  // first, so that no daemon waits for the rest
      return 0;
    }
    const UniqueFd daemon(::accept(STDIN_FILENO, nullptr, nullptr));
    if (!daemon) return kExitFailure;
    for (const auto& [name, fd] : kept) send_named(daemon.get(), name, fd.get());
    send_named(daemon.get(), kZeroByte);
    while (auto given = receive_named(daemon.get())) {
      if (given->name == kZeroByte) return 0;
      drop(kept, given->name);
      if (!given->descriptors.empty()) kept[given->name] = std::move(given->descriptors.front());
    }
    left = monotonic_now();
  }
}

}  // namespace madmux
