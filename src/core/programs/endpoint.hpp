#pragma once

// What an ID and an event are, whatever makes the connections.

#include <variant>

#include "proto/library.hpp"
#include "proto/ucma.hpp"
#include "src/core/common/accounts.hpp"
#include "src/core/common/credentials.hpp"
#include "src/core/common/ports.hpp"

namespace madmux::cm {

using Id = madmux_id;
using Status = int;  // 0, or an enum madmux_error
constexpr PortId kNoPort = UINT16_MAX;

// These follow the public enums' values, which saved state holds too.
enum class State : uint8_t {
  Idle,
  Bound,
  Listening,
  Resolved,
  Connecting,
  Responded,
  Requested,
  Accepted,
  Established,
  Disconnecting,
  PeerClosed,
  Timewait,
  Closed,
};
static_assert(static_cast<int>(State::Closed) == MADMUX_STATE_CLOSED);
enum class IdKind : uint8_t { Connection, Listener, Session, Raw };
static_assert(static_cast<int>(IdKind::Raw) == MADMUX_KIND_RAW);

// Whether the peer may know of a connection in this state.
constexpr bool is_live(State state) { return state >= State::Connecting && state <= State::PeerClosed; }

// An IP address and port, or a GID.
struct Address {
  Gid gid{};  // IPv4 as ::ffff:a.b.c.d
  uint32_t scope = 0;
  uint16_t port = 0;
  uint16_t family = AF_UNSPEC;

  auto operator<=>(const Address&) const = default;
  bool is_set() const { return family != AF_UNSPEC; }
  bool is_wildcard() const { return gid.is_zero() || gid == kAnyIpv4; }
  bool is_loopback() const { return gid.is_ipv4() ? gid.bytes[12] == 127 : gid == kLoopbackIpv6; }

  static constexpr Gid kAnyIpv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  static constexpr Gid kLoopbackIpv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}};
  static constexpr Gid kLoopbackIpv6{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
};

// Between which addresses an ID runs, and by which way.
struct Resolution {
  Address local{}, remote{};
  uint64_t service_id = 0;
  PortId port = kNoPort;
  madmux_path path{};
  RoceVersion roce = RoceVersion::Any;
  uint32_t netdev = 0;          // of the source's GID table entry; 0 for any
  bool has_given_path = false;  // on a RoCE port of the kernel's CM, which is then to use it

  const GidEntry* entry_on(const PortInfo& info) const { return info.entry_for(source_gid(), roce, netdev); }
  Gid source_gid() const { return Gid::from_bytes(path.sgid.raw); }
  Gid destination_gid() const { return Gid::from_bytes(path.dgid.raw); }
};

struct Options {
  static constexpr uint8_t kFromPath = UINT8_MAX, kAdaptive = 0;
  uint64_t user_data = 0;
  uint8_t tos = 0, ack_timeout = kFromPath, cm_timeout = kAdaptive, cm_retries = 15;
  bool reuse_address = false, af_only = false, exclusive = false, timewait_event = false, manual_drep = false;
  bool keep_address = false;
  bool has_tos = false;  // or else the port's default counts

  std::optional<uint8_t> chosen_tos() const { return has_tos ? std::optional(tos) : std::nullopt; }

  static void members(auto& io, auto& self) {
    io(self.user_data, self.tos, self.ack_timeout, self.cm_timeout, self.cm_retries);
    io(self.reuse_address, self.af_only, self.exclusive, self.timewait_event, self.manual_drep);
    if (io.version() >= 2) io(self.keep_address, self.has_tos);
  }
};

// `switches` has the bit 1 << option for each option that starts as 1.
inline Options initial_options(uint32_t switches, uint64_t user_data) {
  const auto is_on = [&](unsigned option) { return (switches >> option & 1) != 0; };
  return {.user_data = user_data,
          .exclusive = is_on(MADMUX_OPT_EXCLUSIVE),
          .timewait_event = is_on(MADMUX_OPT_TIMEWAIT_EVENT),
          .manual_drep = is_on(MADMUX_OPT_MANUAL_DREP),
          .keep_address = is_on(MADMUX_OPT_KEEP_ADDRESS)};
}

// What every ID has. Bindings, Listeners, Sessions and the handshake keep the rest, under the same ID.
struct Endpoint : Resolution {
  Id id = 0;
  ClientId owner = kNoClient;  // a context
  ProcessId creator{};
  ProcessId qp_process{};  // the first that handed it off after it had named a QP
  IdKind kind = IdKind::Connection;
  State state = State::Idle;  // stale once the handshake has begun; ask Handshake::state()
  uint16_t port_space = 0;
  uint8_t qp_type = 0;
  Options options{};
  bool passive = false;
  bool half_open = false;        // a request that has never been established, and is charged to its peer
  bool is_accepted = false;      // kept only for the requests of an event channel
  bool finished = false;         // its final event has been queued
  bool has_source_port = false;  // from SourcePorts, and not by a binding
  Id parent = 0;                 // a channel's session, or the listener of a request whose event is unread
  uint64_t peer_mac = 0;         // that it was resolved to; noted when the peer first moves
  Instant resolved_at{};         // if that was in this run
  Charge charge{};

  bool is_sidr() const { return qp_type == MADMUX_QP_UD; }
  bool is_channel() const { return parent != 0 && !passive; }
  bool is_unread_request() const { return parent != 0 && passive; }

  ClientId subject() const { return owner; }
  static void members(auto& io, auto& self) {
    io(self.owner, self.creator.pid, self.creator.start_ticks, self.kind, self.state, self.port_space);
    io(self.qp_type, self.passive, self.half_open, self.finished, self.parent);
    io(self.local, self.remote, self.service_id, self.port, self.path, self.roce);
    io(self.netdev, self.has_source_port);
    Options::members(io, self.options);
    if (io.version() >= 4)
      io(self.is_accepted, self.qp_process.pid, self.qp_process.start_ticks, self.has_given_path,
         self.peer_mac);
  }
};

// What the peer said in a request, a response or a rejection.
struct PeerMessage {
  ConnParams params;
  std::array<uint8_t, MADMUX_MAX_REJECT_INFO> info;
  uint32_t info_length;
};

struct Event {
  uint8_t type = 0;
  uint32_t status = 0;
  std::variant<PeerMessage, madmux_datagram> body{};  // the second for a raw endpoint
  Id id = 0;
  bool is_final = false;
  // Of a session that has failed. A note has its token in the second, and the call that failed in the third.
  Id channel = 0;
  uint32_t channel_index = 0;
  uint8_t cause = 0;

  bool is_transient() const { return type == MADMUX_EVENT_MAD; }  // as for a guest, peers retry
  Id subject() const { return id; }
  static void members(auto& io, auto& self) {
    io(self.id, self.channel, self.status, self.channel_index, self.type, self.cause, self.is_final);
    auto& peer = std::get<PeerMessage>(self.body);
    io(peer.params.held(), peer.info, peer.info_length);
    if (io.version() >= 4) io(peer.params.more);
  }
};

}  // namespace madmux::cm
