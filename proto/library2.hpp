#pragma once

// Version 2 of the messages between libmadmux and the daemon; docs/library-protocol.md describes them. A
// SOCK_SEQPACKET datagram is a header and records, in host order. No structure here has padding, and each may
// grow at its end, since a body travels without its trailing zeros.

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "proto/bytes.hpp"
#include "proto/library.hpp"

namespace madmux::library2 {

using Bytes = std::vector<uint8_t>;
using library::Key;

constexpr library::Preamble kPreamble{.version = 2};
constexpr size_t kDatagramBytesMax = 32'768;
// A client sends a call only when all those this far before it are answered.
constexpr uint64_t kCallWindow = 128;
// The daemon sends no more events than these that have not been taken.
constexpr size_t kEventWindow = 256, kRequestWindow = 32;

struct Header {
  library::Preamble preamble = kPreamble;
  // To the daemon: the number of the first call. From it: the calls up to this one are answered.
  uint64_t sequence = 0;
  uint32_t sure_creates = 0;  // from the daemon: this many more IDs are well within the quotas
  uint32_t reserved = 0;
};

struct RecordHeader {
  static constexpr uint8_t kQuiet = 1;  // a call that needs a Result only if it fails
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
  // A program never sees a result of these.
  Create = 128,
  Destroy,
  Ignore,
  Take,
  Skip,
  Close,
  GiveBack,
};

constexpr bool is_call(Op op) {
  return (op > Op::Hello && op <= Op::RawSend) || (op >= Op::Create && op <= Op::GiveBack);
}
constexpr bool only_reads(Op op) {
  return op == Op::GetPort || op == Op::GetGid || op == Op::Query || op == Op::GetChannel || op == Op::Skip;
}

// Alone in the first datagram, and without a number.
struct Hello {
  static constexpr Op kType = Op::Hello;
  Key key{};                       // zero for a new context
  uint64_t events_after = 0;       // the call that has to be carried out before any event is sent
  uint64_t closing = 0;            // 1 to end the context instead
  char device[MADMUX_NAME_MAX]{};  // that the daemon must hold, if any
  Key sponsor{};  // admits a new context at the key socket: a hand-off's, or a heritable context's
  uint64_t is_heritable = 0;  // 1 to let the children of a fork() use the key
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
using Ignore = OnId<Op::Ignore>;  // destroys a request without a word, so that its sender asks again
using Disconnect = OnId<Op::Disconnect>;
using Query = OnId<Op::Query>;
using Export = OnId<Op::Export>;

struct SetOption {
  static constexpr Op kType = Op::SetOption;
  madmux_id id = 0;
  uint64_t option = 0, value = 0;
};

struct Bind {
  static constexpr Op kType = Op::Bind;
  madmux_id id = 0;
  library::BindBody wish{};
};

struct Listen {
  static constexpr Op kType = Op::Listen;
  madmux_id id = 0;
  uint32_t backlog = 0, reserved = 0;
};

struct Resolve {
  static constexpr Op kType = Op::Resolve;
  madmux_id id = 0;
  library::ResolveBody wish{};
};

template <Op op>
struct WithParams {
  static constexpr Op kType = op;
  madmux_id id = 0;
  madmux_conn_params params{};
};
using Connect = WithParams<Op::Connect>;
using Accept = WithParams<Op::Accept>;

struct Reject {
  static constexpr Op kType = Op::Reject;
  madmux_id id = 0;
  madmux_reject_params params{};
};

struct Establish {
  static constexpr Op kType = Op::Establish;
  madmux_id id = 0;
  uint64_t without_event = 0;
};

struct Import {
  static constexpr Op kType = Op::Import;
  Key hand_off{};
  madmux_id inherited = 0;  // if not 0, `hand_off` is the heritable context that has this ID
};

// Makes a request an unread one of its listener again.
struct GiveBack {
  static constexpr Op kType = Op::GiveBack;
  madmux_id id = 0, listener = 0;
};

// The last of the count starts them all.
struct AddChannel {
  static constexpr Op kType = Op::AddChannel;
  madmux_id id = 0;  // the session's
  uint32_t index = 0, count = 0;
  madmux_conn_params params{};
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
using Close = Bare<Op::Close>;

// ---- From the daemon ----

enum class Notice : uint8_t { Welcome = 1, Range, Result, Event, Withdrawal, Details, Port, PortGid };

struct Welcome {
  static constexpr Notice kType = Notice::Welcome;
  Key key{};
  int32_t error = 0;
  char socket_path[108]{};  // absolute
  library::KeySocket key_socket{};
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
  uint32_t has_descriptor = 0;  // the one that came with this datagram
  madmux_id new_id = 0;
};

struct EventRecord {
  static constexpr Notice kType = Notice::Event;
  uint64_t number = 0;
  madmux_id session = 0;  // of a channel
  madmux_event event{};
};

// An event that was sent can no longer be taken.
struct Withdrawal {
  static constexpr Notice kType = Notice::Withdrawal;
  uint64_t event = 0;
};

// The next three belong to the Result or Event that follows them.
struct Details {
  static constexpr Notice kType = Notice::Details;
  uint64_t as_of = 0;  // the last call that had been carried out
  library::QpAttrs qp_attrs{};
  madmux_info info{};
  struct {  // the GID table entry from which a UD ID reaches multicast groups
    uint32_t netdev;
    uint16_t gid_index, roce_version;
  } for_groups{};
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

  // What was left out reads as zero, and what a later version has added is passed over.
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
    return reader.header.preamble == kPreamble && trial.rest_.empty() ? std::optional(reader) : std::nullopt;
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

}  // namespace madmux::library2
