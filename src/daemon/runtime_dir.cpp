#include "src/daemon/runtime_dir.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "src/base/log.hpp"
#include "src/base/unix_socket.hpp"
#include "src/config/command_line.hpp"

namespace madmux {
namespace {

bool make_writable_directory(const std::string& path) {
  std::error_code ignored;  // access() gives the verdict
  if (std::filesystem::create_directories(path, ignored)) ::chmod(path.c_str(), 0755);
  if (ignored) errno = ignored.value();
  return !ignored && ::access(path.c_str(), W_OK | X_OK) == 0;
}

// Under /tmp, another user may have made it first.
bool make_own_directory(const std::string& path) {
  ::mkdir(path.c_str(), 0700);
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == ::geteuid();
}

Result<> prepare_directory(Settings& settings) {
  if (make_writable_directory(settings.runtime_dir)) return {};
  const int error = errno;
  if (settings.simulate && settings.runtime_dir == kDefaultRuntimeDir) {
    const char* session = std::getenv("XDG_RUNTIME_DIR");
    const std::string own =
        session ? fmt::format("{}/madmux", session) : fmt::format("/tmp/madmux-{}", ::geteuid());
    if (make_own_directory(own)) {
      log_info("{} is not writable; give other madmux programs MADMUX_RUNTIME_DIR={}", settings.runtime_dir,
               own);
      settings.runtime_dir = own;
      return {};
    }
  }
  return fail("{} to use the runtime directory {}: {}; run as root, or choose another with --runtime-dir",
              error == EACCES ? "no permission" : "unable", settings.runtime_dir, errno_text(error));
}

}  // namespace

Result<UniqueFd> claim_runtime_dir(Settings& settings) {
  const auto prepared =
      prepare_directory(settings).and_then([&] { return check_socket_path(settings.runtime_file("ctl")); });
  if (!prepared) return tl::unexpected(prepared.error());
  const std::string path = settings.runtime_file("lock");
  UniqueFd lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!lock)
    return fail("cannot open {}: {}; run as its owner, or choose another --runtime-dir", path, errno_text());
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return fail("another instance is already running for {} (it holds {}); stop it first", settings.instance,
                path);
  }
  return lock;
}

bool holds_runtime_dir(const Settings& settings, const UniqueFd& lock) {
  struct stat named {
  }, held{};
  if (::lstat(settings.runtime_file("lock").c_str(), &named) != 0) return errno != ENOENT;
  return ::fstat(lock.get(), &held) != 0 || (named.st_dev == held.st_dev && named.st_ino == held.st_ino);
}

Result<> announce_held_devices(const Settings& settings) {
  const std::string path = settings.runtime_file("holds");
  const bool holds = settings.all_devices || !settings.ports.empty();
  if (holds == (::access(path.c_str(), F_OK) == 0)) return {};
  if (holds ? static_cast<bool>(
                  UniqueFd(::open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)))
            : ::unlink(path.c_str()) == 0)
    return {};
  return fail("cannot {} {}: {}; check that directory's owner and free space", holds ? "make" : "remove",
              path, errno_text());
}

}  // namespace madmux
