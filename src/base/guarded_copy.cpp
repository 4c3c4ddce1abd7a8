#include "src/base/guarded_copy.hpp"

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>

namespace madmux {
namespace {

thread_local sigjmp_buf* way_out = nullptr;
struct sigaction earlier_action {};

void on_bus_error(int number, siginfo_t* /*cause*/, void* context) {
  // Here, so that sigsetjmp() need not save the mask, which takes a system call for each copy.
  ::pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
  if (way_out) ::siglongjmp(*way_out, 1);
  ::sigaction(number, &earlier_action, nullptr);
  ::raise(number);
}

bool install_handler() {
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  return ::sigaction(SIGBUS, &action, &earlier_action) == 0;
}

}  // namespace

bool guarded_copy(void* mapped, std::span<const uint8_t> bytes) {
  [[maybe_unused]] static const bool installed = install_handler();
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &here;
  // The fences also keep one copy from overtaking another, as a kill would show.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  std::memcpy(mapped, bytes.data(), bytes.size());
  std::atomic_signal_fence(std::memory_order_seq_cst);
  way_out = nullptr;
  return true;
}

}  // namespace madmux
