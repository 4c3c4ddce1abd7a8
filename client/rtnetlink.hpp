#pragma once

// One rtnetlink request and its reply. libnl is not used: it would be loaded into every process that a
// program starts, and it can only fetch the whole neighbour table.

#include <linux/rtnetlink.h>
#include <madmux/madmux.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <span>

#include "proto/bytes.hpp"
#include "src/base/netlink.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::client {

inline ByteView ip_of(const madmux_address& address) {
  return address.sa.sa_family == AF_INET ? bytes_of(address.in.sin_addr) : bytes_of(address.in6.sin6_addr);
}

struct Rtnetlink {
  UniqueFd socket{::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)};
};

template <typename Header>
class Question {
 public:
  Question(uint16_t type, const Header& header) {
    append(bytes_of(nlmsghdr{0, type, NLM_F_REQUEST, 1, 0}));
    append(bytes_of(header));
  }

  // A few addresses and numbers, whose sizes are multiples of 4.
  void add(uint16_t attribute, ByteView value) {
    append(bytes_of(rtattr{static_cast<uint16_t>(RTA_LENGTH(value.size())), attribute}));
    append(value);
  }

  // 0 or the kernel's errno. If netlink itself is out of reach, EOPNOTSUPP.
  int ask(const Rtnetlink& netlink) {
    memcpy(message_.data(), &size_, sizeof size_);
    if (send(netlink.socket.get(), message_.data(), size_, 0) < 0) return EOPNOTSUPP;
    const ssize_t size = recv(netlink.socket.get(), message_.data(), message_.size(), MSG_DONTWAIT);
    if (size < static_cast<ssize_t>(NLMSG_SPACE(sizeof(Header)))) return EOPNOTSUPP;
    size_ = static_cast<uint32_t>(size);
    return value_of<nlmsghdr>(message_).nlmsg_type == NLMSG_ERROR ? -value_of<int>(body()) : 0;
  }

  Header header() const { return value_of<Header>(body()); }
  ByteView attribute(uint16_t wanted) const {
    return find_attribute(body().subspan(NLMSG_ALIGN(sizeof(Header))), wanted);
  }

 private:
  void append(ByteView bytes) {
    std::ranges::copy(bytes, &message_[size_]);
    size_ += bytes.size();
  }
  ByteView body() const { return ByteView(message_).first(size_).subspan(sizeof(nlmsghdr)); }

  std::array<uint8_t, 1024> message_{};
  uint32_t size_ = 0;
};

}  // namespace madmux::client
