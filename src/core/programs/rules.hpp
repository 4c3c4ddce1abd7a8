#pragma once

// What a program may ask of a CM, whichever back end serves it.

#include "proto/legal_calls.hpp"
#include "src/core/programs/endpoint.hpp"

namespace madmux::cm {

// Where back ends and transports differ.
struct Traits {
  uint8_t request_room = 0, reply_room = 0, reject_room = 0;  // bytes of a program's private data
  bool has_pkeys = true;

  uint8_t room_for(const Endpoint& end) const { return end.passive ? reply_room : request_room; }
};

inline bool has_ip_header(const Endpoint& end) { return end.port_space != MADMUX_PS_SERVICE; }

// InfiniBand's CM, which RoCE has too.
inline Traits ib_traits(const Endpoint& end) {
  Traits traits{MADMUX_REQ_PRIVATE_DATA, MADMUX_REP_PRIVATE_DATA, MADMUX_REJ_PRIVATE_DATA};
  if (end.is_sidr())
    traits = {MADMUX_SIDR_REQ_PRIVATE_DATA, MADMUX_SIDR_REP_PRIVATE_DATA, MADMUX_SIDR_REP_PRIVATE_DATA};
  if (!has_ip_header(end)) traits.request_room += IpHeader::kSize;
  return traits;
}

// MPA has more room than Linux's calls have.
constexpr Traits kIwarpTraits{UINT8_MAX, UINT8_MAX, UINT8_MAX, false};

constexpr bool is_legal(library::Op call, State state) {
  return library::is_legal(call, static_cast<madmux_state>(state));
}
Status check_params(const Endpoint& end, const Traits& traits, const ConnParams& params);
Status check_rejection(const Endpoint& end, const Traits& traits, const RejectParams& params);
// The rule for low ports. `without_privilege` says that the process has given up the rights in `who`.
bool may_name(const Credentials& who, bool without_privilege, uint64_t service_id);

// Of a datagram ID. In the IPoIB port space it is that of the netdev's broadcast group.
uint32_t qkey_of(const Endpoint& end, const PortInfo& port);

// What Linux gives without a peer's QP: INIT, and for a datagram QP the other states too.
Status fill_local_qp_attr(const Endpoint& end, const Traits& traits, const PortInfo& port, uint32_t qp_state,
                          madmux_qp_attr& attr);

}  // namespace madmux::cm
