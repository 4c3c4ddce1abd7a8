#pragma once

// The messages between libmadmux and the daemon; docs/library-protocol.md describes them. Each is one
// SOCK_SEQPACKET datagram of a fixed size, in host order.

#include <madmux/madmux.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace madmux::library {

// How every message starts, in every version.
struct Preamble {
  uint32_t magic = 0x584d444d;  // "MDMX" on a little-endian host
  uint32_t version = 1;

  bool operator==(const Preamble&) const = default;
};

// Add only at the end.
enum class Op : uint32_t {
  Hello = 1,
  Close,
  GetPort,
  GetGid,
  Create,
  Destroy,
  SetOption,
  Bind,
  Listen,
  Resolve,
  Connect,
  Accept,
  Reject,
  Establish,
  Disconnect,
  Query,
  QpAttr,
  TakeEvent,
  Export,
  Import,
  AddChannel,
  GetChannel,
  RawCreate,
  RawRegister,
  RawUnregister,
  RawSend,
  ReturnEvent,
  Ignore,
};

// Names a context, and proves the right to it.
struct Key {
  uint64_t context;
  std::array<uint64_t, 2> token;

  bool operator==(const Key&) const = default;
};

// A hand-off is a context that only holds an exported ID. Its socket is the descriptor that is passed on.
enum class ContextRole : uint32_t { Program, HandOff, Returning };

inline std::string_view device_name(const char (&name)[MADMUX_NAME_MAX]) {
  return {name, ::strnlen(name, sizeof name)};
}

struct BindBody {
  madmux_address local, remote;
  uint64_t service_id;
};

// The rest of what the caller's routing table gives. A library that leaves it zero gets the port's defaults.
struct RouteFacts {
  uint32_t netdev;  // its index; 0 if the route stays on the host
  uint8_t hop_limit;
  uint8_t known;        // the caller has looked
  uint8_t from_source;  // the lookup was given `source`
  uint8_t has_gateway;
};

struct ResolveBody {
  madmux_address destination, source;
  madmux_address routed_source;  // what the caller's routing table gives; AF_UNSPEC for no route
  uint8_t port_num, has_path, reserved[2];
  uint64_t service_id;
  char device[MADMUX_NAME_MAX];
  madmux_path path;
  RouteFacts route;
};

struct Request {
  Preamble preamble{};
  Op op{};
  uint32_t small = 0;     // the operation's first number
  uint64_t sequence = 0;  // from 1; a repeat gets the same reply and does nothing
  madmux_id id = 0;
  uint64_t large = 0;  // and its second
  union Body {
    std::array<uint8_t, 296> bytes;
    Key key;
    uint32_t switches;
    BindBody bind;
    ResolveBody resolve;
    madmux_conn_params conn;
    madmux_reject_params reject;
    madmux_gid gid;
    madmux_datagram datagram;
    char device[MADMUX_NAME_MAX];
  } body{};
};
static_assert(sizeof(Request) == 336);

// The daemon's second socket, for those that hold a key but can no longer reach the first: they have changed
// their user or root directory. Its name is abstract, so anyone can take it while the daemon is away.
struct KeySocket {
  uint64_t name;  // 0 for none
  uint64_t uid;   // of the daemon
};

inline std::string abstract_name(const KeySocket& socket) {
  return '\0' + ("madmux-" + std::to_string(socket.name));
}

struct Welcome {
  Key key;
  ContextRole role;
  char socket_path[108];  // absolute
  KeySocket key_socket;   // of a hand-off
};

// The reply to no request, which only says that events are waiting.
constexpr uint64_t kNotificationSequence = UINT64_MAX;

using QpAttrs = std::array<madmux_qp_attr, 3>;  // INIT, RTR, RTS; the mask is 0 in one that is not known yet

struct Reply {
  Preamble preamble{};
  int32_t error = 0;
  uint32_t has_events = 0;
  uint64_t sequence = 0;
  madmux_id id = 0;
  union Body {
    std::array<uint8_t, 768> bytes;
    Welcome welcome;
    madmux_port port;
    madmux_gid_entry gid_entry;
    madmux_info info;
    madmux_qp_attr qp_attr;
    QpAttrs qp_attrs;
    madmux_event event;
  } body{};
};
static_assert(sizeof(Reply) == 800);

}  // namespace madmux::library
