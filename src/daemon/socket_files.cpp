#include "src/daemon/socket_files.hpp"

#include "src/base/log.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

std::string stored_name(const std::string& path) {
  std::string name = "listener-" + path;
  std::replace(name.begin(), name.end(), ':', '_');  // which separates names
  return name;
}

}  // namespace

SocketFiles::~SocketFiles() {
  for (const auto& [path, ours] : is_ours_) {
    if (ours && !fd_store_.is_active()) ::unlink(path.c_str());
  }
}

Result<UniqueFd> SocketFiles::listen(const std::string& path, int type, const SocketAccess& access) {
  if (UniqueFd kept = fd_store_.inherited(stored_name(path))) {
    if (listens_at(kept.get(), path, type)) {
      is_ours_[path] = true;
      change_access(path, access);
      return kept;
    }
    fd_store_.forget(stored_name(path));
  }
  if (UniqueFd activated = fd_store_.inherited_listener(path, type)) {
    is_ours_[path] = false;
    return activated;
  }
  auto made = listen_unix(path, type, access.mode, access.group);
  if (made) {
    is_ours_[path] = true;
    fd_store_.keep(stored_name(path), made->get());
  }
  return made;
}

void SocketFiles::change_access(const std::string& path, const SocketAccess& access) {
  const auto found = is_ours_.find(path);
  if (found == is_ours_.end() || !found->second) return;
  if (const auto done = set_socket_access(path, access.mode, access.group); !done)
    log_error("{}", done.error().message);
}

void SocketFiles::remove(const std::string& path) {
  const auto entry = is_ours_.extract(path);
  if (!entry || !entry.mapped()) return;
  fd_store_.forget(stored_name(path));
  ::unlink(path.c_str());
}

}  // namespace madmux
