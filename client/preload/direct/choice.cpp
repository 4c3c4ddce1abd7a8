#include "client/preload/direct/choice.hpp"

#include <dirent.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace madmux::preload::direct {
namespace {

constexpr char kHoldsSuffix[] = ".holds";

std::string setting(const char* variable, const char* otherwise) {
  const char* value = ::secure_getenv(variable);
  return value && *value ? value : otherwise;
}

int cause_of_failure() { return errno == ENOTDIR ? ENOENT : errno; }

}  // namespace

bool is_daemon_asked_for() { return setting("MADMUX_THROUGH_DAEMON", "0") != "0"; }

int find_holds_file(std::string& path) {
  const std::string directory = setting("MADMUX_RUNTIME_DIR", "/run/madmux") + "/";
  if (const std::string instance = setting("MADMUX_INSTANCE", ""); !instance.empty()) {
    path = directory + instance + kHoldsSuffix;
    return ::access(path.c_str(), F_OK) == 0 ? 0 : cause_of_failure();
  }
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(directory.c_str()), ::closedir);
  if (!listing) return cause_of_failure();
  while (const dirent* entry = ::readdir(listing.get())) {
    if (!std::string_view(entry->d_name).ends_with(kHoldsSuffix)) continue;
    path = directory + entry->d_name;
    return 0;
  }
  return ENOENT;
}

bool is_chosen() {
  enum class Choice { Open, Kernel, Daemon };
  static constinit std::atomic<Choice> choice{Choice::Open};
  if (choice != Choice::Open) return choice == Choice::Kernel;
  const int errno_before = errno;
  int found = ENOMEM;
  try {
    std::string unused;
    found = is_daemon_asked_for() ? 0 : find_holds_file(unused);
  } catch (const std::bad_alloc&) {
  }
  errno = errno_before;
  // A passing shortage decides nothing. The call that asked fails for the same reason.
  if (found == EMFILE || found == ENFILE || found == ENOMEM) return false;
  Choice open = Choice::Open;
  choice.compare_exchange_strong(open, found == ENOENT ? Choice::Kernel : Choice::Daemon);
  return choice == Choice::Kernel;
}

}  // namespace madmux::preload::direct
