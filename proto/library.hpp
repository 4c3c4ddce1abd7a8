#pragma once

// The messages between the daemon and its own library; docs/library-protocol.md describes them. A
// SOCK_SEQPACKET datagram is a header and records, in host order. No structure here has padding, and a body
// travels without its trailing zeros. The protocol is private: any change to it raises the version.

#include <madmux/madmux.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "proto/bytes.hpp"
#include "proto/private_data.hpp"

namespace madmux::library {

using Bytes = std::vector<uint8_t>;

// How every datagram starts, in every version.
struct Preamble {
  uint32_t magic = 0x584d444d;  // "MDMX" on a little-endian host
  uint32_t version = 5;

  bool operator==(const Preamble&) const = default;
};

constexpr size_t kDatagramBytesMax = 32'768, kCallsPerDatagramMax = 128;
// The daemon sends no more events than these that have not been taken.
constexpr size_t kEventWindow = 256, kRequestWindow = 32;

inline std::string_view device_name(const char (&name)[MADMUX_NAME_MAX]) {
  return {name, ::strnlen(name, sizeof name)};
}

// Of librdmacm's AF_IB addresses, which are GIDs of an InfiniBand port whatever else they look like.
struct NativeFacts {
  uint32_t is_set, pkey;
};

struct BindBody {
  madmux_address local, remote;
  uint64_t service_id;
  NativeFacts native{};
};

// The rest of what the caller's routing table gives. Where it is zero, the port's defaults count.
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
  uint8_t port_num, has_path;
  // librdmacm's two steps on InfiniBand. The first asks no subnet administrator, and the second does so for
  // an ID that is resolved already.
  enum Again : uint8_t { kNo, kAndWait, kOrGiveAgain };  // the last gives MADMUX_E_AGAIN in place of waiting
  uint8_t address_only, again;
  uint64_t service_id;
  char device[MADMUX_NAME_MAX];
  madmux_path path;
  RouteFacts route;
  NativeFacts native;
};

using QpAttrs = std::array<madmux_qp_attr, 3>;  // INIT, RTR, RTS; the mask is 0 in one that is not known yet

struct Header {
  Preamble preamble{};
  // To the daemon: the number of the first call. From it: the calls up to this one are answered.
  uint64_t sequence = 0;
  uint32_t sure_creates = 0;  // from the daemon: this many more IDs are well within the quotas
  uint32_t reserved = 0;
};

struct RecordHeader {
  static constexpr uint8_t kQuiet = 1;  // a call that needs a Result only if it fails
  // Its failure is a note for its ID, and so is a Resolve's success. Only a Create gets a Result as well.
  static constexpr uint8_t kNoted = 2;
  uint8_t type = 0;
  uint8_t flags = 0;
  uint16_t size = 0;
};

// ---- From the client ----

enum class Op : uint8_t {
  Hello = MADMUX_CALL_OPEN,
  GetPort = MADMUX_CALL_GET_PORT,
  GetGid = MADMUX_CALL_GET_GID,
  SetOption = MADMUX_CALL_SET_OPTION,
  Bind = MADMUX_CALL_BIND,
  Listen = MADMUX_CALL_LISTEN,
  Resolve = MADMUX_CALL_RESOLVE,
  Connect = MADMUX_CALL_CONNECT,
  Accept = MADMUX_CALL_ACCEPT,
  Reject = MADMUX_CALL_REJECT,
  Establish = MADMUX_CALL_ESTABLISH,
  Disconnect = MADMUX_CALL_DISCONNECT,
  Query = MADMUX_CALL_QUERY,
  Export = MADMUX_CALL_EXPORT,
  Import = MADMUX_CALL_IMPORT,
  AddChannel = MADMUX_CALL_SESSION_CONNECT,
  GetChannel = MADMUX_CALL_SESSION_CHANNEL,
  RawCreate = MADMUX_CALL_RAW_CREATE,
  RawRegister = MADMUX_CALL_RAW_REGISTER,
  RawUnregister = MADMUX_CALL_RAW_UNREGISTER,
  RawSend = MADMUX_CALL_RAW_SEND,
  Join = MADMUX_CALL_JOIN,
  // A program never sees a result of these.
  Create = 128,
  Destroy,
  Take,
  Skip,
  OpenEventChannel,
  OpenDoor,
  CheckEventChannel,
  Note,
  Knock,
  Leave,
};

