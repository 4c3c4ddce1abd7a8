#pragma once

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>

#include "client/preload/direct/ids.hpp"

namespace madmux::preload::direct {

// A view of one write to the device. Structures differ in length between versions of librdmacm, so the sizes
// in the header bound every copy.
class Command {
 public:
  // Nothing unless the bytes begin with a header that fits them.
  static std::optional<Command> parse(const void* data, size_t size);

  uint32_t code() const { return header_.cmd; }
  // The ID that it is about. Nothing if there is none, or if the command is newer than this code.
  std::optional<Handle> handle() const;
  // Sends a copy that names `id` instead. 0 or an errno.
  int send_for(int channel, Number id) const;

  template <typename Body>
  Body body() const {
    Body copy{};
    std::memcpy(&copy, bytes_ + sizeof header_, std::min<size_t>(header_.in, sizeof copy));
    return copy;
  }

  template <typename Response>
  Response response(uint64_t address) const {
    Response copy{};
    std::memcpy(&copy, reinterpret_cast<const void*>(address), std::min<size_t>(header_.out, sizeof copy));
    return copy;
  }

  // 0 or the errno that the kernel gives for a response of this size.
  int check_room(uint64_t address, size_t size) const {
    return header_.out < size ? ENOSPC : address ? 0 : EFAULT;
  }

  template <typename Response>
  void respond(uint64_t address, const Response& value) const {
    std::memcpy(reinterpret_cast<void*>(address), &value, std::min<size_t>(header_.out, sizeof value));
  }

 private:
  std::optional<size_t> handle_offset() const;

  rdma_ucm_cmd_hdr header_{};
  const uint8_t* bytes_ = nullptr;
};

}  // namespace madmux::preload::direct
