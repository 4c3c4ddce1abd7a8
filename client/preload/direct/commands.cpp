#include "client/preload/direct/commands.hpp"

#include <sys/stat.h>

#include <new>

#include "client/no_cancellation.hpp"
#include "client/preload/direct/bells.hpp"
#include "client/preload/direct/command.hpp"
#include "client/preload/direct/listeners.hpp"
#include "client/preload/direct/stand_ins.hpp"
#include "client/preload/direct/transfer.hpp"

namespace madmux::preload::direct {
namespace {

constexpr int kWriteAgain = -1;

bool is_confirmed(int fd) {
  if (fd >= 0 && fd == confirmed_fd.load(std::memory_order_relaxed)) return true;
  if (!is_channel(fd)) return false;
  confirmed_fd = fd;
  return true;
}

bool is_multicast(const Event& event) {
  const CmEventType type{event.event};
  return type == CmEventType::MulticastJoin || type == CmEventType::MulticastError;
}

void note_created(const Command& command) {
  const auto create = command.body<rdma_ucm_create_id>();
  if (const IdRecord* record =
          start_record(command.response<Number>(create.response), Role::Created, create.uid))
    command.respond(create.response, record->handle);
}

// 0, or kWriteAgain if the event is not for the program.
int note_event(int channel, const Command& command) {
  const uint64_t address = command.body<rdma_ucm_get_event>().response;
  auto event = command.response<Event>(address);
  if (!has_transferred && !is_request(event)) return 0;
  if (is_from_bell(event)) {
    if (!answer_bell(channel, event)) return kWriteAgain;
  } else if (has_transferred && !is_multicast(event)) {  // whose `id` is the group's
    translate_listener_event(channel, event);
    const IdRecord* record = is_request(event) ? nullptr : find_record(event.id);
    if (record && record->handle != 0) event.id = record->handle;
  }
  if (const IdRecord* record = is_request(event) ? start_record(event.id, Role::Request) : nullptr) {
    saved_event(event.id) = event;
    event.id = record->handle;
  }
  command.respond(address, event);
  return 0;
}

// The kernel has read the command and its value, and has found the ID in this channel.
int transfer(int channel, const rdma_ucm_set_option& option) {
  if (option.optname != MADMUX_RDMA_EXPORT && option.optname != MADMUX_RDMA_IMPORT) return ENOSYS;
  if (option.optlen != sizeof(madmux_rdma_transfer)) return EINVAL;
  auto& value = *reinterpret_cast<madmux_rdma_transfer*>(option.optval);
  const client::NoCancellation whole;
  try {
    return (option.optname == MADMUX_RDMA_EXPORT ? export_id : import_id)(channel, option.id, value);
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  }
}

// Takes the kernel's answer to the command, and gives the program's.
int follow_up(int fd, const Command& command, int error) {
  if (error == ENOSYS && command.code() == RDMA_USER_CM_CMD_SET_OPTION) {
    const auto option = command.body<rdma_ucm_set_option>();
    return option.level == MADMUX_RDMA_OPTION_LEVEL && is_confirmed(fd) ? transfer(fd, option) : error;
  }
  if (error) return error;
  const Number id = number_of(command.handle().value_or(kNoNumber));
  switch (command.code()) {
    case RDMA_USER_CM_CMD_CREATE_ID:
      if (is_confirmed(fd)) note_created(command);
      break;
    case RDMA_USER_CM_CMD_GET_EVENT: return is_confirmed(fd) ? note_event(fd, command) : 0;
    case RDMA_USER_CM_CMD_LISTEN:
      if (has_role(id, Role::Created) && is_confirmed(fd)) add_listener(id, find_record(id)->uid);
      break;
    case RDMA_USER_CM_CMD_ACCEPT:
    case RDMA_USER_CM_CMD_REJECT:
      if (has_role(id, Role::Request) && is_confirmed(fd)) find_record(id)->role = Role::Other;
      break;
    default: break;
  }
  return 0;
}

bool needs_translation(Handle handle) {
  return handle != number_of(handle) || events_of_retired(handle) || has_role(handle, Role::StandIn);
}

// DESTROY_ID or MIGRATE_ID, of a retired handle or a stand-in. Both answer with a count of events.
int destroy_or_migrate(int channel, const Command& command, Handle handle) {
  static_assert(offsetof(rdma_ucm_migrate_id, response) == offsetof(rdma_ucm_destroy_id, response));
  const bool destroys = command.code() == RDMA_USER_CM_CMD_DESTROY_ID;
  const auto body = command.body<rdma_ucm_migrate_id>();
  const std::optional<uint32_t> of_retired = events_of_retired(handle);
  uint32_t events_read = of_retired.value_or(0);
  int error = command.check_room(body.response, sizeof events_read);
  if (error) return error;
  if (of_retired) {
    error = check_access(channel);
    if (!error && destroys) free_retired(handle);
  } else {
    const client::NoCancellation whole;
    error = destroys ? destroy_stand_in(channel, number_of(handle), events_read)
                     : migrate_stand_in(static_cast<int>(body.fd), channel, number_of(handle), events_read);
  }
  if (!error) command.respond(body.response, events_read);
  return error;
}

int translate(int channel, const Command& command, Handle handle) {
  Number id = number_of(handle);
  const bool is_retired = events_of_retired(handle).has_value();
  if (is_retired || has_role(id, Role::StandIn)) {
    if (command.code() == RDMA_USER_CM_CMD_DESTROY_ID || command.code() == RDMA_USER_CM_CMD_MIGRATE_ID)
      return destroy_or_migrate(channel, command, handle);
    if (is_retired) return EINVAL;
    if (const Number listener = find_record(id)->listener; listener != kNoNumber) id = listener;
  }
  return follow_up(channel, command, command.send_for(channel, id));
}

// 0, an errno or kWriteAgain. `result` is what a write that is no command gives.
int write_once(WriteFunction* libc_write, int fd, const void* data, size_t size, ssize_t& result) {
  result = static_cast<ssize_t>(size);
  if (const auto command = has_transferred ? Command::parse(data, size) : std::nullopt) {
    const auto handle = command->handle();
    if (handle && needs_translation(*handle) && is_confirmed(fd)) return translate(fd, *command, *handle);
  }
  result = libc_write(fd, data, size);
  const int error = result < 0 ? errno : 0;
  // After any other error, the bytes may not be readable.
  const auto command = error == 0 || error == ENOSYS ? Command::parse(data, size) : std::nullopt;
  if (!command) return error;
  if (error) result = static_cast<ssize_t>(size);
  return follow_up(fd, *command, error);
}

}  // namespace

int note_opened(int fd) {
  if (struct stat status{}; fd >= 0 && ::fstat(fd, &status) == 0) device_number = status.st_rdev;
  return fd;
}

bool is_channel(int fd) {
  struct stat status {};
  return ::fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == device_number;
}

ssize_t write_command(WriteFunction* libc_write, int fd, const void* data, size_t size) {
  const int errno_before = errno;
  ssize_t result = 0;
  int error = kWriteAgain;
  while (error == kWriteAgain) error = write_once(libc_write, fd, data, size, result);
  errno = error ? error : errno_before;
  return error ? -1 : result;
}

}  // namespace madmux::preload::direct