constexpr bool is_call(Op op) {
  return (op > Op::Hello && op <= Op::Join) || (op >= Op::Create && op <= Op::Note) || op == Op::Leave;
}
constexpr bool only_reads(Op op) {
  return op == Op::GetPort || op == Op::GetGid || op == Op::Query || op == Op::GetChannel || op == Op::Skip ||
         op == Op::CheckEventChannel;
}

// Alone in the first datagram, and without a number.
struct Hello {
  static constexpr Op kType = Op::Hello;
  char device[MADMUX_NAME_MAX]{};  // that the daemon must hold, if any
};

struct GetPort {
  static constexpr Op kType = Op::GetPort;
  uint64_t index = 0;
};

struct GetGid {
  static constexpr Op kType = Op::GetGid;
  uint32_t port_index = 0, index = 0;
};

struct Create {
  static constexpr Op kType = Op::Create;
  madmux_id id = 0;  // the next of a Range, or 0 to let the daemon choose
  uint16_t port_space = 0, qp_type = 0;
  uint32_t switches = 0;  // 1 << option, for each option that starts as 1
  uint64_t user_data = 0;
  uint64_t event_channel = 0;  // that is to own it, in place of the caller
};

// The library has to know too, since it does not wait for the daemon's verdict.
constexpr bool can_create(uint32_t port_space, uint32_t qp_type) {
  constexpr std::array<uint32_t, 5> kSpaces{MADMUX_PS_SERVICE, MADMUX_PS_IPOIB, MADMUX_PS_TCP, MADMUX_PS_UDP,
                                            MADMUX_PS_IB};
  constexpr std::array<uint32_t, 6> kTypes{MADMUX_QP_DEFAULT, MADMUX_QP_RC,       MADMUX_QP_UC,
                                           MADMUX_QP_UD,      MADMUX_QP_XRC_SEND, MADMUX_QP_XRC_RECV};
  return std::ranges::count(kSpaces, port_space) > 0 && std::ranges::count(kTypes, qp_type) > 0;
}

template <Op op>
struct OnId {
  static constexpr Op kType = op;
  madmux_id id = 0;
};
using Destroy = OnId<Op::Destroy>;
using Disconnect = OnId<Op::Disconnect>;
using Query = OnId<Op::Query>;

// The next three come with one end of a new socket pair, which becomes a context. The caller keeps the other
// end, whose SO_COOKIE it names: whoever shows that end later may take the context's IDs.
struct Export {
  static constexpr Op kType = Op::Export;
  madmux_id id = 0;
  uint64_t cookie = 0;
};

template <Op op>
struct Open {
  static constexpr Op kType = op;
  uint64_t cookie = 0;
};
using OpenEventChannel = Open<Op::OpenEventChannel>;
using OpenDoor = Open<Op::OpenDoor>;

// Gives MADMUX_E_UNKNOWN_ID once every copy of its descriptor is closed, and its IDs have ended. It has to be
// first in its datagram, as any call with a descriptor has.
struct CheckEventChannel {
  static constexpr Op kType = Op::CheckEventChannel;
  uint64_t event_channel = 0;
};

// Queues a MADMUX_EVENT_RESULT for the ID, with the token as its `channel_index`. That is how the preload
// makes an event channel readable for an event of its own making.
struct Note {
  static constexpr Op kType = Op::Note;
  madmux_id id = 0;
  uint32_t token = 0;
  // If not 0, the note waits until this neighbour has answered, or at most so long: its status is then
  // ETIMEDOUT. The ID's next Note ends the wait.
  uint32_t timeout_ms = 0;
  madmux_gid neighbour{};  // IPv4 as ::ffff:a.b.c.d
  uint32_t netdev = 0;
  // What the ID is resolving, so that the operator can be told whom it has failed to reach.
  uint32_t peer_port = 0;
  madmux_gid peer{};
  static constexpr uint32_t kPath =
      UINT32_MAX;  // as `netdev`: it waits for the path that a Resolve has asked for
};

struct SetOption {
  static constexpr Op kType = Op::SetOption;
  madmux_id id = 0;
  uint64_t option = 0, value = 0;
  uint64_t keeps_path = 0;  // 1 once librdmacm has resolved the route, which no later option changes
};

struct Bind {
  static constexpr Op kType = Op::Bind;
  madmux_id id = 0;
  BindBody wish{};
  uint64_t without_privilege = 0;  // 1 if the caller has given up the right to low ports that it opened with
};

