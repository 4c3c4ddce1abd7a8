#pragma once

// Finds the CM message in a captured packet.

#include "proto/mad.hpp"

namespace madmux::sim {

struct Packet {
  enum class Is { Cm, Other, CutShort };

  Is is = Is::Other;
  Envelope envelope{};  // on InfiniBand without a GRH, its GIDs are zero
  uint16_t source_lid = 0, destination_lid = 0;
  uint32_t psn = 0;
};

bool can_dissect(int link_type);  // a DLT_ value of libpcap
Packet dissect(int link_type, std::span<const uint8_t> bytes);

}  // namespace madmux::sim
