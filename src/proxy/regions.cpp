#include "src/proxy/regions.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>
#include <unistd.h>

#include "src/base/received_datagram.hpp"

namespace madmux::proxy {
namespace {

// The proxy must never keep an RDMA socket, or that would stay open after its holders had gone. Those have
// names.
bool is_unnamed_unix_socket(int fd) {
  sockaddr_un address{};
  socklen_t length = sizeof address;
  return ::getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length) == 0 &&
         address.sun_family == AF_UNIX && length == sizeof address.sun_family;
}

uint64_t page_bytes() { return ::sysconf(_SC_PAGESIZE); }

UniqueFd take_memfd(int socket, uint64_t size) {
  UniqueFd memfd = receive_datagram(socket, nullptr, 0, MSG_DONTWAIT).descriptor;
  const int seals = ::fcntl(memfd.get(), F_GET_SEALS);
  struct stat status {};
  if (seals < 0 || !(seals & F_SEAL_SHRINK) || ::fstat(memfd.get(), &status) != 0 ||
      !fits(0, size, status.st_size))
    raise_error(EINVAL);
  // Huge pages would be pinned whole, and charged in part.
  if (struct statfs kind{}; ::fstatfs(memfd.get(), &kind) != 0 || kind.f_type != TMPFS_MAGIC)
    raise_error(EINVAL);
  return memfd;
}

}  // namespace

Pinned::Pinned(uint64_t& allowance, uint64_t bytes) : allowance_(allowance) {
  const uint64_t page = page_bytes();
  if (bytes > allowance) raise_error(EDQUOT);
  bytes_ = (bytes + page - 1) / page * page;  // The allowance is whole pages too.
  allowance -= bytes_;
}

Regions::Offer::Offer(uint64_t& allowance, ibv_pd* pd, std::span<uint8_t> bytes, unsigned access)
    : pinned(allowance, bytes.size() + reinterpret_cast<uintptr_t>(bytes.data()) % page_bytes()),
      mr(register_memory(pd, bytes, access)) {}

// On iWARP the answer to a READ arrives as a WRITE.
Regions::Regions(ibv_pd* pd, const madmux_socket_info& info)
    : pd_(pd),
      access_(IBV_ACCESS_LOCAL_WRITE | (info.iwarp ? IBV_ACCESS_REMOTE_WRITE : 0)),
      allowance_bytes_(uint64_t{info.region_mib} << 20) {}

void Regions::add(const Command& command, UniqueFd socket) {
  if (!is_unnamed_unix_socket(socket.get()) || entries_.contains(command.tag)) raise_error(EPROTO);
  remove_abandoned();
  Entry entry{std::move(socket), {}, {}, {}};
  const int error = error_of([&] {
    if (entries_.size() >= MADMUX_REGIONS_MAX) raise_error(EDQUOT);
    check_may_keep(entry.socket.get());
    const UniqueFd memfd = take_memfd(entry.socket.get(), command.length);
    entry.memory =
        std::make_shared<RegionMemory>(allowance_bytes_, pd_, memfd.get(), command.length, access_);
  });
  entry.unsent.push_back({0, error, 0, {}});
  entry.flush();
  if (error == 0) entries_.emplace(command.tag, std::move(entry));
}

void Regions::offer(uint64_t cookie, const Command& command) {
  Entry& entry = find(cookie);
  const std::span<uint8_t> whole = entry.memory->mapping.bytes();
  if (!fits(command.offset, command.length, whole.size()) || command.length > UINT32_MAX) raise_error(EFAULT);
  unsigned access = 0;
  if (command.flags & MADMUX_PEER_READS) access |= IBV_ACCESS_REMOTE_READ;
  if (command.flags & MADMUX_PEER_WRITES) access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE;

  madmux_completion completion{command.tag, 0, 0, {}};
  completion.error = error_of([&] {
    size_t offers = 0;
    for (const auto& other : entries_) offers += other.second.offers.size();
    if (offers >= MADMUX_OFFERS_MAX) raise_error(EDQUOT);
    const std::span<uint8_t> part = whole.subspan(command.offset, command.length);
    auto made = std::make_unique<Offer>(allowance_bytes_, pd_, part, access);
    const uint32_t key = made->mr->rkey;
    entry.offers[key] = std::move(made);
    completion.offer = {reinterpret_cast<uintptr_t>(part.data()), key, static_cast<uint32_t>(part.size())};
  });
  complete(cookie, completion);
}

void Regions::withdraw(uint64_t cookie, const Command& command) {
  const bool was_offered = find(cookie).offers.erase(command.value) > 0;
  complete(cookie, {command.tag, was_offered ? 0 : ENOKEY, 0, {}});
}

bool Regions::has_room_for(const Command& command) const {
  return fits(command.offset % page_bytes(), command.length, allowance_bytes_);
}

void Regions::complete(uint64_t cookie, const madmux_completion& completion) {
  const auto found = entries_.find(cookie);
  if (found == entries_.end()) return;
  found->second.unsent.push_back(completion);
  if (found->second.unsent.size() == 1) found->second.flush();
}

bool Regions::is_overrun() const {
  size_t unsent = 0;
  for (const auto& entry : entries_) unsent += entry.second.unsent.size();
  return unsent > MADMUX_COMPLETIONS_MAX;
}

void Regions::watch(std::vector<pollfd>& watched) const {
  for (const auto& [cookie, entry] : entries_)
    watched.push_back(
        {entry.socket.get(), static_cast<short>(POLLIN | (entry.unsent.empty() ? 0 : POLLOUT)), 0});
}

void Regions::handle(std::span<const pollfd> watched) {
  auto entry = entries_.begin();
  for (const pollfd& result : watched) {
    if (result.revents == POLLOUT) entry->second.flush();
    // An owner writes nothing to this socket, so anything to read counts as its end.
    entry = (result.revents & ~POLLOUT) ? entries_.erase(entry) : std::next(entry);
  }
}

bool Regions::close_finished() {
  std::erase_if(entries_, [](const auto& entry) { return entry.second.unsent.empty(); });
  return entries_.empty();
}

Regions::Entry& Regions::find(uint64_t cookie) {
  const auto found = entries_.find(cookie);
  if (found == entries_.end()) raise_error(EBADF);
  return found->second;
}

// A region that was freed just before must not count against a new one.
void Regions::remove_abandoned() {
  std::vector<pollfd> watched;
  watch(watched);
  if (wait_for(watched, Clock::now())) handle(watched);
}

void Regions::Entry::flush() {
  for (; !unsent.empty(); unsent.pop_front()) {
    if (!send_datagram(socket.get(), bytes_of(unsent.front())) && errno == EAGAIN) return;
  }
}

}  // namespace madmux::proxy
