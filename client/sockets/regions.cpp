// Registered memory, and the commands that use it.

#include <fcntl.h>
#include <sys/mman.h>

#include <limits>

#include "client/sockets/commands.hpp"
#include "src/base/datagrams.hpp"

namespace madmux::sockets {
namespace {

// Sealed, since the proxy maps it and must be sure that it stays as long.
UniqueFd make_memory(size_t size) {
  UniqueFd memory(::memfd_create("madmux-region", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ::ftruncate(memory.get(), static_cast<off_t>(size)) != 0) return {};
  if (::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) return {};
  return memory;
}

int start_registration(int socket, size_t size, madmux_region& region, int flags) {
  const UniqueFd memory = make_memory(size);
  if (!memory) return -1;
  void* data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (data == MAP_FAILED) return -1;
  SocketPair ends;
  region = {data, size, ends.ours.release()};
  if (region.fd < 0 || !send_datagram(region.fd, {}, memory.get())) return -1;
  const Command command{.op = Op::Register, .tag = cookie_of(region.fd), .length = size};
  return (flags & MSG_DONTWAIT) ? send_command(socket, command, {}, ends.theirs.get(), flags)
                                : send_command_waiting(socket, command, {}, ends.theirs.get());
}

int await_registration(const madmux_region& region) {
  madmux_completion outcome;
  while (madmux_region_wait(&region, &outcome, 0) != 0) {
    if (errno != EINTR) return -1;
  }
  return outcome.error == 0 ? 0 : fail_with(outcome.error);
}

int start_transfer(Op op, int socket, const madmux_region& region, const madmux_transfer& transfer,
                   int flags) {
  madmux_socket_info info;
  if (read_info(socket, info) != 0) return -1;
  if (transfer.flags > std::numeric_limits<uint16_t>::max()) return fail_with(EINVAL);
  const Command command{.op = op,
                        .flags = static_cast<uint16_t>(transfer.flags),
                        .value = transfer.immediate,
                        .tag = transfer.tag,
                        .offset = transfer.offset};
  const std::span buffers(transfer.buffers, transfer.count);
  if (const int error = check_transfer(info, command, buffers, region.size)) return fail_with(error);
  return send_command(socket, command, view_of(buffers.data(), buffers.size_bytes()), region.fd, flags);
}

}  // namespace
}  // namespace madmux::sockets

using namespace madmux;
using namespace madmux::sockets;

int madmux_socket_register(int socket, size_t size, madmux_region* region, int flags) {
  *region = {nullptr, 0, -1};
  if (madmux_socket_info info; read_info(socket, info) != 0) return -1;
  if (start_registration(socket, size, *region, flags) == 0 &&
      ((flags & MSG_DONTWAIT) || await_registration(*region) == 0)) {
    return 0;
  }
  const int error = errno;
  madmux_region_free(region);
  return fail_with(error);
}

void madmux_region_free(madmux_region* region) {
  if (!region->data) return;
  ::munmap(region->data, region->size);
  if (region->fd >= 0) ::close(region->fd);
  *region = {nullptr, 0, -1};
}

int madmux_socket_read(int socket, const madmux_region* region, const madmux_transfer* transfer, int flags) {
  return start_transfer(Op::Read, socket, *region, *transfer, flags);
}

int madmux_socket_write(int socket, const madmux_region* region, const madmux_transfer* transfer, int flags) {
  return start_transfer(Op::Write, socket, *region, *transfer, flags);
}

int madmux_socket_offer(int socket, const madmux_region* region, uint64_t offset, uint32_t length,
                        unsigned access, uint64_t tag, int flags) {
  if (access == 0 || access > (MADMUX_PEER_READS | MADMUX_PEER_WRITES)) return fail_with(EINVAL);
  if (!proxy::fits(offset, length, region->size)) return fail_with(EFAULT);
  const Command command{.op = Op::Offer,
                        .flags = static_cast<uint16_t>(access),
                        .tag = tag,
                        .offset = offset,
                        .length = length};
  return send_command(socket, command, {}, region->fd, flags);
}

int madmux_socket_withdraw(int socket, const madmux_region* region, uint32_t key, uint64_t tag, int flags) {
  return send_command(socket, {.op = Op::Withdraw, .value = key, .tag = tag}, {}, region->fd, flags);
}

int madmux_region_wait(const madmux_region* region, madmux_completion* completion, int flags) {
  ssize_t length = ::recv(region->fd, completion, sizeof *completion, flags);
  // The proxy has left the memfd unread. Its reason may still follow, as a last completion may
  // follow the first end of file.
  if (length == 0 || (length < 0 && errno == ECONNRESET))
    length = ::recv(region->fd, completion, sizeof *completion, flags);
  if (length < 0) return -1;
  return length == sizeof *completion ? 0 : fail_with(EPIPE);
}
