#pragma once

#include <array>
#include <deque>
#include <list>
#include <map>
#include <set>
#include <unordered_map>

#include "src/core/handshake/round_trip.hpp"
#include "src/core/programs/endpoint.hpp"

namespace madmux::cm {

// Lets a program's messages to one peer out as fast as that peer answers them, so that a storm overruns
// neither the port's queue nor the peer's 512 receive buffers. It knows a message by its connection's ID,
// since a connection has one at a time. Nothing here is saved.
//
// A message is in flight until it is answered. It is overtaken once a later one has been answered, which
// tells a loss from a peer that is working through its queue.
class Pacer {
 public:
  static constexpr size_t kLeastShare = 16;    // programs share a peer's window equally, down to this
  static constexpr size_t kProbes = 4;         // early repeats to a peer that answers nothing
  static constexpr size_t kPeersKnown = 4096;  // whose round trips are remembered
  // A peer may be dead, or hold requests until it has them all. When it has been silent for kPatience,
  // a message counts only for kCountedInSilence.
  static constexpr Duration kPatience = std::chrono::seconds(1);
  static constexpr Duration kCountedInSilence = std::chrono::milliseconds(100);

  // Answers that take this much longer than the quickest have waited in a queue, the peer's or our own. Each
  // narrows the window, since a queue of seconds would fill up with the peer's repeats.
  static constexpr Duration kLongestQueueing = std::chrono::milliseconds(200);

  // Earlier ones go first: what has been begun is finished before more is begun. A follow-up is a REP or
  // DREQ.
  enum Priority : uint8_t { kRepeat, kRtu, kFollowUp, kRequest, kPriorities };

  explicit Pacer(const size_t& window) : window_(window) {}

  // Makes a message wait. If it may `hurry` and its turn has come, this returns true: send it now.
  bool queue(Id id, ClientId program, const Gid& peer, Priority priority, bool hurry, Instant now);
  bool is_waiting(Id id) const;
  bool is_busy(Id id) const;  // whether it is one of many to its peer, or that peer is slow
  Id find_next(Instant now);  // one whose turn has come, or 0
  Instant next_deadline() const { return reviews_.empty() ? Instant::max() : reviews_.begin()->first; }

  // These three end a message's wait. The first gives the time that its answer should take at most.
  Duration sent(Id id, bool is_repeat, Instant now);
  void withdraw(Id id);               // the peer has it already, and will answer later
  void inherit(Id id, Instant now);   // the last run of the daemon has sent it
  void sent_rtu(Id id, Instant now);  // which has no answer, and is in flight for one round trip

  // These ignore an unknown ID.
  void answered(Id id, Instant now);
  void remove(Id id);
  // How much longer a message should go unrepeated, because nothing suggests that it is lost. May be zero.
  Duration put_off_repeat(Id id, Instant now);

 private:
  using LaneKey = std::pair<Gid, ClientId>;
  struct Lane;
  struct Message {
    Id id;
    Lane* lane;
    std::list<Message>* list;  // of its lane, that it is in
    uint64_t number = 0;       // in the order of sending; 0 if this run has not sent it
    Instant sent_at{};
    bool is_repeat = false, is_follow_up = false;
  };
  using Messages = std::list<Message>;
  // One program's messages to one peer.
  struct Lane {
    LaneKey key;
    const size_t* sharers = nullptr;  // the lanes to that peer
    std::array<Messages, kPriorities> waiting{};
    Messages in_flight{}, overdue{};
    std::deque<std::pair<uint64_t, Instant>> rtus{};  // in flight: the number, and when it was sent
    size_t messages = 0, probes = 0, follow_ups_in_flight = 0;
    uint64_t last_answered = 0;  // the highest number, among those that were not repeated
    Instant heard_at{};          // the last answer, or when there began to be something to answer
    RoundTrip round_trip{};
    Duration quickest = Duration::max();
    size_t narrowing = 0;  // of its window
    Instant review_at = Instant::max();
  };

  Lane& lane_for(const LaneKey& key);
  static void move(Messages::iterator message, Messages& to);
  static Instant end_of_flight(const Lane& lane, const Message& message);
  static Instant end_of_first_rtu(const Lane& lane);
  const Message* next_to_leave(const Lane& lane) const;  // null if none has room
  static void retire(Lane& lane, Instant now);
  Instant next_review(const Lane& lane) const;
  void schedule(Lane& lane);
  void remember(const Lane& lane);

  const size_t& window_;
  std::map<LaneKey, Lane> lanes_;
  std::map<Gid, size_t> sharers_;
  std::unordered_map<Id, Messages::iterator> messages_;
  std::set<std::pair<Instant, LaneKey>> reviews_;  // one may be early, which costs less than moving it
  std::map<Gid, RoundTrip> round_trips_;
  uint64_t sends_ = 0;
};

}  // namespace madmux::cm
