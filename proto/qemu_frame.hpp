#pragma once

#include "proto/mad.hpp"

namespace madmux {

constexpr size_t kQemuFrameSize = 360;
using QemuFrameBytes = std::array<uint8_t, kQemuFrameSize>;

// A frame from a client may hold any value in these.
enum class FrameType : uint32_t { Request, Reply };
enum class FrameOp : uint32_t { Register, Unregister, Mad };
enum class FrameError : uint32_t { Ok, Invalid, Exists, Access, NotFound };

// What QEMU's pvrdma device writes and reads on its MAD socket; see docs/guest-protocol.md.
struct QemuFrame {
  FrameType type = FrameType::Request;
  FrameOp op = FrameOp::Register;
  Gid guest_gid{};
  FrameError error = FrameError::Ok;
  int32_t mad_length = 0;
  Gid address_gid{};  // towards QEMU the peer; from QEMU the guest's own again
  Mad mad{};

  static QemuFrame carrying(const Gid& guest, const Gid& address, const Mad& mad);
  static QemuFrame decode(std::span<const uint8_t, kQemuFrameSize> bytes);
  QemuFrameBytes encode() const;
};

}  // namespace madmux
