#include "client/preload/device.hpp"

#include <poll.h>
#include <pthread.h>
#include <sched.h>

#include <csignal>

#include "client/preload/descriptors.hpp"
#include "client/preload/guarded.hpp"

namespace madmux::preload {
namespace {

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

// The thread should not take the processor from a program that is about to give it more to do.
void stop_preempting() {
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

}  // namespace

int Device::link() {
  if (!daemon_.open_wakeup()) return errno;
  if (!has_thread_) {
    if (const int error = start_thread([](void* self) -> void* { static_cast<Device*>(self)->pump(); }, this))
      return error;
    has_thread_ = true;
  }
  return to_errno(daemon_.link());
}

// To the program, a daemon that has forgotten it is a device that was removed. New IDs get a new link.
void Device::unlink() {
  daemon_.unlink();
  resolving_.clear();
  for (auto& [handle, entry] : entries_) {
    const bool knew = entry.id->is_removed();
    entry.id->orphan();
    if (!knew) post(handle, event_of(EventType::kDeviceRemoval));
  }
}

void Device::pump() {
  pthread_setname_np(pthread_self(), "madmux-events");
  stop_preempting();
  std::unique_lock held(lock_);
  for (bool failed = false;;) {
    pollfd watched[] = {{daemon_.wakeup_fd(), POLLIN, 0}, {failed ? -1 : daemon_.fd(), POLLIN, 0}};
    const int timeout_ms = !resolving_.empty() ? kNeighbourPollMs : failed ? kRetryMs : -1;
    held.unlock();
    poll(watched, std::size(watched), timeout_ms);
    held.lock();
    daemon_.clear_wakeup();
    try {
      failed = false;
      if (watched[1].revents) read_events();
      std::erase_if(resolving_, [this](Handle handle) { return go_on_resolving(handle); });
      daemon_.flush();
    } catch (const std::bad_alloc&) {
      failed = true;
    }
  }
}

void Device::read_events() {
  std::vector<client::WaitingEvent> events;
  const int outlook = daemon_.take_events(events);
  if (outlook == MADMUX_E_LOST || outlook == MADMUX_E_VERSION || outlook == MADMUX_E_PROTOCOL)
    return unlink();
  for (const client::WaitingEvent& taken : events)
    taken.event.type == MADMUX_EVENT_REQUEST ? deliver_request(taken) : deliver(taken);
  if (outlook == MADMUX_E_AGAIN) return;
  for (auto& [handle, entry] : entries_) {  // the daemon has stayed away for too long
    if (const auto event = entry.id->give_up_resolving()) post(handle, *event);
  }
}

void Device::deliver(const client::WaitingEvent& taken) {
  const auto found = daemon_.handles.find(taken.event.id);
  if (found == daemon_.handles.end()) return;
  const Handle handle = found->second;
  Id& id = *entries_.at(handle).id;
  const auto told =
      taken.is_result() ? id.translate_result(taken.call.op, taken.answer) : id.translate(taken.event);
  if (told) post(handle, *told);
}

void Device::deliver_request(const client::WaitingEvent& request) {
  const madmux_event& event = request.event;
  const auto* details = request.answer.attached<library2::Details>();
  const auto found = daemon_.handles.find(event.listener);
  if (!details || found == daemon_.handles.end() ||
      entries_.at(found->second).unread_requests >= entries_.at(found->second).id->backlog()) {
    daemon_.post(Daemon::Call::of(library2::Ignore{event.id}));
    return;
  }
  const Handle owner = found->second, handle = next_handle();
  Entry& listener = entries_.at(owner);
  auto id = std::make_shared<Id>(*listener.id, handle, event.id, details->info);
  rdma_ucm_event_resp told = id->translate(event).value();
  told.uid = listener.uid;
  told.id = handle;
  add(handle, std::move(id), *listener.channel, 0);
  listener.channel->push({owner, told});
  ++listener.unread_requests;
}

void Device::post(Handle handle, rdma_ucm_event_resp event) {
  const Entry& entry = entries_.at(handle);
  event.uid = entry.uid;
  event.id = handle;
  if (entry.uid) entry.channel->push({handle, event});
}

// True once it no longer waits for the next hop.
bool Device::go_on_resolving(Handle handle) {
  Id& id = *entries_.at(handle).id;
  if (const auto event = id.awaits_next_hop() ? id.go_on_resolving(neighbours_) : std::nullopt)
    post(handle, *event);
  return !id.awaits_next_hop();
}

Handle Device::next_handle() const {
  return static_cast<Handle>(free_handles_.empty() ? entries_.size() : *free_handles_.begin());
}

void Device::add(Handle handle, std::shared_ptr<Id> id, EventChannel& channel, uint64_t uid) {
  entries_.emplace(handle, Entry{std::move(id), &channel, uid});
  free_handles_.erase(handle);
  channel.ids.insert(handle);
}

// Another thread may have destroyed it while a command waited.
bool Device::is_current(Handle handle, const Id& id) const {
  const auto found = entries_.find(handle);
  return found != entries_.end() && found->second.id.get() == &id;
}

void Device::remove(Handle handle) {
  free_handles_.insert(handle);
  const Entry& entry = entries_.at(handle);
  entry.id->destroy();
  entry.channel->ids.erase(handle);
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
    daemon_.end_command();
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
  daemon_.end_command();
  return error;
}

}  // namespace madmux::preload
