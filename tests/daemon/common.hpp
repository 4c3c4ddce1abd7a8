#pragma once

#include <gtest/gtest.h>

#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)
#define EXPECT_LACKS(text, part) EXPECT_PRED_FORMAT2(testing::IsNotSubstring, part, text)

namespace madmux::test {

const Gid kAlice = gid("192.0.2.10"), kBob = gid("192.0.2.11"), kCarol = gid("192.0.2.12");
const Gid kPeer = gid("192.0.2.2"), kOtherPeer = gid("192.0.2.3");
constexpr uint64_t kSidrService = ip_service_id(PortSpace::Udp, 7471);

// Between a guest and a host on the wire.
struct Connection {
  End guest, peer;

  Connection(const Gid& guest_gid, uint32_t guest_id, uint32_t peer_id, const Gid& peer_gid = kPeer)
      : guest{.gid = guest_gid, .id = guest_id, .peer_gid = peer_gid},
        peer{.gid = peer_gid, .id = peer_id, .peer_gid = guest_gid} {}
};

inline QemuFrameBytes frame_of(const Envelope& envelope) {
  return QemuFrame::carrying(envelope.source, envelope.source, envelope.mad).encode();
}

inline std::vector<uint8_t> joined(const std::vector<QemuFrameBytes>& frames) {
  std::vector<uint8_t> bytes(frames.size() * kQemuFrameSize);
  for (size_t i = 0; i < frames.size(); ++i)
    std::copy(frames[i].begin(), frames[i].end(), &bytes[i * kQemuFrameSize]);
  return bytes;
}

// With timeouts of hours, so that no route expires on a slow machine.
inline Envelope lasting_req(const End& end) {
  Envelope request = end.make(Kind::Req);
  request.mad.set(req::remote_cm_timeout, 31);
  return request;
}

// Sends the request under `count` comm IDs from `first` on, and returns how many the daemon accepted.
inline uint32_t send_reqs(GuestLink& guest, Envelope request, uint32_t first, uint32_t count) {
  std::vector<QemuFrameBytes> frames;
  frames.reserve(count);
  for (uint32_t id = first; id < first + count; ++id) {
    request.mad.set(header::local_id, id);
    frames.push_back(frame_of(request));
  }
  guest.write(joined(frames));
  uint32_t accepted = 0;
  for (uint32_t i = 0; i < count; ++i) accepted += guest.await_reply() == FrameError::Ok ? 1 : 0;
  return accepted;
}

}  // namespace madmux::test
