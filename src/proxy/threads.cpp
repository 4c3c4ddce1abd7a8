#include "src/proxy/threads.hpp"

#include <atomic>

namespace madmux::proxy {
namespace {

std::atomic<int> running_threads = 0;

}  // namespace

std::shared_ptr<void> keep_running() {
  ++running_threads;
  return {nullptr, [](void*) {
            if (--running_threads == 0) running_threads.notify_all();
          }};
}

void wait_until_idle() {
  while (const int count = running_threads) running_threads.wait(count);
}

}  // namespace madmux::proxy
