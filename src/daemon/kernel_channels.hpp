#pragma once

#include "src/server/fd_store.hpp"
#include "src/server/kernel_link.hpp"

namespace madmux {

// The event channels of the kernel's CM: this run's, and the earlier ones until their IDs have been adopted.
// The FdStore holds them for the next run.
class KernelChannels {
 public:
  explicit KernelChannels(FdStore& fd_store) : fd_store_(fd_store) {}

  Result<kernel::PreviousRun> take_over();
  void forget_remains();  // once the core has saved what they told
  Result<KernelFiles> open();
  bool is_open() const { return files_.channel != nullptr; }
  void close_earlier();
  void let_go();  // of all: their IDs end

 private:
  FdStore& fd_store_;
  KernelFiles files_;
  std::vector<std::string> earlier_names_;
  std::string name_;
};

}  // namespace madmux
