#pragma once

#include <map>
#include <set>
#include <string>

#include "src/base/event_loop.hpp"
#include "src/base/stored_names.hpp"
#include "src/base/unique_fd.hpp"
#include "src/server/keeper.hpp"

namespace madmux {

// The descriptors that the last run has left, and those that the next is to find. systemd keeps them if the
// unit has a descriptor store, and otherwise a Keeper does. Any thread may keep, hold and forget; talking to
// either, which can block, happens on `mailbox`'s thread, as the rest does.
class FdStore {
 public:
  explicit FdStore(Mailbox& mailbox);
  Result<> take_over_from_keeper(const std::string& socket_path);

  bool has_systemd() const { return has_systemd_; }
  // Only systemd keeps these: a guest has to notice that its daemon was stopped, and dial again.
  void keep(const std::string& name, int fd);
  // Either keeps these. `fd` has to stay open until it is forgotten. `then` runs once it is kept, or cannot
  // be.
  void hold(const std::string& name, int fd, std::function<void()> then = {});
  void forget(const std::string& name);
  void flush();
  void mend();                     // replaces a keeper that has gone
  void leave(bool is_restarting);  // at the end of the run

  // Empty if there is none. Take clients' sockets only once their saved state has proved sound.
  UniqueFd inherited(const std::string& name);
  UniqueFd inherited_listener(const std::string& path, int type);
  std::vector<std::string> inherited_names(std::string_view prefix) const;
  bool has_inherited_clients() const;
  // Hangs up on the clients whose sockets nobody has claimed.
  void close_inherited();

 private:
  struct Change {
    UniqueFd fd{};  // an empty one asks for removal
    std::function<void()> then{};
  };
  bool count_name(const std::string& name);
  void remove(const std::string& name);
  void release();  // flushes, and dismisses a keeper that is not needed
  void fill_keeper();
  void schedule();
  void pass_on_changes();
  void pass_on(const std::string& name, int fd, bool is_held);
  void with_held(const std::string& name, const std::function<void(int fd)>& use);

  Mailbox& mailbox_;
  bool has_systemd_ = false;
  std::optional<Keeper> keeper_;
  std::string keeper_problem_;
  std::map<std::string, int> held_;
  std::multimap<std::string, UniqueFd> inherited_;  // emptied before the worker starts
  std::mutex mutex_;
  std::map<std::string, Change> changes_;
  bool scheduled_ = false;
  std::set<std::string> names_;  // that the store has, or is about to
  size_t name_bytes_ = 0;
  bool said_full_ = false;
  std::map<std::string, std::string> long_names_;  // of clients that madmux 0.1.0 stored, by their short ones
};

}  // namespace madmux
