#include "src/daemon/kernel_cm.hpp"

#include <sys/socket.h>

#include "src/base/log.hpp"
#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

// One read fails whenever a device goes in the middle of it. And a default in configfs changes unannounced.
constexpr unsigned kFailuresBeforeReport = 3, kTicksPerReread = 15;

}  // namespace

Result<> KernelCm::start() {
  if (settings_.kernel_cm && !own_network_namespace())
    return fail("--kernel-cm needs Linux 5.14 or later, to tell a program's network namespace");
  const auto remains = channels_.take_over();
  if (!remains && settings_.kernel_cm) return tl::unexpected(remains.error());
  worker_.resume_kernel(settings_.kernel_cm ? *remains : kernel::PreviousRun{});
  channels_.forget_remains();
  if (!settings_.kernel_cm) channels_.let_go();
  Result<> checked = settings_.kernel_cm ? check(true) : Result<>{};
  const bool has_nothing_else =
      settings_.ports.empty() && !settings_.all_devices && !settings_.wait_for_ports;
  if (!checked && !channels_.is_open() && has_nothing_else) return checked;
  failures_ = kFailuresBeforeReport;
  tick(false);
  return {};
}

// The ports go first, since what the worker claims in the kernel depends on them.
Result<> KernelCm::check(bool reread_gids) {
  if (channels_.is_open()) return ports_.check(reread_gids);
  const auto files = channels_.open();
  if (!files) return tl::unexpected(files.error());
  Result<> surveyed = ports_.check(true);
  worker_.mailbox().post([this, opened = std::make_shared<KernelFiles>(*files)] {
    worker_.use_kernel(std::exchange(*opened, {}),
                       [this] { main_.post([this] { channels_.close_earlier(); }); });
  });
  return surveyed;
}

void KernelCm::tick(bool reread_gids) {
  if (!settings_.kernel_cm) return;
  const Result<> checked = check(reread_gids || failures_ > 0 || ++ticks_ % kTicksPerReread == 0);
  failures_ = checked ? 0 : failures_ + 1;
  const std::string problem = failures_ < kFailuresBeforeReport ? "" : checked.error().message;
  if (std::exchange(problem_, problem) == problem) return;
  // At boot the daemon comes first on purpose.
  const bool is_expected = settings_.wait_for_ports && ::access(kernel::kDevicePath, F_OK) != 0;
  if (!problem.empty()) {
    log_line(is_expected ? LogLevel::Info : LogLevel::Warning,
             fmt::format("the kernel's CM: {} (trying again every second)", problem));
  }
  worker_.mailbox().post([&worker = worker_, problem] { worker.set_kernel_problem(problem); });
}

void KernelCm::addresses_changed() {
  if (channels_.is_open()) (void)ports_.check(true);  // the next tick tells of a failure
}

void KernelCm::stop() {
  if (!worker_.has_kernel_ids()) channels_.let_go();
}

}  // namespace madmux
