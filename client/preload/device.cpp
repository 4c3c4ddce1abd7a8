#include "client/preload/device.hpp"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <csignal>

#include "client/preload/descriptors.hpp"
#include "client/preload/guarded.hpp"

namespace madmux::preload {
namespace {

constexpr int kEventsPerTurn = 64;
constexpr int kNeighbourPollMs = 2;
constexpr int kRetryMs = 100;

// The thread starts with every signal blocked, so that the program's own threads get them all.
int start_thread(void* (*run)(void*), void* argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) pthread_detach(thread);
  return error;
}

}  // namespace

int Device::link() {
  if (!wakeup_) {
    wakeup_.reset(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!wakeup_) return errno;
    if (const int error =
            start_thread([](void* self) -> void* { static_cast<Device*>(self)->pump(); }, this)) {
      wakeup_.reset();
      return error;
    }
  }
  if (context_) return 0;
  if (const int result = madmux_open(nullptr, &context_)) return to_errno(result);
  wake();
  return 0;
}

// To the program, a daemon that has forgotten it is a device that was removed. New IDs get a new link.
void Device::unlink() {
  madmux_close(std::exchange(context_, nullptr));
  by_daemon_id_.clear();
  resolving_.clear();
  for (auto& [handle, entry] : entries_) {
    const bool knew = entry.id->is_removed();
    entry.id->orphan();
    if (!knew) post(handle, event_of(EventType::kDeviceRemoval));
  }
}

void Device::wake() { eventfd_write(wakeup_.get(), 1); }

void Device::pump() {
  pthread_setname_np(pthread_self(), "madmux-events");
  std::unique_lock held(lock_);
  for (bool failed = false;;) {
    pollfd watched[] = {{wakeup_.get(), POLLIN, 0},
                        {context_ && !failed ? madmux_fd(context_) : -1, POLLIN, 0}};
    const int timeout_ms = !resolving_.empty() ? kNeighbourPollMs : failed ? kRetryMs : -1;
    held.unlock();
    poll(watched, std::size(watched), timeout_ms);
    held.lock();
    eventfd_t count = 0;
    if (watched[0].revents) eventfd_read(wakeup_.get(), &count);
    try {
      failed = watched[1].revents && read_events() != 0;
      std::erase_if(resolving_, [this](Handle handle) { return finish_resolving(handle); });
    } catch (const std::bad_alloc&) {
      failed = true;
    }
  }
}

int Device::read_events() {
  for (int turn = 0; turn < kEventsPerTurn; ++turn) {
    madmux_event event;
    const int result = madmux_get_event(context_, &event, 0);
    if (result == MADMUX_E_LOST) unlink();
    if (result != 0) return result == MADMUX_E_AGAIN ? 0 : result;
    if (event.type == MADMUX_EVENT_REQUEST) {
      deliver_request(event);
    } else {
      deliver(event);
    }
  }
  return 0;
}

void Device::deliver(const madmux_event& event) {
  const auto found = by_daemon_id_.find(event.id);
  if (found == by_daemon_id_.end()) return;
  if (const auto told = entries_.at(found->second).id->translate(event)) post(found->second, *told);
}

void Device::deliver_request(const madmux_event& event) {
  const auto found = by_daemon_id_.find(event.listener);
  if (found == by_daemon_id_.end() ||
      entries_.at(found->second).unread_requests >= entries_.at(found->second).id->backlog()) {
    if (client::ignore_request(context_, event.id) != 0) madmux_destroy(context_, event.id);
    return;
  }
  const Handle owner = found->second;
  Entry& listener = entries_.at(owner);
  auto id = std::make_unique<Id>(*listener.id, event);
  rdma_ucm_event_resp told = id->translate(event).value();
  told.uid = listener.uid;
  told.id = add(std::move(id), *listener.channel, 0);
  listener.channel->push({owner, told});
  ++listener.unread_requests;
}

void Device::post(Handle handle, rdma_ucm_event_resp event) {
  const Entry& entry = entries_.at(handle);
  event.uid = entry.uid;
  event.id = handle;
  if (entry.uid) entry.channel->push({handle, event});
}

bool Device::finish_resolving(Handle handle) {
  Id& id = *entries_.at(handle).id;
  if (id.is_removed()) return true;
  const auto event = id.finish_resolving(neighbours_);
  index(handle);
  if (event) post(handle, *event);
  return event.has_value();
}

Device::Handle Device::add(std::unique_ptr<Id> id, EventChannel& channel, uint64_t uid) {
  const auto handle = static_cast<Handle>(free_handles_.empty() ? entries_.size() : *free_handles_.begin());
  entries_.emplace(handle, Entry{std::move(id), &channel, uid});
  free_handles_.erase(handle);
  channel.ids.insert(handle);
  index(handle);
  return handle;
}

void Device::index(Handle handle) {
  if (const madmux_id id = entries_.at(handle).id->daemon_id()) by_daemon_id_.try_emplace(id, handle);
}

void Device::remove(Handle handle) {
  free_handles_.insert(handle);
  const Entry& entry = entries_.at(handle);
  entry.channel->ids.erase(handle);
  by_daemon_id_.erase(entry.id->daemon_id());
  resolving_.erase(handle);
  entries_.erase(handle);
}

int Device::open_channel(int flags) {
  std::unique_ptr<EventChannel> opened = EventChannel::open(flags);
  if (!opened) return -errno;
  UniqueFd fd(opened->fd());
  close_channel(fd.get());  // The number's last holder may have gone by dup2() or close_range().
  const std::shared_ptr<EventChannel> channel(opened.release(), [this](auto* unused) { release(unused); });
  const std::lock_guard held(lock_);
  if (const int error = link()) return -error;
  const std::lock_guard changing(channels_lock_);
  channels_[fd.get()] = channel;
  return descriptors::mark(fd.get()) ? fd.release() : -errno;
}

void Device::close_channel(int fd) {
  decltype(channels_)::node_type closed;
  const std::lock_guard held(lock_), changing(channels_lock_);
  descriptors::unmark(fd);
  closed = channels_.extract(fd);
  if (closed) closed.mapped()->forget_fd();
}

std::shared_ptr<EventChannel> Device::channel_of(int fd) {
  const std::lock_guard held(channels_lock_);
  const auto found = channels_.find(fd);
  return found == channels_.end() ? nullptr : found->second;
}

void Device::release(EventChannel* channel) {
  guarded([&] {
    const std::lock_guard held(lock_);
    while (!channel->ids.empty()) remove(*channel->ids.begin());
    delete channel;
    return 0;
  });
}

int Device::execute(EventChannel& channel, const void* data, size_t size, bool& must_wait) {
  rdma_ucm_cmd_hdr header{};
  if (size < sizeof header) return EINVAL;
  if (!data) return EFAULT;
  memcpy(&header, data, sizeof header);
  if (sizeof header + header.in > size) return EINVAL;
  const Command command{
      header.cmd, {static_cast<const uint8_t*>(data) + sizeof header, header.in}, header.out};

  const std::lock_guard held(lock_);
  const int error = dispatch(channel, command);
  must_wait = error == EAGAIN && command.code == RDMA_USER_CM_CMD_GET_EVENT && channel.is_blocking();
  return error;
}

}  // namespace madmux::preload
