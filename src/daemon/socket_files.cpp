#include "src/daemon/socket_files.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "src/base/log.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

std::string stored_name(const std::string& path) {
  std::string name = "listener-" + path;
  std::replace(name.begin(), name.end(), ':', '_');  // which separates names
  return name;
}

std::pair<dev_t, ino_t> file_at(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) return {};
  return {status.st_dev, status.st_ino};
}

}  // namespace

SocketFiles::~SocketFiles() {
  for (const auto& [path, file] : files_) {
    if (is_ours(path) && !fd_store_.has_systemd()) ::unlink(path.c_str());
  }
}

bool SocketFiles::is_ours(const std::string& path) const {
  const auto found = files_.find(path);
  return found != files_.end() && found->second == file_at(path);
}

bool SocketFiles::is_missing(const std::string& path) { return file_at(path).second == 0 && errno == ENOENT; }

Result<UniqueFd> SocketFiles::listen(const std::string& path, int type, const SocketAccess& access) {
  if (files_.erase(path) > 0) fd_store_.forget(stored_name(path));
  if (UniqueFd kept = fd_store_.inherited(stored_name(path))) {
    if (listens_at(kept.get(), path, type)) {
      files_[path] = file_at(path);
      change_access(path, access);
      return kept;
    }
    fd_store_.forget(stored_name(path));
  }
  if (UniqueFd activated = fd_store_.inherited_listener(path, type)) return activated;
  auto made = listen_unix(path, type, access.mode, access.group);
  if (made) {
    files_[path] = file_at(path);
    fd_store_.keep(stored_name(path), made->get());
  }
  return made;
}

void SocketFiles::change_access(const std::string& path, const SocketAccess& access) {
  if (!is_ours(path)) return;
  if (const auto done = set_socket_access(path, access.mode, access.group); !done)
    log_error("{}", done.error().message);
}

void SocketFiles::remove(const std::string& path) {
  if (is_ours(path)) ::unlink(path.c_str());
  if (files_.erase(path) > 0) fd_store_.forget(stored_name(path));
}

}  // namespace madmux
