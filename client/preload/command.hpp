#pragma once

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <span>

#include "client/preload/abi.hpp"
#include "proto/bytes.hpp"

namespace madmux::preload {

// One write to the device. Older and newer versions of librdmacm have shorter and longer structures, so the
// header's sizes bound every copy.
struct Command {
  int fd;
  uint32_t code;
  std::span<const uint8_t> body;
  size_t room;  // for the response

  // What the program did not send reads as zero.
  template <typename Body>
  Body as() const {
    return value_of<Body>(body);
  }

  // 0 or an errno. `least` is the size of the oldest form of the response.
  int check_room(uint64_t address, size_t least) const {
    return room < least ? ENOSPC : address ? 0 : EFAULT;
  }

  template <typename Response>
  int respond(uint64_t address, const Response& response, size_t least = sizeof(Response)) const {
    if (const int error = check_room(address, least)) return error;
    memcpy(reinterpret_cast<void*>(address), &response, std::min(room, sizeof response));
    return 0;
  }
};

}  // namespace madmux::preload
