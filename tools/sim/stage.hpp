#pragma once

// The actors of a script and their sockets. It carries and prints MADs, and sorts those that arrive.

#include <functional>
#include <memory>
#include <unordered_map>

#include "tools/sim/end.hpp"
#include "tools/sim/script.hpp"

namespace madmux::sim {

struct StageSettings {
  std::string guest_socket{};
  std::string wire_socket{};
  Wait timeout = std::chrono::seconds(10);
  bool quiet = false;
};

struct Outgoing {
  Envelope envelope{};
  std::optional<QemuFrameBytes> frame{};  // a captured one, to carry the MAD in
  FrameError reply = FrameError::Ok;      // that a guest expects
};

struct Actor;

struct Connection {
  Actor* actor = nullptr;
  End end{};
  std::optional<Outgoing> last_sent{};
  Wait resend_interval{};  // zero once an answer has come
  std::vector<Mad> seen{};
  std::deque<Envelope> inbox{};
};

struct Actor {
  std::string name;
  std::vector<Gid> gids{};
  std::optional<GuestLink> link{};  // unset for a peer
  std::deque<Envelope> inbox{};     // what belongs to none of its connections
  std::unordered_multimap<uint32_t, Connection*> by_id{}, by_peer_id{};
};

class Stage {
 public:
  explicit Stage(StageSettings settings);

  Actor& add_guest(const std::string& name);
  Actor& add_peer(const std::string& name, const std::vector<Gid>& gids);
  void dial(Actor& guest);
  Actor* find(const std::string& name);
  Actor* owner_of(const Gid& gid);
  Connection& open(Actor& actor, const Gid& gid);  // with a new comm ID

  void request(Actor& guest, const QemuFrameBytes& frame, FrameError expected, const std::string& what);
  void register_gid(Actor& guest, const Gid& gid, FrameError expected);
  void unregister_gid(Actor& guest, const Gid& gid, FrameError expected);
  void send(Actor& actor, const Outgoing& outgoing);
  // Sends it again at each `resend_interval`, unless that is zero, until the connection receives something.
  void send(Connection& connection, const Outgoing& outgoing, Wait resend_interval = {});

  // Receives and resends until `done`. False if `deadline` passes first.
  bool run_until(Clock::time_point deadline, const std::function<bool()>& done);
  void print(const std::string& text) const;

  Wait timeout() const { return settings_.timeout; }
  void set_timeout(Wait timeout) { settings_.timeout = timeout; }
  std::vector<Wait> take_reply_latencies() { return std::exchange(reply_latencies_, {}); }

 private:
  Actor& add(const std::string& name);
  void trace(const Actor& actor, const std::string& text) const;
  void collect(Actor& actor);
  void arrive(Actor& actor, const Envelope& envelope);
  void resend_due();
  void sleep_until(Clock::time_point deadline);

  StageSettings settings_;
  Clock::time_point started_ = Clock::now();
  std::unique_ptr<WireLink> wire_;
  std::map<std::string, Actor> actors_;
  std::map<Gid, Actor*> peers_;
  std::deque<Connection> connections_;
  std::multimap<Clock::time_point, Connection*> resends_;
  std::vector<Wait> reply_latencies_;
  uint32_t next_id_;
};

}  // namespace madmux::sim
