#pragma once

// The guests and peers of one script. It carries and prints their MADs, and sorts those that arrive.

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "tools/sim/end.hpp"
#include "tools/sim/faults.hpp"
#include "tools/sim/harness.hpp"
#include "tools/sim/variables.hpp"

namespace madmux::sim {

struct Outgoing {
  Envelope envelope{};
  std::shared_ptr<const QemuFrameBytes> frame{};  // a captured one, to carry the MAD in
  FrameError reply = FrameError::Ok;              // that a guest expects
};

struct Actor;
using Inbox = std::list<TimedMessage>;

struct Connection {
  Actor* actor = nullptr;
  End end{};
  Path path{};                   // by which its peer's request came
  std::vector<Outgoing> sent{};  // the last of each attribute, oldest first
  uint64_t resending = 0;        // which send is being repeated; 0 once an answer has come
  std::vector<Mad> seen{};
  Inbox inbox{};
  Clock::time_point last_message{};  // that a statement has sent or taken

  bool has_seen(const Mad& mad) const;
  const Outgoing* last_sent(Kind kind) const;
};

struct Actor {
  std::string name;
  std::vector<Gid> gids{};
  std::optional<GuestLink> link{};  // unset for a peer
  Inbox inbox{};                    // what belongs to none of its connections
  std::unordered_multimap<uint32_t, Connection*> by_id{}, by_peer_id{};
  std::unordered_set<uint32_t> other_ids{};  // that it has sent messages under
  std::unique_ptr<Faults> send_faults{}, receive_faults{};
  bool answers_repeats = false;
  Clock::time_point last_message = Clock::now();
};

// Moves to it the repeats and the withdrawal of its request that came before the script took the request.
void claim_early_mail(Connection& connection);

class Stage {
 public:
  using Print = std::function<void(const std::string& line)>;

  // With `own_port`, it shares the fabric: it takes only what names its IDs, and requests for that port.
  Stage(Harness& harness, Print print, std::optional<uint16_t> own_port);
  ~Stage();
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  Actor& add_guest(const std::string& name);
  Actor& add_peer(const std::string& name, const std::vector<Gid>& gids);
  void dial(Actor& guest);
  Actor& named(const std::string& name) { return actors_.at(name); }
  Actor* owner_of(const Gid& gid) const;
  Connection& open(Actor& actor, const Gid& gid);  // with a new comm ID
  void set_faults(Actor& actor, const FaultPlan& plan);

  void request(Actor& guest, const QemuFrameBytes& frame, FrameError expected, const std::string& what);
  void register_gid(Actor& guest, const Gid& gid, FrameError expected);
  void unregister_gid(Actor& guest, const Gid& gid, FrameError expected);
  void send(Actor& actor, const Outgoing& outgoing);
  // Sends it again at each `resend_interval`, unless that is zero, until it is answered.
  void send(Connection& connection, const Outgoing& outgoing, Wait resend_interval = {});

  // Receives and resends until `done`. False if `deadline` passes first.
  bool run_until(Clock::time_point deadline, const std::function<bool()>& done);
  void pause(Wait wait);
  void finish();  // sends what faults still hold back
  // A failure in `job` is thrown from the script's next wait.
  void watch(int fd, Scheduler::Job job) { harness_.scheduler.watch(fd, guarded(std::move(job))); }

  void print(const std::string& text) const;
  void trace(std::string_view name, const std::string& text) const;

  Wait timeout() const { return timeout_; }
  void set_timeout(Wait timeout) { timeout_ = timeout; }
  Clock::time_point deadline(std::optional<Wait> within) const {
    return Clock::now() + within.value_or(timeout_);
  }
  bool has_faults() const { return has_faults_; }
  std::vector<Wait> take_reply_latencies() { return std::exchange(reply_latencies_, {}); }

 private:
  Scheduler::Job guarded(Scheduler::Job job);
  void later(Wait wait, Scheduler::Job job);
  FrameError exchange_frame(Actor& guest, const QemuFrameBytes& frame);
  void check_reply(Actor& guest, FrameError reply, FrameError expected, const std::string& what);
  void transmit(Actor& actor, const Outgoing& outgoing);
  void resend_later(Connection& connection, Wait interval);
  bool take_from_fabric(const Envelope& envelope);
  bool is_meant_for(const Actor& peer, const Envelope& envelope) const;
  void collect(Actor& guest);
  void receive(Actor& actor, const Envelope& envelope);
  void arrive(Actor& actor, const Envelope& envelope);
  void record(const Envelope& envelope, bool sent);

  Harness& harness_;
  Print print_;
  std::optional<uint16_t> own_port_;
  Wait timeout_;
  Clock::time_point started_ = Clock::now();
  std::map<std::string, Actor> actors_;
  std::map<Gid, Actor*> peers_, guests_;
  std::deque<Connection> connections_;
  std::vector<Wait> reply_latencies_;
  std::multiset<std::tuple<Gid, uint64_t, uint64_t>> recorded_;  // and on their way to another actor
  uint64_t sends_ = 0;
  bool has_faults_ = false;
  std::exception_ptr failure_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // timers may outlast the stage
  decltype(Fabric::takers)::iterator taker_;
};

}  // namespace madmux::sim
