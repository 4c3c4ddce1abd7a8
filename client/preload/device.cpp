#include "client/preload/device.hpp"

#include <utility>

#include "client/open.hpp"
#include "client/preload/guarded.hpp"

namespace madmux::preload {

// A worker may be unable to reach the daemon, by its rights or during a restart, and still import an ID. Any
// other use fails when an ID first needs the daemon.
int Device::open_channel(int flags) {
  client::PrivateFd::keep_out_of_the_way();
  {
    const std::lock_guard held(lock_);
    const int result = daemon_.link();
    if (result != 0 && result != MADMUX_E_DENIED &&
        (result != MADMUX_E_NO_DAEMON || !client::daemon_has_left_socket()))
      return -to_errno(result);
    if (const int error = thread_.start()) return -error;
  }
  const int fd = channels_.add(flags);
  return fd < 0 ? -errno : fd;
}

void Device::release(EventChannel* channel) {
  guarded([&] {
    const std::lock_guard held(lock_);
    ids_.destroy_all(*channel);
    delete channel;
    daemon_.end_command();
    return 0;
  });
}

int Device::execute(EventChannel& channel, int fd, const void* data, size_t size, bool& is_empty) {
  rdma_ucm_cmd_hdr header{};
  if (size < sizeof header) return EINVAL;
  if (!data) return EFAULT;
  memcpy(&header, data, sizeof header);
  if (sizeof header + header.in > size) return EINVAL;
  const Command command{
      header.cmd, {static_cast<const uint8_t*>(data) + sizeof header, header.in}, header.out};
  const bool migrates = command.code == RDMA_USER_CM_CMD_MIGRATE_ID;
  const EventChannels::Held old =
      migrates
          ? channels_.find(EventChannel::serial_at(static_cast<int>(command.as<rdma_ucm_migrate_id>().fd)))
          : nullptr;

  const std::lock_guard held(lock_);
  if (channel.last_fd != fd && channel.is_at(fd)) channel.last_fd = fd;
  const int error =
      migrates ? commands_.migrate_id(channel, command, old.get()) : commands_.dispatch(channel, command);
  is_empty = error == EAGAIN && command.code == RDMA_USER_CM_CMD_GET_EVENT;
  channel.take_back_notifications(fd);
  daemon_.end_command();
  return error;
}

int Device::vacate(int fd) {
  const std::lock_guard held(lock_);
  thread_.leave_poll();
  channels_.freeze();
  int error = 0;
  daemon_.renumber([&] { error = client::PrivateFd::vacate(fd) ? 0 : errno; });
  channels_.thaw();
  return error;
}

void Device::wake() {
  const std::lock_guard held(lock_);
  daemon_.wake();
}

void Device::before_fork() {
  lock_.lock();
  channels_.freeze();
  guarded([&] {
    for_child_ = std::make_shared<ParentContext>();
    for_child_->key = daemon_.bequeath(for_child_->keep_alive);
    return 0;
  });
}

void Device::after_fork() {
  for_child_.reset();
  channels_.thaw();
  lock_.unlock();
}

// What the parent's threads were using is abandoned as it is. Its descriptors are closed already.
void Device::after_fork_in_child() {
  process_ = getpid();
  daemon_.leave_to_parent();
  ids_.forget_parents_work();
  std::construct_at(&thread_, lock_, daemon_, ids_, channels_);
  channels_.thaw_in_child(std::exchange(for_child_, nullptr));
  lock_.unlock();
}

}  // namespace madmux::preload
