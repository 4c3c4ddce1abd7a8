#include "src/config/last_good.hpp"

#include <unistd.h>

#include <cstdlib>
#include <sstream>

#include "src/base/log.hpp"
#include "src/base/process.hpp"
#include "src/base/stored_names.hpp"
#include "src/base/text.hpp"

namespace madmux {
namespace {

std::string copy_path() {
  const char* directory = std::getenv("RUNTIME_DIRECTORY");
  return directory && names_this_process("SYSTEMD_EXEC_PID") ? std::string(directory) + "/last-good.json"
                                                             : "";
}

bool systemd_kept_clients() {
  const char* names = std::getenv("LISTEN_FDNAMES");
  std::istringstream list(names && names_this_process("LISTEN_PID") ? names : "");
  for (std::string name; std::getline(list, name, ':');) {
    if (is_client_fd_name(name) || name.starts_with(kKernelCmFdPrefix)) return true;
  }
  return false;
}

}  // namespace

void keep_as_last_good(const Settings& settings) {
  const std::string path = copy_path();
  if (path.empty() || settings.file_text.empty()) return;
  if (replace_file(path, settings.file_text)) return;
  log_warning("cannot write {}: {}; make room there", path, errno_text());
  ::unlink(path.c_str());  // an older copy may have a laxer policy
}

Result<std::variant<Settings, Printout>> load_settings_or_last_good(int argc, const char* const* argv) {
  auto loaded = load_settings(argc, argv);
  const std::string path = copy_path();
  if (loaded || loaded.error().exit_status != kExitBadConfig || path.empty() || !systemd_kept_clients())
    return loaded;
  auto last_good = load_settings(argc, argv, path);
  if (!last_good) return loaded;
  log_error("the last good settings stay in force, so that no client is dropped; mend this and reload: {}",
            loaded.error().message);
  return last_good;
}

}  // namespace madmux