struct Listen {
  static constexpr Op kType = Op::Listen;
  madmux_id id = 0;
  uint32_t backlog = 0, reserved = 0;
};

struct Resolve {
  static constexpr Op kType = Op::Resolve;
  madmux_id id = 0;
  ResolveBody wish{};
};

template <Op op>
struct WithParams {
  static constexpr Op kType = op;
  madmux_id id = 0;
  ConnParams params{};
};
using Connect = WithParams<Op::Connect>;
using Accept = WithParams<Op::Accept>;

struct Reject {
  static constexpr Op kType = Op::Reject;
  madmux_id id = 0;
  RejectParams params{};
};

struct Establish {
  static constexpr Op kType = Op::Establish;
  madmux_id id = 0;
  uint64_t without_event = 0;
};

// It comes with the descriptor of the context `from`, unless that is one of the caller's own event channels.
struct Import {
  static constexpr Op kType = Op::Import;
  uint64_t from = 0;
  madmux_id which = 0;         // of an event channel's IDs; 0 for what a hand-off holds
  uint64_t event_channel = 0;  // that is to own it, in place of the caller
};

// The last of the count starts them all.
struct AddChannel {
  static constexpr Op kType = Op::AddChannel;
  madmux_id id = 0;  // the session's
  uint32_t index = 0, count = 0;
  ConnParams params{};
};

struct GetChannel {
  static constexpr Op kType = Op::GetChannel;
  madmux_id id = 0;
  uint32_t index = 0, reserved = 0;
};

struct RawCreate {
  static constexpr Op kType = Op::RawCreate;
  uint64_t user_data = 0;
  uint32_t port_num = 0, reserved = 0;
  char device[MADMUX_NAME_MAX]{};
};

template <Op op>
struct WithGid {
  static constexpr Op kType = op;
  madmux_id id = 0;
  madmux_gid gid{};
};
using RawRegister = WithGid<Op::RawRegister>;
using RawUnregister = WithGid<Op::RawUnregister>;

struct RawSend {
  static constexpr Op kType = Op::RawSend;
  madmux_id id = 0;
  madmux_datagram datagram{};
};

struct GroupBody {
  madmux_address address;
  // With one, each answer of the subnet administrator is a note whose `info` is the madmux_group. Without,
  // the call waits for the first, which comes in Details.
  uint32_t token;
  uint32_t send_only, is_native;
};

// Only on InfiniBand.
template <Op op>
struct WithGroup {
  static constexpr Op kType = op;
  madmux_id id = 0;
  GroupBody wish{};
};
using Join = WithGroup<Op::Join>;
using Leave = WithGroup<Op::Leave>;

// The program has got this event.
struct Take {
  static constexpr Op kType = Op::Take;
  uint64_t event = 0;
};

template <Op op>
struct Bare {
  static constexpr Op kType = op;
  uint64_t reserved = 0;
};
using Skip = Bare<Op::Skip>;  // in the place of a call that was given up before it was sent
// Sent on a hand-off or a door, with a socket that the daemon then treats as if it had been dialled.
using Knock = Bare<Op::Knock>;

// ---- From the daemon ----

enum class Notice : uint8_t { Welcome = 1, Range, Result, Event, Withdrawal, Details, Port, PortGid, Ticket };

using SocketPath = std::array<char, 112>;  // the daemon's, and absolute

// The answer to a Hello. Each later run of the daemon sends another, and then the untaken events again.
struct Welcome {
  static constexpr Notice kType = Notice::Welcome;
  int32_t error = 0;
  uint32_t reserved = 0;
  SocketPath socket_path{};
};

// The one message in a hand-off's socket. It is only ever peeked at, and is no secret.
struct Ticket {
  static constexpr Notice kType = Notice::Ticket;
  uint64_t hand_off = 0;
  SocketPath socket_path{};
};

// Numbers that the client may give to its new IDs, in rising order.
struct Range {
  static constexpr Notice kType = Notice::Range;
  madmux_id first = 0, end = 0;
};

struct Result {
  static constexpr Notice kType = Notice::Result;
  uint64_t sequence = 0;
  uint64_t user_data = 0;  // of the call's ID
  int32_t error = 0;
  uint32_t reserved = 0;
  madmux_id new_id = 0;  // or the number of a new context
};

struct EventRecord {
  static constexpr Notice kType = Notice::Event;
  uint64_t number = 0;
  madmux_id session = 0;  // of a channel
  madmux_event event{};
  MoreConnData more{};  // of `event.conn`
};

