#pragma once

#include <arpa/inet.h>
#include <madmux/socket.hpp>

#include <stdexcept>
#include <string>

#include "src/base/received_datagram.hpp"

namespace madmux::lab {

inline void require(bool holds, const char* what) {
  if (!holds) throw std::system_error(errno, std::generic_category(), what);
}

inline madmux_socket_address address_of(const std::string& host, int port) {
  auto address = value_of<madmux_socket_address>({});
  const bool is_v4 = ::inet_pton(AF_INET, host.c_str(), &address.v4.sin_addr) == 1;
  if (!is_v4 && ::inet_pton(AF_INET6, host.c_str(), &address.v6.sin6_addr) != 1)
    throw std::runtime_error(host + " is no address");
  address.any.sa_family = is_v4 ? AF_INET : AF_INET6;
  address.v4.sin_port = htons(port);
  return address;
}

inline std::string host_of(const madmux_socket_address& address) {
  char text[INET6_ADDRSTRLEN] = "";
  const void* bytes = &address.v6.sin6_addr;
  if (address.any.sa_family == AF_INET) bytes = &address.v4.sin_addr;
  ::inet_ntop(address.any.sa_family, bytes, text, sizeof text);
  return text;
}

inline std::string text_of(ByteView bytes) { return {bytes.begin(), bytes.end()}; }
inline ByteView view_of(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// By plain recv(), so "" is the end.
inline std::string receive_text(int socket, int flags = 0) {
  char text[4096];
  const ssize_t length = ::recv(socket, text, sizeof text, flags);
  require(length >= 0, "recv");
  return {text, static_cast<size_t>(length)};
}

inline void send_text(int socket, std::string_view text) {
  require(::send(socket, text.data(), text.size(), MSG_NOSIGNAL) >= 0, "send");
}

struct LocalPair {
  LocalPair() {
    int ends[2];
    require(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "socketpair");
    near.reset(ends[0]);
    far.reset(ends[1]);
  }
  UniqueFd near, far;
};

inline void pass_socket(int over, int socket, uint32_t note = 0) {
  require(send_datagram(over, bytes_of(note), socket, nullptr, 0), "cannot pass a socket");
}

// Empty at the end of `over`.
inline Socket take_socket(int over, uint32_t* note = nullptr) {
  uint32_t unused = 0;
  return Socket(receive_datagram(over, note ? note : &unused, sizeof unused, 0).descriptor.release());
}

}  // namespace madmux::lab
