#pragma once

#include <map>

#include "src/base/result.hpp"
#include "src/config/settings.hpp"
#include "src/server/fd_store.hpp"

namespace madmux {

// The daemon's listening sockets: inherited from systemd if it has them, or else made, and then removed
// at exit unless systemd keeps them for the next run.
class SocketFiles {
 public:
  explicit SocketFiles(FdStore& fd_store) : fd_store_(fd_store) {}
  SocketFiles(const SocketFiles&) = delete;
  SocketFiles& operator=(const SocketFiles&) = delete;
  ~SocketFiles();

  Result<UniqueFd> listen(const std::string& path, int type, const SocketAccess& access);
  void change_access(const std::string& path, const SocketAccess& access);
  static bool is_missing(const std::string& path);
  void remove(const std::string& path);

 private:
  bool is_ours(const std::string& path) const;

  FdStore& fd_store_;
  // By path, without those of a socket unit. Another instance may have taken a path since it was removed.
  std::map<std::string, std::pair<dev_t, ino_t>> files_;
};

}  // namespace madmux
