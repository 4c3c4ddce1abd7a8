#include "client/preload/device.hpp"

#include <poll.h>

#include <utility>

#include "client/open.hpp"
#include "client/preload/guarded.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::preload {
namespace {

constexpr size_t kOldestEventSize = offsetof(rdma_ucm_event_resp, reserved);

}  // namespace

// As an open file does in Linux, a channel lasts while a call uses it.
class ServedDevice::Call {
 public:
  Call(ServedDevice& device, ServedChannel& channel) : device_(device), channel_(channel) { ++channel.calls; }
  Call(const Call&) = delete;
  ~Call() {
    if (--channel_.calls > 0 || !channel_.may_be_closed) return;
    guarded([this] {
      device_.review(channel_);
      return 0;
    });
  }

 private:
  ServedDevice& device_;
  ServedChannel& channel_;
};

// One command at a time changes a channel's IDs. Another finds it under way only while the daemon is slow.
class ServedDevice::CommandLock {
 public:
  CommandLock(DeviceLock& lock, ServedChannel& one, ServedChannel* other = nullptr)
      : channels_{&one, other ? other : &one} {
    const auto is_mine = [](ServedChannel* channel) { return channel->commander == pthread_self(); };
    while (channels_[0]->commander || channels_[1]->commander) {
      if (std::ranges::any_of(channels_, is_mine)) return;  // a signal handler, which cannot wait for it
      lock.without([] { poll(nullptr, 0, 1); });
    }
    for (ServedChannel* channel : channels_) channel->commander = pthread_self();
    is_held_ = true;
  }
  CommandLock(const CommandLock&) = delete;
  ~CommandLock() {
    if (is_held_) channels_[0]->commander = channels_[1]->commander = std::nullopt;
  }
  explicit operator bool() const { return is_held_; }

 private:
  std::array<ServedChannel*, 2> channels_;
  bool is_held_ = false;
};

struct ServedDevice::Reading {
  Events::Buffer buffer;
  ssize_t size = -1;  // 0 after a hang-up
  int error = EAGAIN;

  void receive(int fd, int flags) {
    size = recv(fd, buffer.data(), buffer.size(), flags);
    error = errno;
    if (size < 0 && error == ECONNRESET) receive(fd, flags);  // events may still be there
  }
};

ServedChannel* ServedDevice::find(uint32_t serial) {
  const auto found = channels_.find(serial);
  return found == channels_.end() ? nullptr : &found->second;
}

// A worker may be unable to reach the daemon, by its rights or during a restart, and still import an ID. Any
// other use fails when an ID first needs the daemon.
int ServedDevice::open_channel(int flags) {
  client::PrivateFd::keep_out_of_the_way();
  UniqueFd fd;  // closing it takes the lock
  const std::lock_guard held(lock_);
  for (size_t count = std::min<size_t>(lingering_.size(), 2); count > 0 && !lingering_.empty(); --count) {
    ServedChannel* lingering = find(lingering_.front());
    lingering_.pop_front();
    if (!lingering) continue;
    lingering->is_lingering = false;
    review(*lingering);
  }
  const int result = daemon_.link();
  if (result != 0 && result != MADMUX_E_DENIED &&
      (result != MADMUX_E_NO_DAEMON || !client::daemon_has_left_socket()))
    return -to_errno(result);
  std::map<uint32_t, ServedChannel> fresh;
  ServedChannel& channel = fresh[0];
  fd.reset(channel.open(flags, [this](uint32_t serial) { return channels_.contains(serial); }));
  if (!fd) return -errno;
  if (const int error = result == 0 ? channel.attach(daemon_) : 0) return -to_errno(error);
  auto node = fresh.extract(0);
  node.key() = channel.serial();
  channels_.insert(std::move(node));
  return fd.release();
}

void ServedDevice::review(ServedChannel& channel) {
  channel.may_be_closed = true;
  if (channel.calls > 0) return;
  bool has_ended = false;
  for (++channel.calls; !has_ended && std::exchange(channel.may_be_closed, false);)
    has_ended = channel.has_ended(daemon_);
  if (--channel.calls == 0 && has_ended) {
    while (!channel.ids.empty()) ids_.forget(*channel.ids.begin());
    channels_.erase(channel.serial());
  } else if (!std::exchange(channel.is_lingering, true)) {
    lingering_.push_back(channel.serial());
  }
}

void ServedDevice::closed(uint32_t serial) {
  const std::lock_guard held(lock_);
  std::vector<uint32_t> closed{serial};
  for (auto next = channels_.begin(); serial == 0 && next != channels_.end(); ++next) {
    if (!next->second.is_at(next->second.last_fd)) closed.push_back(next->first);
  }
  for (const uint32_t one : closed) {
    if (ServedChannel* channel = find(one)) review(*channel);
  }
}

