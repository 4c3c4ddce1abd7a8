#pragma once

#include <optional>
#include <vector>

#include "proto/proxy.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux::proxy {

// The proxy's end of a listener or a connection. Nothing here waits.
class OwnerSocket {
 public:
  explicit OwnerSocket(const madmux_socket_info& info);

  int fd() const { return ours_.get(); }
  UniqueFd take_owners_end() { return std::move(theirs_); }
  void name_this_thread(uint32_t qp_number = 0) const;  // for madmuxctl
  // Lets the holders ask why it has ended, and fails their further sends. They can still be sent messages.
  void end(int error);
  void stop_input() const;  // only the second

 private:
  UniqueFd ours_, theirs_;
  uint32_t their_inode_ = 0;
  bool has_ended_ = false;
};

// A command that is to get a Reply.
struct Call {
  Op op{};
  std::vector<uint8_t> body;
  UniqueFd replies;
};

// Nothing at the end of the socket. Throws for a datagram that is no command.
std::optional<Call> receive_call(int socket);

// Takes the header off `datagram`.
Command take_command(ByteView& datagram);

// False, with errno, if it could not be sent.
bool send_reply(int to, int error, const madmux_private_data& data = {}, int socket = -1);

}  // namespace madmux::proxy
