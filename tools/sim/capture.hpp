#pragma once

// Recorded traffic, in the two text formats that docs/madmux-sim.md describes.

#include <istream>
#include <map>
#include <memory>
#include <vector>

#include "proto/cm.hpp"
#include "proto/qemu_frame.hpp"

namespace madmux::sim {

struct CapturedMessage {
  size_t line = 0;  // or the packet's number
  double seconds = 0;
  std::string exchange{};  // without names in the file, "1", "2"... count the requests
  Envelope envelope{};
  std::shared_ptr<const QemuFrameBytes> frame{};  // if QEMU wrote it
};

std::optional<std::vector<uint8_t>> parse_hex(std::string_view text);

// Whether one repeats the other. ib_umad puts a number of its own in the upper half of the TID, which differs
// between a sender's descriptors, so that half does not count.
bool is_repeat(Mad one, const Mad& other);

// The MADs of a capture, without its registrations. Throws std::invalid_argument for a bad file.
std::vector<CapturedMessage> read_text_capture(std::istream& file, const std::string& path);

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
