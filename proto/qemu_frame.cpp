#include "proto/qemu_frame.hpp"

#include <cstring>

namespace madmux {
namespace {

constexpr size_t kQpnLowByte = 59;
constexpr size_t kGrhPresent = 68;
constexpr size_t kHopLimit = 70;

// Numbers are in host order: both ends are on one machine.
template <typename Frame, typename Visit>
void for_each_member(Frame& frame, Visit visit) {
  visit(0, frame.type);
  visit(4, frame.op);
  visit(8, frame.guest_gid.bytes);
  visit(24, frame.error);
  visit(32, frame.mad_length);
  visit(72, frame.address_gid.bytes);
  visit(100, frame.mad.bytes);
}

}  // namespace

QemuFrame QemuFrame::carrying(const Gid& guest, const Gid& address, const Mad& mad) {
  return {.op = FrameOp::Mad, .guest_gid = guest, .mad_length = kMadSize, .address_gid = address, .mad = mad};
}

QemuFrame QemuFrame::decode(std::span<const uint8_t, kQemuFrameSize> bytes) {
  QemuFrame frame;
  for_each_member(frame, [&](size_t at, auto& member) { std::memcpy(&member, &bytes[at], sizeof member); });
  return frame;
}

QemuFrameBytes QemuFrame::encode() const {
  QemuFrameBytes bytes{};
  for_each_member(*this, [&](size_t at, auto& member) { std::memcpy(&bytes[at], &member, sizeof member); });
  if (op == FrameOp::Mad) {
    bytes[kQpnLowByte] = 1;
    bytes[kGrhPresent] = 1;
    bytes[kHopLimit] = 255;
  }
  return bytes;
}

}  // namespace madmux
