#pragma once

// What the CM knows: contexts, the endpoints that they own, and the events that wait for them.

#include <set>
#include <vector>

#include "proto/cm.hpp"
#include "proto/library.hpp"
#include "src/core/common/credentials.hpp"
#include "src/core/common/types.hpp"

namespace madmux::cm {

using Id = madmux_id;
using Error = int;  // 0, or an enum madmux_error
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
enum class Role : uint8_t { Connection, Listener, Session, Raw };
static_assert(static_cast<int>(Role::Raw) == MADMUX_KIND_RAW);

// An IP address and port, or a GID.
struct Address {
  Gid gid{};  // IPv4 as ::ffff:a.b.c.d
  uint32_t scope = 0;
  uint16_t port = 0;
  uint16_t family = AF_UNSPEC;

  bool is_set() const { return family != AF_UNSPEC; }
  bool is_wildcard() const { return gid.is_zero() || gid == kAnyIpv4; }
  bool is_loopback() const { return gid.is_ipv4() ? gid.bytes[12] == 127 : gid == kLoopbackIpv6; }

  static constexpr Gid kAnyIpv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
  static constexpr Gid kLoopbackIpv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}};
  static constexpr Gid kLoopbackIpv6{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
};

// A claim on a service ID, for some or all addresses.
struct Binding {
  uint64_t service_id = 0;
  Gid remote{};  // zero for any
  Gid local{};   // zero for any, and 0.0.0.0 for any IPv4
  AccountId user = 0;
};

struct Options {
  static constexpr uint8_t kFromPath = UINT8_MAX;
  uint64_t user_data = 0;
  uint8_t tos = 0, ack_timeout = kFromPath, cm_timeout = 20, cm_retries = 15;
  bool reuse_address = false, af_only = false, exclusive = false, timewait_event = false, manual_drep = false;
};

// One ID of the library: a connection or SIDR exchange, a listener, a session or a raw endpoint.
struct Endpoint {
  Id id = 0;
  ClientId owner = kNoClient;  // a context
  ProcessId creator{};
  Role role = Role::Connection;
  State state = State::Idle;
  uint16_t port_space = 0;
  uint8_t qp_type = 0;
  Options options{};
  bool finished = false;  // its final event has been queued

  Address local{}, remote{};
  uint64_t service_id = 0;
  bool is_bound = false;
  Binding binding{};
  PortId port = kNoPort;
  madmux_path path{};
  RoceVersion roce = RoceVersion::Any;

  // All that the two ends have agreed is in their two messages.
  bool passive = false;
  Mad request{}, reply{};
  uint32_t comm_id = 0, peer_comm_id = 0;
  uint64_t dreq_tid = 0;    // of the DREQ that waits for its answer
  uint8_t sends = 0;        // of the message that is being retried
  uint8_t mra_timeout = 0;  // 0 until the peer asks for patience
  Instant deadline = Instant::max();

  uint32_t backlog = 0;  // of a listener
  Id parent = 0;         // a channel's session, or the listener of a request whose event is unread
  bool joining = false;  // a channel whose session has not yet reported it up
  uint32_t channel_index = 0;
  ClientId raw_client = kNoClient;

  // The rest is rebuilt after a restart.
  std::set<uint64_t> events{};
  std::set<Id> children{};
  uint32_t awaited_channels = 0, live_channels = 0;  // of a session

  bool is_sidr() const { return qp_type == MADMUX_QP_UD; }
  bool is_channel() const { return parent != 0 && !passive; }
  bool is_unread_request() const { return parent != 0 && passive; }
  bool has_reply() const { return kind_of(reply).has_value(); }
  // Whether the peer may know of it.
  bool is_live() const {
    return role == Role::Connection && state >= State::Connecting && state <= State::PeerClosed;
  }
};

struct Event {
  Id id = 0;
  Id channel = 0;
  uint32_t status = 0, channel_index = 0;
  uint8_t type = 0, cause = 0;
  bool is_final = false;
  Envelope message{};  // that caused it, if one did
};

struct Context {
  library::Key key{};
  library::ContextRole role = library::ContextRole::Program;
  Credentials credentials{};
  Instant since{};
  bool closing = false;
  // So that a call is answered once, however often a restart makes the library repeat it.
  uint64_t last_sequence = 0;
  std::vector<uint8_t> last_reply{};  // without its trailing zeros
  // Kept until the next call, which may give it back. If it is a request, `taken_from` is its listener.
  uint64_t taken_event = 0;
  Id taken_from = 0;

  // The rest is rebuilt after a restart.
  std::set<Id> endpoints{};
  std::set<uint64_t> events{};  // by Cm::place_in_queue()
  size_t raw_endpoints = 0, queued_mads = 0, lingering_routes = 0;
  Instant next_farewell{};
};

}  // namespace madmux::cm
