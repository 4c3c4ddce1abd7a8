#include "client/preload/channels.hpp"

#include <sys/epoll.h>
#include <unistd.h>

#include "src/base/unique_fd.hpp"

namespace madmux::preload {

bool EventChannels::open_watch() {
  if (watch_) return true;
  last_serial_ = getpid() * 4099U;  // so that another process's channel is hardly ever taken for one of ours
  return watch_.open([] { return epoll_create1(EPOLL_CLOEXEC); });
}

int EventChannels::add(int flags) {
  Held channel;  // Both are let go of outside the lock.
  UniqueFd fd;
  const std::lock_guard held(lock_);
  do {
    last_serial_ = (last_serial_ + 1) % EventChannel::kSerials;
  } while (last_serial_ == 0 || channels_.contains(last_serial_));
  channel = Held(new EventChannel(last_serial_), release_);
  fd.reset(channel->open(flags));
  // Once only, since a child's copy of the notifier keeps it in the watch.
  epoll_event hang_up{.events = EPOLLONESHOT, .data = {.u32 = last_serial_}};
  if (!fd || epoll_ctl(watch_.get(), EPOLL_CTL_ADD, channel->notifier(), &hang_up) != 0) return -1;
  channels_[last_serial_] = channel;
  return fd.release();
}

EventChannels::Held EventChannels::find(uint32_t serial) {
  const std::lock_guard held(lock_);
  const auto found = channels_.find(serial);
  return found == channels_.end() ? nullptr : found->second;
}

EventChannels::Held EventChannels::extract(uint32_t serial) {
  const std::lock_guard held(lock_);
  auto entry = channels_.extract(serial);
  return entry ? std::move(entry.mapped()) : nullptr;
}

// Of an inherited channel the kernel cannot tell us, since the parent may have it open.
void EventChannels::closed(uint32_t serial) {
  if (const Held channel = find(serial); channel && channel->parent && !channel->is_open_here())
    extract(serial);
  sweep();
}

void EventChannels::sweep(bool also_inherited) {
  const std::lock_guard one_at_a_time(sweeping_);
  std::vector<uint32_t> ended;
  {
    const std::lock_guard held(lock_);
    for (epoll_event hang_up{}; epoll_wait(watch_.get(), &hang_up, 1, 0) == 1;)
      ended.push_back(uint32_t{hang_up.data.u32});
    for (auto next = channels_.begin(); also_inherited && next != channels_.end(); ++next) {
      if (next->second->parent && !next->second->is_open_here()) ended.push_back(next->first);
    }
  }
  for (const uint32_t serial : ended) extract(serial);
}

// The parent's other threads do not exist here, and will never let go of what they held.
void EventChannels::thaw_in_child(const std::shared_ptr<ParentContext>& parent) {
  std::construct_at(&sweeping_);
  for (auto& [serial, channel] : channels_) {
    if (!channel->parent) channel->parent = parent;
    std::construct_at(&channel, channel.get(), release_);
  }
  thaw();
}

}  // namespace madmux::preload
