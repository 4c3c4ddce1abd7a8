#include "client/preload/service_lookup.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

namespace madmux::preload {

int ServiceLookup::pass_on(const Command& command, size_t id_offset) const {
  library::Bytes bytes;
  library::append_bytes(bytes, rdma_ucm_cmd_hdr{command.code, static_cast<uint16_t>(command.body.size()),
                                                static_cast<uint16_t>(command.room)});
  bytes.insert(bytes.end(), command.body.begin(), command.body.end());
  memcpy(&bytes.at(sizeof(rdma_ucm_cmd_hdr) + id_offset), &id_, sizeof id_);
  return direct::send_command(channel_.get(), bytes.data(), bytes.size());
}

// The kernel has made it the ID's destination.
sockaddr_ib ServiceLookup::first_record() const {
  rdma_ucm_query_addr_resp addresses{};
  const rdma_ucm_query asked{reinterpret_cast<uintptr_t>(&addresses), id_, RDMA_USER_CM_QUERY_ADDR};
  query({-1, RDMA_USER_CM_CMD_QUERY, bytes_of(asked), sizeof addresses});
  return value_of<sockaddr_ib>(bytes_of(addresses.dst_addr));
}

int ServiceLookup::resolve(DaemonLink& daemon, const sockaddr_ib& port, const Command& command,
                           rdma_ucm_event_resp& answer) {
  const auto open_device = [] {
    return static_cast<int>(::syscall(SYS_openat, AT_FDCWD, direct::kDevicePath, O_RDWR | O_CLOEXEC));
  };
  if (!channel_.open(open_device)) return errno == ENOENT ? ENODEV : errno;
  int error = direct::create_spare_id(channel_.get(), 1, id_);
  if (error == 0) error = direct::bind_id(channel_.get(), id_, bytes_of(port));
  if (error == 0) error = pass_on(command, 0);
  if (error != 0) return error;
  do {
    error = daemon.without_lock([&] { return direct::get_event(channel_.get(), answer); });
  } while (error == EINTR);
  return error;
}

}  // namespace madmux::preload
