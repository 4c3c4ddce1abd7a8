#pragma once

#include "src/config/settings.hpp"
#include "src/kernel_cm/keeper.hpp"
#include "src/server/fd_store.hpp"
#include "src/server/kernel_link.hpp"

namespace madmux {

// The event channels of the kernel's CM: this run's, and the earlier ones until their IDs have been adopted.
// It has them kept for the next run, by systemd or by a keeper.
class KernelChannels {
 public:
  KernelChannels(const Settings& settings, FdStore& fd_store)
      : fd_store_(fd_store), keeper_(settings.runtime_file("keep")) {}

  Result<kernel::Remains> take_over();
  void forget_remains();  // once the core has saved what they told
  Result<KernelFiles> open();
  bool is_open() const { return files_.channel != nullptr; }
  Result<> keep_again();  // if the keeper has gone
  void close_earlier();
  void let_go();  // of all: their IDs end

 private:
  Result<> keep();

  FdStore& fd_store_;
  kernel::Keeper keeper_;
  KernelFiles files_;
  std::vector<std::string> earlier_names_;  // in systemd's store
  std::string name_;
};

}  // namespace madmux
