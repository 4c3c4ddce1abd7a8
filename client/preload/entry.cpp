#include "client/preload/entry.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <new>

#include "client/preload/device.hpp"

namespace madmux::preload {
namespace {

// Never freed: the program's threads may use it while the process exits.
std::atomic<Device*> the_device;

// The child of a fork() or vfork() inherits a Device without its thread, and must leave it alone.
Device* own_device() {
  Device* device = the_device;
  return device && device->process() == getpid() ? device : nullptr;
}

Device& own_or_new_device() {
  for (Device* seen = the_device;;) {
    if (seen && seen->process() == getpid()) return *seen;
    auto fresh = std::make_unique<Device>();
    if (the_device.compare_exchange_strong(seen, fresh.get())) return *fresh.release();
  }
}

// The kernel's commands cannot be cancelled halfway, and ours must not be.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

// Runs an action that gives a negative errno on failure.
template <typename Action>
int guarded(Action action) {
  const NoCancellation whole;
  const int errno_before = errno;
  int result = -ENOMEM;
  try {
    result = action();
  } catch (const std::bad_alloc&) {
  }
  errno = result < 0 ? -result : errno_before;
  return result < 0 ? -1 : result;
}

}  // namespace

int open_device(int flags) {
  return guarded([&] { return own_or_new_device().open_channel(flags); });
}

ssize_t write_device(int fd, const void* data, size_t size) {
  Device* device = own_device();
  for (;;) {
    pthread_testcancel();
    std::shared_ptr<EventChannel> empty;
    // Linux, too, refuses commands on a descriptor that came through fork().
    if (guarded([&] { return device ? -device->execute(fd, data, size, empty) : -EACCES; }) == 0) {
      return static_cast<ssize_t>(size);
    }
    if (!empty || !empty->wait()) return -1;
  }
}

void close_device(int fd) {
  Device* device = own_device();
  if (!device) return;
  guarded([&] {
    device->close_channel(fd);
    return 0;
  });
}

}  // namespace madmux::preload
