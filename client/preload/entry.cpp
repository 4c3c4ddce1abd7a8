#include "client/preload/entry.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "client/preload/device.hpp"
#include "client/preload/guarded.hpp"

namespace madmux::preload {
namespace {

// Never freed: the program's threads may use it while the process exits.
std::atomic<ServedDevice*> the_device;
thread_local ServedDevice* forking = nullptr;

// The child of a vfork() or a bare clone() sees its parent's ServedDevice, and must leave it alone.
ServedDevice* own_device() {
  ServedDevice* device = the_device;
  return device && device->process() == getpid() ? device : nullptr;
}

ServedDevice& own_or_new_device() {
  for (ServedDevice* seen = the_device;;) {
    if (seen && seen->process() == getpid()) return *seen;
    auto fresh = std::make_unique<ServedDevice>();
    if (the_device.compare_exchange_strong(seen, fresh.get())) return *fresh.release();
  }
}

[[gnu::constructor]] void follow_forks() {
  pthread_atfork(
      [] {
        forking = own_device();
        if (forking) forking->before_fork();
      },
      [] {
        if (forking) forking->after_fork();
      },
      [] {
        if (forking) forking->after_fork_in_child();
      });
}

}  // namespace

uint32_t channel_at(int fd) { return ServedChannel::serial_at(fd); }

int open_device(int flags) {
  return guarded([&] { return own_or_new_device().open_channel(flags); });
}

ssize_t write_device(int fd, uint32_t serial, const void* data, size_t size) {
  pthread_testcancel();
  ServedDevice* device = own_device();
  const int cause = errno;
  const int result = device ? device->write(fd, serial, data, size) : -EACCES;
  errno = result < 0 ? -result : cause;
  return result < 0 ? -1 : static_cast<ssize_t>(size);
}

uint32_t before_closing(int fd) { return the_device ? channel_at(fd) : 0; }

void after_closing(uint32_t channel) {
  if (ServedDevice* device = channel != 0 ? own_device() : nullptr) {
    guarded([&] {
      device->closed(channel);
      return 0;
    });
  }
}

bool is_hidden(int fd) { return client::PrivateFd::is_private(fd) && own_device(); }

bool vacate(int fd) {
  return !is_hidden(fd) || guarded([&] { return -own_device()->vacate(fd); }) == 0;
}

int close_around_hidden(unsigned first, unsigned last, int flags,
                        int (*close_range)(unsigned, unsigned, int)) {
  ServedDevice* device = own_device();
  if (!device || first > last) return close_range(first, last, flags);
  return guarded([&] {
    {
      const std::lock_guard no_handler_runs(device->lock());
      const std::lock_guard none_is_opened(client::process_lock());
      for (int ours = 0; (ours = client::PrivateFd::first_in(first, last)) >= 0; first = ours + 1) {
        if (static_cast<unsigned>(ours) > first && close_range(first, ours - 1, flags) != 0) return -errno;
      }
      if (first <= last && close_range(first, last, flags) != 0) return -errno;
    }
    device->closed(0);
    return 0;
  });
}

}  // namespace madmux::preload
