#pragma once

#include <map>
#include <set>
#include <string>

#include "src/base/event_loop.hpp"
#include "src/base/stored_names.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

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
  bool has_inherited_clients() const;
  // Hangs up on the clients whose sockets nobody has claimed.
  void close_inherited();

 private:
  bool count_name(const std::string& name);
  void remove(const std::string& name);
  void schedule();
  void tell_systemd();

  Mailbox& mailbox_;
  bool active_;
  std::multimap<std::string, UniqueFd> inherited_;  // emptied before the worker starts
  std::mutex mutex_;
  std::map<std::string, UniqueFd> changes_;  // an empty descriptor asks for removal
  bool scheduled_ = false;
  std::set<std::string> names_;  // that systemd has, or is about to
  size_t name_bytes_ = 0;
  bool said_full_ = false;
  std::map<std::string, std::string> long_names_;  // of clients that madmux 0.1.0 stored, by their short ones
};

}  // namespace madmux
