#pragma once

#include "proto/cm.hpp"

namespace madmux::sim {

// One end of a connection or SIDR exchange. It builds messages that Linux accepts, with the RDMA CM's
// defaults, and follows the IDs in those that it is shown. It has no state machine: any message can be made
// at any time.
struct End {
  Gid gid{};
  uint32_t id = 0;
  Gid peer_gid{};
  uint64_t service_id = ip_service_id(PortSpace::Tcp, 7471);
  uint32_t qpn = id & 0xffffff;
  uint64_t guid = guid_for(gid);
  uint64_t tid = uint64_t{1} << 32 | id;  // of the request
  uint64_t dreq_tid = 0;                  // of the peer's DREQ
  uint32_t peer_id = 0;
  uint32_t peer_qpn = 0;
  uint8_t cm_retries = 15;
  bool passive = false;
  bool has_peer_id = false;

  static uint64_t guid_for(const Gid& gid);

  Envelope make(Kind kind) const;
  // Withdraws a REQ that has no REP yet.
  Envelope make_timeout_rej() const;
  // Puts what this end knows of its peer into a MAD that was made elsewhere.
  void address(Mad& mad) const;
  void note_sent(const Mad& mad);
  void learn(const Envelope& received);
};

}  // namespace madmux::sim
