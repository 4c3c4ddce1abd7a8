#pragma once

// What the core asks of the kernel's CM, and what it hears back. src/kernel_cm carries it out.

#include "src/core/programs/endpoint.hpp"

namespace madmux::kernel {

using Key = uint64_t;     // the core's name for a kernel ID, which is never reused
using Number = uint32_t;  // the kernel's, which is reused at once
constexpr Number kNoNumber = UINT32_MAX;
constexpr uid_t kNobody = static_cast<uid_t>(-1);  // pays for a request that has no listener yet

// Saved, so add only at the end.
enum class Verb : uint8_t {
  Adopt,    // from the event channel of an earlier run
  Inspect,  // a new request
  Describe,
  Bind,
  Listen,
  ResolveAddress,
  ResolveRoute,
  Connect,
  Accept,
  Confirm,  // a response, by an RTU
  Notify,   // that data has come
  Reject,
  Disconnect,
  Destroy,
};

// Who has named a QP. The kernel takes its number on trust: on iWARP it would connect that QP, and elsewhere
// the peer would drop that QP's connection as stale. So Connect and Accept fail if it is another user's.
struct QpNamer {
  uid_t user = 0;  // root may name any
  pid_t pid = 0;
};
constexpr int kForeignQp = -1;  // that error, which is no errno

struct Command {
  Verb verb = Verb::Adopt;
  Key key = 0;
  Number number = kNoNumber;
  uint64_t lane = 0;  // the commands of one lane run one at a time, in order
  uid_t user = kNobody;
  uint16_t port_space = 0;
  uint8_t qp_type = 0;
  ConnParams params{};  // of Inspect, the peer's
  uint8_t reason = 0;   // of Reject

  // Bind and ResolveAddress. Listen has a TOS too, and Inspect its listener's port.
  // The Schedule goes by `remote`.
  cm::Address local{}, remote{};
  bool is_bound = false;  // or else the kernel picks another port if it has given this one away
  uint8_t tos = 0, ack_timeout = cm::Options::kFromPath;
  bool has_tos = true;  // or else the host's default counts, which only the kernel knows
  uint32_t flow_label = 0;

  // ResolveRoute takes this path, and asks no subnet administrator, if it has an MTU.
  madmux_path path{};
  uint16_t pkey = 0;  // these two are what an AF_IB address has beside its GID
  uint64_t service_id = 0;

  // Connect fails unless the kernel has chosen the same, since the QP is there.
  uint32_t device_index = 0;
  uint8_t port_number = 0;
  bool is_iwarp = false;
  QpNamer namer{};

  ClientId released_by = kNoClient;  // of a claim's Destroy: the context that waits for its port to be free

  // Such a Destroy has the service ID of the port that the connection holds.
  bool ends_bound_connection() const { return verb == Verb::Destroy && is_bound; }
  bool is_transient() const { return verb == Verb::Adopt; }
  Key subject() const { return key; }
  static void members(auto& io, auto& self) {
    io(self.verb, self.key, self.number, self.lane, self.user, self.port_space, self.qp_type,
       self.params.held());
    io(self.reason, self.local, self.remote, self.is_bound, self.tos, self.ack_timeout, self.flow_label);
    io(self.device_index, self.port_number, self.is_iwarp, self.namer.user, self.namer.pid);
    if (io.version() >= 4)
      io(self.has_tos, self.path, self.released_by, self.params.more, self.pkey, self.service_id);
  }
};

struct Facts {
  uint32_t device_index = 0;
  uint8_t port_number = 0;
  cm::Address local{}, remote{};
  madmux_path path{};
  library::QpAttrs qp_attrs{};  // with a mask of 0 where the kernel has none
  uint64_t node_guid = 0;
};

struct Answer {
  uint64_t serial = 0;  // of the command
  int error = 0;        // an errno
  Facts facts{};        // of Inspect and Describe
};

struct CmEvent {
  uint64_t serial = 0;  // rises for as long as the host is up
  CmEventType type{};
  Key key = 0;                // of a request, its listener's
  Number number = kNoNumber;  // of a request, its own
  int status = 0;             // a reason from the peer, or a negative errno
  ConnParams params{};
  std::optional<uint8_t> gid_index{};  // of a SIDR answer: the entry that its address handle sends from
};

// What the last run has left.
struct PreviousRun {
  bool has_ids = false;            // its event channels have been kept open
  std::vector<uint64_t> done{};    // commands that succeeded, whether or not that was saved
  std::optional<CmEvent> event{};  // the last that was read, likewise
  bool omits_destroys = false;     // from `done`, as release 0.1.0 does
};

// None of these may wait, or call back.
class Device {
 public:
  virtual ~Device() = default;

  virtual Number create(Key key, uint16_t port_space, uint8_t qp_type) = 0;  // kNoNumber if it fails
  // Whether its peer has given up this request, of which the kernel sends no event.
  virtual bool is_withdrawn(Number number) = 0;
  virtual void submit(uint64_t serial, const Command& command) = 0;
};

}  // namespace madmux::kernel
