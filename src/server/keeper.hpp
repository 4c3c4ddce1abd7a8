#pragma once

// Where systemd has no descriptor store for the daemon, the keeper stands in for it: a small process that
// holds named descriptors, and gives them to the next run. While the daemon is away, it stays for as long as
// a program may still want them.
//
// One message is a name, with the descriptor to keep under it, or with none to drop that. The keeper greets
// a daemon with all that it has, and then a zero byte. A zero byte from the daemon dismisses it.

#include <map>

#include "src/base/result.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

constexpr const char* kKeeperName = "madmux-keeper";

// The daemon's side.
class Keeper {
 public:
  using Descriptors = std::map<std::string, UniqueFd>;

  explicit Keeper(std::string socket_path) : path_(std::move(socket_path)) {}

  // What the last run's keeper has, if there is one.
  Result<Descriptors> fetch();
  bool is_in_reach() const;                      // of the next run, and with all that it was given
  void change(const std::string& name, int fd);  // -1 drops it; after a failure, it is out of reach
  // Starts another, which takes this one's place once `fill` has given it all.
  Result<> replace(const std::function<void(Keeper& next)>& fill);
  void dismiss();

 private:
  Result<> start();
  void hang_up();

  std::string path_;
  UniqueFd socket_;
  bool is_complete_ = false;
};

// The keeper's side. Its standard input is the listening socket, and its standard output that socket's file.
int run_keeper();

}  // namespace madmux
