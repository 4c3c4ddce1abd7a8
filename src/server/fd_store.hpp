#pragma once

#include <map>
#include <string>

#include "src/base/event_loop.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// The name under which a client's socket is kept.
constexpr const char* kClientFdPrefix = "client-";
inline std::string client_fd_name(uint64_t client) { return kClientFdPrefix + std::to_string(client); }

// The descriptors that systemd passed in, and those that it is to keep for the next run. Any thread may
// use it; talking to systemd, which can block, happens on `mailbox`'s thread.
class FdStore {
 public:
  explicit FdStore(Mailbox& mailbox);

  bool is_active() const { return active_; }
  void keep(const std::string& name, int fd);
  void forget(const std::string& name);
  void flush();  // before exit

  // Empty if there is none. Take clients' sockets only once their saved state has proved sound.
  UniqueFd inherited(const std::string& name);
  UniqueFd inherited_listener(const std::string& path, int type);
  bool has_inherited_clients() const {
    const auto first = inherited_.lower_bound(kClientFdPrefix);
    return first != inherited_.end() && first->first.starts_with(kClientFdPrefix);
  }
  // Hangs up on the clients whose sockets nobody has claimed.
  void close_inherited();

 private:
  void schedule();
  void tell_systemd();

  Mailbox& mailbox_;
  bool active_;
  std::multimap<std::string, UniqueFd> inherited_;  // emptied before the worker starts
  std::mutex mutex_;
  std::map<std::string, UniqueFd> changes_;  // an empty descriptor asks for removal
  bool scheduled_ = false;
};

}  // namespace madmux
