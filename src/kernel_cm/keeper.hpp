#pragma once

// IDs in the kernel's CM last for as long as somebody has their event channel open. Under systemd that is its
// descriptor store. Elsewhere it is the keeper: a small process that holds descriptors, and gives them to the
// next run. It ends when it is given none, or when the daemon is away and its programs have ended.

#include <span>
#include <vector>

#include "src/base/result.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::kernel {

constexpr const char* kKeeperName = "madmux-keeper";
constexpr size_t kKeptMax = 16;

// The daemon's side.
class Keeper {
 public:
  explicit Keeper(std::string socket_path) : path_(std::move(socket_path)) {}

  // What the last run's keeper has, if there is one.
  Result<std::vector<UniqueFd>> fetch();
  // In place of what it has. The first is the Receipts'. A keeper is started if need be.
  Result<> keep(std::span<const int> descriptors);
  bool is_in_reach() const;  // of the next run
  void dismiss();

 private:
  Result<> start();

  std::string path_;
  UniqueFd socket_;
};

// The keeper's side. Its standard input is the listening socket.
int run_keeper();

}  // namespace madmux::kernel
