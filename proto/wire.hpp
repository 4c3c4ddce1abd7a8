#pragma once

// The simulated wire: one datagram is the source GID, the destination GID, then the MAD.

#include <optional>

#include "proto/mad.hpp"

namespace madmux {

constexpr size_t kWireDatagramSize = 16 + 16 + kMadSize;
using WireDatagram = std::array<uint8_t, kWireDatagramSize>;

inline WireDatagram encode_wire(const Envelope& envelope) {
  WireDatagram datagram;
  std::copy_n(envelope.source.bytes.begin(), 16, &datagram[0]);
  std::copy_n(envelope.destination.bytes.begin(), 16, &datagram[16]);
  std::copy_n(envelope.mad.bytes.begin(), kMadSize, &datagram[32]);
  return datagram;
}

inline std::optional<Envelope> decode_wire(std::span<const uint8_t> datagram) {
  if (datagram.size() != kWireDatagramSize) return std::nullopt;
  Envelope envelope{.source = Gid::from_bytes(&datagram[0]), .destination = Gid::from_bytes(&datagram[16])};
  std::copy_n(&datagram[32], kMadSize, envelope.mad.bytes.begin());
  return envelope;
}

}  // namespace madmux
