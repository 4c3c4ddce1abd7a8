#include "client/preload/direct/parcel.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "client/preload/direct/commands.hpp"
#include "proto/library.hpp"

namespace madmux::preload::direct {
namespace {

// O_APPEND does nothing on the device, and tells a carrier from the program's channels.
constexpr int kCarrierFlags = O_RDWR | O_CLOEXEC | O_NONBLOCK | O_APPEND;

struct Envelope {
  explicit Envelope(Label& label) : content{&label, sizeof label} {
    header.msg_iov = &content;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec content;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
};

}  // namespace

int Parcel::open_carrier() {
  carrier.reset(::open(kDevicePath, kCarrierFlags));
  return carrier ? 0 : errno;
}

int Parcel::pack(UniqueFd& descriptor) {
  if (label.listener != kNoNumber) {
    backlog.reset(::memfd_create("madmux-backlog", MFD_CLOEXEC));
    if (!backlog) return errno;
  }
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return errno;
  descriptor.reset(ends[0]);
  const UniqueFd sender(ends[1]);

  const int attached[] = {carrier.get(), backlog.get()};
  const size_t bytes = (backlog ? 2 : 1) * sizeof(int);
  Envelope envelope(label);
  envelope.header.msg_controllen = CMSG_SPACE(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_len = CMSG_LEN(bytes);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), attached, bytes);
  if (::sendmsg(sender.get(), &envelope.header, MSG_NOSIGNAL) >= 0) return 0;
  // Descriptors that wait in sockets count against the limit on open files too.
  return errno == ETOOMANYREFS ? EMFILE : errno;
}

int Parcel::unpack(int descriptor) {
  int type = 0;
  socklen_t length = sizeof type;
  if (::getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &length) != 0)
    return errno == EBADF ? EBADF : EINVAL;
  if (type != SOCK_SEQPACKET) return EINVAL;
  Envelope envelope(label);
  const ssize_t size =
      ::recvmsg(descriptor, &envelope.header, MSG_PEEK | MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);
  if (size < 0) return EINVAL;
  int attached[] = {-1, -1};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header); rights && rights->cmsg_type == SCM_RIGHTS)
    std::memcpy(attached, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
  carrier.reset(attached[0]);
  backlog.reset(attached[1]);

  if (static_cast<size_t>(size) < sizeof label.magic + sizeof label.version) return EINVAL;
  if (label.magic == library::Preamble{}.magic) return EXDEV;
  if (label.magic != kDirectHandOffMagic) return EINVAL;
  if (label.version != Label{}.version) return EPROTO;
  if (envelope.header.msg_flags & MSG_CTRUNC) return EMFILE;
  return size == sizeof label && is_carrier(carrier.get()) ? 0 : EINVAL;
}

int Parcel::write_backlog(std::span<const CarriedEvent> events) const {
  if (events.empty()) return 0;
  const ssize_t written = ::pwrite(backlog.get(), events.data(), events.size_bytes(), 0);
  return written < 0 ? errno : static_cast<size_t>(written) == events.size_bytes() ? 0 : ENOMEM;
}

std::vector<CarriedEvent> Parcel::read_backlog() const {
  constexpr size_t kEventsMax = 1 << 16;  // far above the kernel's backlog; the giver may be hostile
  std::vector<CarriedEvent> events;
  if (::fcntl(backlog.get(), F_GET_SEALS) < 0) return events;  // it is no memfd
  for (CarriedEvent next;
       events.size() < kEventsMax && ::pread(backlog.get(), &next, sizeof next,
                                             static_cast<off_t>(events.size() * sizeof next)) == sizeof next;)
    events.push_back(next);
  return events;
}

bool is_carrier(int fd) { return is_channel(fd) && (::fcntl(fd, F_GETFL) & O_APPEND); }

}  // namespace madmux::preload::direct
