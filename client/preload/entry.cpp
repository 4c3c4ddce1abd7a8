#include "client/preload/entry.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>

#include "client/preload/device.hpp"
#include "client/preload/guarded.hpp"

namespace madmux::preload {
namespace {

// Never freed: the program's threads may use it while the process exits.
std::atomic<Device*> the_device;
thread_local Device* forking = nullptr;
pthread_key_t main_thread;

// The child of a vfork() or a bare clone() sees its parent's Device, and must leave it alone.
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

void become_main_thread() {
  EventThread::main_thread_has_ended = false;
  pthread_setspecific(main_thread, &main_thread);
}

[[gnu::constructor]] void follow_threads_and_forks() {
  pthread_key_create(&main_thread, [](void*) {
    EventThread::main_thread_has_ended = true;
    if (Device* device = own_device()) device->wake();
  });
  become_main_thread();
  pthread_atfork(
      [] {
        forking = own_device();
        if (forking) forking->before_fork();
      },
      [] {
        if (forking) forking->after_fork();
      },
      [] {
        become_main_thread();
        if (forking) forking->after_fork_in_child();
      });
}

[[gnu::destructor]] void send_last_calls() {
  if (const Device* device = own_device()) device->settle();
}

// As in Linux, a call goes on waiting when its descriptor is closed.
bool should_wait(const EventChannel& channel, int fd, bool has_waited) {
  const int flags = fcntl(fd, F_GETFL);
  return flags < 0 || !(flags & O_NONBLOCK) || (has_waited && !channel.is_at(fd));
}

}  // namespace

uint32_t channel_at(int fd) { return EventChannel::serial_at(fd); }

int open_device(int flags) {
  return guarded([&] { return own_or_new_device().open_channel(flags); });
}

ssize_t write_device(int fd, uint32_t serial, const void* data, size_t size) {
  pthread_testcancel();
  Device* device = own_device();
  const EventChannels::Held channel = device ? device->channels().find(serial) : nullptr;
  // Linux, too, refuses commands on a descriptor that another process has opened.
  if (!channel || channel->parent)
    return guarded([&] { return channel_at(fd) == serial ? -EACCES : -EBADF; });
  for (bool has_waited = false;; has_waited = true) {
    bool is_empty = false;
    if (guarded([&] { return -device->execute(*channel, fd, data, size, is_empty); }) == 0)
      return static_cast<ssize_t>(size);
    if (!is_empty) return -1;
    if (!should_wait(*channel, fd, has_waited)) return guarded([] { return -EAGAIN; });
    if (!channel->wait()) return -1;
  }
}

uint32_t before_closing(int fd) { return the_device ? channel_at(fd) : 0; }

void after_closing(uint32_t channel) {
  if (Device* device = channel != 0 ? own_device() : nullptr) {
    guarded([&] {
      device->channels().closed(channel);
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
  Device* device = own_device();
  if (!device || first > last) return close_range(first, last, flags);
  return guarded([&] {
    {
      const std::lock_guard none_is_opened(client::process_lock());
      for (int ours = 0; (ours = client::PrivateFd::first_in(first, last)) >= 0; first = ours + 1) {
        if (static_cast<unsigned>(ours) > first && close_range(first, ours - 1, flags) != 0) return -errno;
      }
      if (first <= last && close_range(first, last, flags) != 0) return -errno;
    }
    device->channels().sweep(true);
    return 0;
  });
}

}  // namespace madmux::preload
