#pragma once

// Recorded traffic, in the two text formats that docs/madmux-sim.md describes.

#include <map>
#include <vector>

#include "proto/cm.hpp"
#include "proto/qemu_frame.hpp"

namespace madmux::sim {

struct CapturedMessage {
  size_t line = 0;
  std::string exchange{};  // a guest's capture has no names: "1", "2"... count its requests
  Envelope envelope{};
  std::optional<QemuFrameBytes> frame{};  // if QEMU wrote it
};

std::optional<std::vector<uint8_t>> parse_hex(std::string_view text);

// The MADs of a capture, without its registrations. Throws std::invalid_argument for a bad file.
std::vector<CapturedMessage> read_capture(const std::string& path);

// Plays one end of a captured exchange whose other end may now have other IDs.
class ReplayedEnd {
 public:
  // The captured MAD, with the IDs that this end has been told.
  Mad outgoing(Mad captured) const;
  // Learns from what came in place of `captured`. Says how it differs in more than the sender's ID and the
  // TID, or gives an empty text.
  std::string incoming(const Mad& captured, const Mad& actual);

 private:
  std::map<uint32_t, uint32_t> ids_, qpns_;
  std::map<uint64_t, uint64_t> tids_;
};

}  // namespace madmux::sim
