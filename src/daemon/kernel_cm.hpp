#pragma once

#include "src/daemon/kernel_channels.hpp"
#include "src/daemon/kernel_ports.hpp"
#include "src/server/worker.hpp"

namespace madmux {

// Brings the kernel's CM to the worker: at the start, or as soon as its module is there.
class KernelCm {
 public:
  KernelCm(const Settings& settings, Worker& worker, Mailbox& main, FdStore& fd_store)
      : settings_(settings),
        worker_(worker),
        main_(main),
        channels_(fd_store),
        ports_(settings, worker.ports(), worker.mailbox()) {}

  // Before the worker runs, and also without the setting, since the last run may have had it.
  Result<> start();
  void tick(bool reread_gids);
  void addresses_changed();
  void stop();  // once the worker has stopped

 private:
  Result<> check(bool reread_gids);

  const Settings& settings_;
  Worker& worker_;
  Mailbox& main_;
  KernelChannels channels_;
  KernelPorts ports_;
  std::string problem_;
  unsigned ticks_ = 0, failures_ = 0;  // the latter in a row
};

}  // namespace madmux