int ServedDevice::write(int fd, uint32_t serial, const void* data, size_t size) {
  const std::lock_guard held(lock_);
  ServedChannel* channel = find(serial);
  // Linux, too, refuses commands on a descriptor that another process has opened.
  if (!channel || channel->is_inherited) return ServedChannel::serial_at(fd) == serial ? -EACCES : -EBADF;
  rdma_ucm_cmd_hdr header{};
  if (size < sizeof header) return -EINVAL;
  if (!data) return -EFAULT;
  memcpy(&header, data, sizeof header);
  if (sizeof header + header.in > size) return -EINVAL;
  const Command command{
      fd, header.cmd, {static_cast<const uint8_t*>(data) + sizeof header, header.in}, header.out};
  const Call call(*this, *channel);
  channel->last_fd = fd;
  if (command.code == RDMA_USER_CM_CMD_GET_EVENT) return -get_event(*channel, command);
  return guarded([&] { return -execute(*channel, command); }) == 0 ? 0 : -errno;
}

int ServedDevice::execute(ServedChannel& channel, const Command& command) {
  const uint64_t before = daemon_.last_call();
  int error = EDEADLK;
  if (command.code ==
      RDMA_USER_CM_CMD_DISCONNECT) {  // which changes nothing here, and so needs no command_lock
    error = commands_.dispatch(channel, command);
  } else if (command.code == RDMA_USER_CM_CMD_MIGRATE_ID) {
    ServedChannel* old =
        find(ServedChannel::serial_at(static_cast<int>(command.as<rdma_ucm_migrate_id>().fd)));
    const Call call(*this, old ? *old : channel);
    if (const CommandLock command_lock(lock_, channel, old); command_lock)
      error = commands_.migrate_id(channel, command, old);
  } else {
    if (const CommandLock command_lock(lock_, channel); command_lock)
      error = commands_.dispatch(channel, command);
  }
  if (daemon_.last_call() != before) daemon_.hurry();
  const bool has_left = daemon_.flush() == 0 || daemon_.last_call() == before;
  const bool is_local =
      command.code == RDMA_USER_CM_CMD_DESTROY_ID || command.code == RDMA_USER_CM_CMD_LEAVE_MCAST;
  return error != 0 || has_left || is_local ? error : ENODEV;
}

// The command's result, or nothing if there is no event yet.
std::optional<int> ServedDevice::deliver(ServedChannel& channel, const Command& command, Reading& reading) {
  if (channel.commander && reading.size < 0) return std::nullopt;
  const CommandLock command_lock(lock_, channel);
  if (!command_lock) return EDEADLK;
  std::optional<rdma_ucm_event_resp> event;
  if (reading.size < 0) reading.receive(command.fd, MSG_DONTWAIT);
  while (reading.size > 0 && !(event = events_.take(channel, ByteView(reading.buffer).first(reading.size)))) {
    reading.size = -1;
    if (channel.is_at(command.fd)) reading.receive(command.fd, MSG_DONTWAIT);
  }
  channel.has_hung_up = channel.has_hung_up || reading.size == 0;
  if (reading.size == 0) event = events_.next_removal(channel);
  event&& channel.is_at(command.fd) ? events_.drop_stale(channel, command.fd) : daemon_.hurry();
  daemon_.flush();
  if (event) return command.respond(command.as<rdma_ucm_get_event>().response, *event, kOldestEventSize);
  return reading.size == 0 ? std::optional(ENODEV) : std::nullopt;
}

// The wait is a recv() on the program's own descriptor. So O_NONBLOCK, signals and cancellation act as they
// do on Linux's, and the channel lasts until it ends.
int ServedDevice::get_event(ServedChannel& channel, const Command& command) {
  if (const int error = command.check_room(command.as<rdma_ucm_get_event>().response, kOldestEventSize))
    return error;
  for (Reading reading;;) {
    std::optional<int> result;
    if (guarded([&] { return (result = deliver(channel, command, reading), 0); }) != 0) return errno;
    if (result) return *result;
    const bool is_open = channel.is_at(command.fd);
    const auto leave = [](unsigned* readers) { --*readers; };
    const std::unique_ptr<unsigned, decltype(leave)> reader(&++channel.readers, leave);
    lock_.without([&] {
      // rping closes its channel under its event thread, and fails if that wakes.
      is_open ? reading.receive(command.fd, 0) : void(reading.error = (pause(), EINTR));
    });
    if (reading.size < 0) return reading.error;
  }
}

int ServedDevice::vacate(int fd) {
  const std::lock_guard held(lock_);
  return client::PrivateFd::vacate(fd) ? 0 : errno;
}

void ServedDevice::before_fork() {
  lock_.lock();
  guarded([&] {
    daemon_.before_fork();
    return 0;
  });
}

// The parent's other threads do not exist here, and will never end their calls.
void ServedDevice::after_fork_in_child() {
  process_ = getpid();
  daemon_.after_fork_in_child();
  for (auto& [serial, channel] : channels_) {
    channel.is_inherited = true;
    channel.calls = channel.readers = 0;
    channel.commander.reset();
  }
  lock_.unlock();
}

}  // namespace madmux::preload