// An event that was sent can no longer be taken.
struct Withdrawal {
  static constexpr Notice kType = Notice::Withdrawal;
  uint64_t event = 0;
};

// The next three belong to the Result or Event that follows them. On an event channel, the Event is first.
struct Details {
  static constexpr Notice kType = Notice::Details;
  uint64_t as_of = 0;  // the last call that had been carried out
  QpAttrs qp_attrs{};
  madmux_info info{};
  struct {  // the GID table entry from which a UD ID reaches multicast groups
    uint32_t netdev;
    uint16_t gid_index, roce_version;
  } for_groups{};
  uint64_t private_data_room = 0;  // in its Connect, or in its Accept if it is a request
  MoreConnData more{};             // of `info.peer`
  GroupBody joined{};              // these two answer a Join
  madmux_group group{};
};

struct Port {
  static constexpr Notice kType = Notice::Port;
  madmux_port port{};
};

struct PortGid {
  static constexpr Notice kType = Notice::PortGid;
  madmux_gid_entry entry{};
};

// ---- Writing and reading ----

template <typename Value>
void append_bytes(Bytes& to, const Value& value, size_t size = sizeof(Value)) {
  const size_t start = to.size();
  to.resize(start + size);
  std::memcpy(to.data() + start, &value, size);
}

template <typename Body>
void append_record(Bytes& to, const Body& body, uint8_t flags = 0) {
  constexpr size_t kWord = sizeof(uint64_t);
  static_assert(sizeof body % kWord == 0);
  size_t size = sizeof body;
  for (uint64_t last = 0; size > 0; size -= kWord) {
    std::memcpy(&last, reinterpret_cast<const uint8_t*>(&body) + size - kWord, kWord);
    if (last != 0) break;
  }
  append_bytes(to, RecordHeader{static_cast<uint8_t>(Body::kType), flags, static_cast<uint16_t>(size)});
  append_bytes(to, body, size);
}

template <typename Body>
Bytes datagram_of(const Body& body, uint64_t sequence = 0) {
  Bytes datagram;
  append_bytes(datagram, Header{.sequence = sequence});
  append_record(datagram, body);
  return datagram;
}

struct Record {
  RecordHeader header;
  std::span<const uint8_t> body;

  template <typename Body>
  bool is() const {
    return header.type == static_cast<uint8_t>(Body::kType);
  }
  // What was left out reads as zero.
  template <typename Body>
  Body as() const {
    return value_of<Body>(body);
  }
};

class Reader {
 public:
  // Nothing unless it is a header of this version and whole records.
  static std::optional<Reader> of(std::span<const uint8_t> datagram) {
    Reader reader;
    if (datagram.size() < sizeof(Header) || datagram.size() > kDatagramBytesMax) return std::nullopt;
    reader.header = value_of<Header>(datagram);
    reader.rest_ = datagram.subspan(sizeof(Header));
    Reader trial = reader;
    while (trial.next()) ++reader.count;
    return reader.header.preamble == Preamble{} && trial.rest_.empty() ? std::optional(reader) : std::nullopt;
  }

  std::optional<Record> next() {
    const auto head = value_of<RecordHeader>(rest_);
    if (rest_.size() < sizeof head + head.size) return std::nullopt;
    const Record record{head, rest_.subspan(sizeof head, head.size)};
    rest_ = rest_.subspan(sizeof head + head.size);
    return record;
  }

  Header header;
  size_t count = 0;  // of records

 private:
  std::span<const uint8_t> rest_;
};

// The datagram's first record, if it is of that type.
template <typename Body>
std::optional<Body> first_record(std::span<const uint8_t> datagram) {
  const auto record =
      datagram.size() > sizeof(Header) && datagram[sizeof(Header)] == static_cast<uint8_t>(Body::kType)
          ? Reader::of(datagram).value_or(Reader{}).next()
          : std::nullopt;
  return record ? std::optional(record->template as<Body>()) : std::nullopt;
}

// Why a datagram from the daemon could not be read.
inline int diagnose(std::span<const uint8_t> datagram) {
  const auto theirs = value_of<Preamble>(datagram);
  const bool is_ours = datagram.size() >= sizeof theirs && theirs.magic == Preamble{}.magic;
  return is_ours && theirs != Preamble{} ? MADMUX_E_VERSION : MADMUX_E_PROTOCOL;
}

}  // namespace madmux::library
