#pragma once

// Programs and peers around a Host. What they see is put into words, so that an expectation is one string:
//
//   E_STATE        a call's error            REJ:28        a MAD that left, with its reason or status
//   rejected:28    an event and its status   closed!       an ID's final event
//   c0.closed!     an event of a named ID    >timewait     the new state of the ID under test
//   note(7)        a note and its token

#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <string>

#include "proto/cm.hpp"
#include "tests/unit/cm/host.hpp"

namespace madmux::cm_test {

using namespace std::chrono_literals;
using namespace library;

constexpr Gid ipv4(uint8_t last) { return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, last}}; }
constexpr Gid kHost = ipv4(1), kPeer = ipv4(2), kSecondAddress = ipv4(11), kGuest = ipv4(101);
constexpr uint16_t kPort = 7471;
constexpr uint32_t kAlice = 1000, kBob = 1001, kQpn = 0x51;

// One end of a connection in somebody else's CM. It states Linux's timeouts, but only two retries.
struct Peer {
  uint32_t id = 0x1111, qpn = 0x77;
  Gid gid = kPeer;
  uint64_t guid = 0xbeef;
  uint64_t sender = kFabric;
  Gid host = kHost;
  uint16_t port = kPort;
  uint32_t host_id = 0, host_qpn = kQpn;

  Mad message(Kind kind) const;
  void learn(const Mad& mad);  // from the host's REQ, REP or SIDR_REQ
};

struct Program {
  uint64_t context = 0;
};

// A hand-off, an event channel or a door, as the holder of its descriptor knows it.
struct Descriptor {
  uint64_t context = 0, cookie = 0;
};

// Sessions have two channels, "c0" and "c1"; those that are growing have two more.
enum class Stage {
  Idle,
  Bound,
  Listening,
  Resolved,
  Connecting,
  Responded,
  Requested,
  Accepted,
  Established,
  Served,  // established, at the passive end
  Disconnecting,
  PeerClosed,  // this and the next with MADMUX_OPT_TIMEWAIT_EVENT
  Timewait,
  Closed,
  SidrSent,
  SidrRequested,
  SessionConnecting,
  SessionHalfAnswered,
  SessionResponded,
  SessionUp,
  SessionGrowing,
  SessionDisconnecting,
};

Call request(Op op, madmux_id id);  // with zeros for the rest
Bind bind_to(madmux_id id, const Gid& local, uint16_t port = kPort, const Gid& remote = {});
Resolve resolve_to(madmux_id id, const Gid& destination = kPeer);
Call import_from(const Descriptor& from, madmux_id which = 0, const Descriptor& to = {});
Call export_of(madmux_id id);

template <typename Body>
Body with_qp(Body body, uint32_t qpn = kQpn) {
  body.params.qp_num = qpn;
  return body;
}

template <typename Body>
Body with_gid(Body body, const Gid& gid) {
  std::ranges::copy(gid.bytes, body.gid.raw);
  return body;
}

uint64_t new_cookie();

// Passes one end of a new socket pair, and names the other.
template <typename Body>
Call with_socket(Body body) {
  body.cookie = new_cookie();
  Call call(body);
  call.cookie = new_cookie();
  return call;
}

class Scene {
 public:
  // With `restarts`, the daemon is killed and restored before every call, MAD and timer. Nobody may notice.
  explicit Scene(bool restarts, HostLimits limits = {});
  Scene(bool restarts, Stage stage) : Scene(restarts) { reach(stage); }
  ~Scene();  // everybody leaves, and nothing may stay behind

  Program& open(uint32_t uid = kAlice);
  Descriptor open_event_channel();
  Descriptor give(madmux_id which);  // to a new hand-off
  uint64_t add_guest(const Gid& gid, uint32_t uid = kBob);
  void reach(Stage stage);

  // These only act, and leave MADs and events to be looked at later.
  Reply call(const Call& request) { return call(*program, request); }
  Reply call(const Program& caller, const Call& request);
  Reply must(const Call& request);
  madmux_id create(uint16_t space = MADMUX_PS_TCP);  // with two retries
  madmux_id listen(uint32_t backlog = 0, uint16_t space = MADMUX_PS_TCP);
  void add_channels(unsigned count);  // to `id`, each with a name and a place in `peers`
  void send(const Peer& from, const Mad& mad);
  void pass(Time time);
  std::deque<test::HeardEvent>& waiting_events();
  madmux_event take_event();  // there must be one
  std::vector<Output> take_mads();
  Mad take_mad();  // there must be exactly one

  // These act, and say what came of it.
  std::string after(const Call& request);
  std::string after(const Peer& from, Kind kind) { return after(from, from.message(kind)); }
  std::string after(const Peer& from, const Mad& mad);
  std::string news();
  // "6.4s REQ, 12.9s ...", until an hour has passed or `id` has ended. It leaves out the last words to the
  // peer.
  std::string timeline();

  std::string state_of(madmux_id other);                    // "gone" if `program` has no such ID
  madmux_qp_attr qp_attr(madmux_id which, uint32_t state);  // its mask is 0 if there is none
  size_t room();                      // how many more IDs `program` can create, up to 20
  void hand_over(Program& receiver);  // `id`, after which the receiver is `program`

  Host host;
  Program* program = nullptr;  // who makes the calls, and takes the events
  Descriptor event_channel;    // if set, it owns new IDs, and the events are read from it
  Descriptor opened;           // by the latest call that passed a socket
  madmux_id id = 0, listener = 0;
  Peer peer;
  std::vector<madmux_id> channels;
  std::vector<Peer> peers;
  std::map<madmux_id, std::string> names;

 private:
  void maybe_restart();
  void reach_active(Stage stage);
  void reach_passive(Stage stage);
  void reach_session(Stage stage);
  std::string mad_words();
  std::string event_words();

  bool restarts_;
  std::deque<Program> programs_;
  std::vector<uint64_t> guests_, hand_offs_;
  std::string last_state_ = "gone";
};

// Runs each TEST_P of a suite with and without restarts.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name
#define CM_SUITE(Name)                                \
  using Name = testing::TestWithParam<bool>;          \
  INSTANTIATE_TEST_SUITE_P(Cm, Name, testing::Bool(), \
                           [](const auto& mode) { return mode.param ? "Restarting" : "Steady"; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace madmux::cm_test
