#include "src/core/common/reason.hpp"

#include <array>

namespace madmux {
namespace {

struct ReasonText {
  std::string_view name;
  std::string_view explanation;
};

constexpr std::array<ReasonText, kReasonCount> kReasons{{
    {"bad_frame", "the frame's type or op code is unknown, or it was cut short; check what the client is"},
    {"bad_length", "a CM MAD is 256 bytes long and this one is not; check its sender"},
    {"not_cm", "only version 2 CM messages are carried; other management classes need another path"},
    {"invalid_gid", "a zero or multicast GID cannot be registered; give the guest a unicast address"},
    {"gid_not_owned", "the client has not registered this GID; reload the guest's RDMA driver"},
    {"gid_taken", "another client owns this GID; give each guest its own MAC and addresses"},
    {"gid_forbidden", "the GID is outside the allowed prefixes; see the policy and --manage-addresses"},
    {"gid_of_host",
     "the host already had this address; give the guest another, or grant it in the policy's gid_prefixes"},
    {"gid_limit", "the client has too many GIDs; remove addresses or raise the limit"},
    {"guid_in_use", "another client, a peer or the host uses this CA GUID; give each guest its own MAC"},
    {"no_destination", "the request names no usable destination; connect to a unicast IP address"},
    {"address_mismatch", "the addresses in the request are not those it travelled between; check its sender"},
    {"unknown_connection", "no connection has these comm IDs; a late duplicate needs no action"},
    {"wrong_peer", "the sender is not this connection's peer; check the fabric for a stray host"},
    {"wrong_state", "the connection is in no state for this message; a late duplicate needs no action"},
    {"connection_limit", "a connection limit or quota is reached; close connections or raise it"},
    {"peer_limit", "a peer has its share of unfinished handshakes; check why it sends no RTU"},
    {"port_limit", "the user has its share of the free ports; close IDs, or bind to a port by its number"},
    {"refusal_rate", "a peer asks too often for a GID or service that nobody has; check that peer"},
    {"owner_away", "the owner has not come back since the restart; madmuxctl doctor says why"},
    {"backlog_full", "the listener's backlog is full and the peer will retry; accept faster or raise it"},
    {"client_queue_full", "the client is not reading; check whether the VM is stopped"},
    {"client_gone", "the client left before the MAD reached it; no action is needed"},
    {"send_queue_full", "the client sends faster than the port or peer takes; slow it or raise the limit"},
    {"source_gid_missing",
     "the source GID is not among the port's first 256, or not yet; see madmuxctl doctor"},
    {"peer_unreachable", "the peer does not answer ARP or neighbour discovery; check the peer and the route"},
    {"port_down", "the port is closed or its device is gone; see madmuxctl ports"},
    {"send_failed", "the kernel refused the MAD; see madmuxctl doctor and the kernel's log"},
    {"user_forbidden", "the policy does not admit this user; add a rule for it"},
    {"client_limit", "too many clients or open files; raise the limit, the quota or LimitNOFILE"},
    {"out_of_memory", "the daemon is near its limit on memory; close connections or raise MemoryMax="},
    {"foreign_address",
     "the address is in another network namespace; run madmuxd --kernel-cm in that container"},
    {"foreign_qp",
     "the QP is another user's or the kernel's, or on iWARP not in INIT; name the program's own"},
    {"privileged_port", "the port is privileged; give the program CAP_NET_BIND_SERVICE, or a higher port"},
    {"no_listener", "the kernel's CM passed on a request that no listener takes; check the peer's address"},
    {"kernel_refused", "the kernel's CM refused the daemon a port or an ID; see madmuxctl doctor"},
}};

}  // namespace

std::string_view name_of(Reason reason) { return kReasons[static_cast<size_t>(reason)].name; }

std::string_view explain(Reason reason) { return kReasons[static_cast<size_t>(reason)].explanation; }

}  // namespace madmux
