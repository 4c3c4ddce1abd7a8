#include "client/preload/entry.hpp"

#include <unistd.h>

#include <atomic>

#include "client/preload/descriptors.hpp"
#include "client/preload/device.hpp"
#include "client/preload/guarded.hpp"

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

[[gnu::destructor]] void send_last_calls() {
  if (const Device* device = own_device()) device->settle();
}

}  // namespace

int open_device(int flags) {
  return guarded([&] { return own_or_new_device().open_channel(flags); });
}

ssize_t write_device(int fd, const void* data, size_t size) {
  pthread_testcancel();
  Device* device = own_device();
  const std::shared_ptr<EventChannel> channel = device ? device->channel_of(fd) : nullptr;
  // Linux, too, refuses commands on a descriptor that came through fork().
  if (!channel) return guarded([&] { return descriptors::is_marked(fd) ? -EACCES : -EBADF; });
  for (;;) {
    bool must_wait = false;
    if (guarded([&] { return -device->execute(*channel, data, size, must_wait); }) == 0) {
      return static_cast<ssize_t>(size);
    }
    if (!must_wait || !channel->wait()) return -1;
  }
}

void close_device(int fd) {
  Device* device = own_device();
  if (device) device->close_channel(fd);
}

}  // namespace madmux::preload
