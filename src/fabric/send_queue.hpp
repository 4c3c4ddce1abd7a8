#pragma once

#include <list>
#include <map>
#include <memory_resource>
#include <unordered_map>
#include <vector>

#include "proto/cm.hpp"
#include "src/core/common/maps.hpp"
#include "src/core/common/reason.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

struct Outbound {
  ClientId sender = kNoClient;
  Envelope envelope{};
};

// Decides which MAD a sender thread takes next. It has no threads or clock of its own.
//
// One thread at a time serves a peer, which keeps each client's MADs to it in order; clients take turns.
// A write to a peer that does not answer blocks for a second, so peers are ranked by what is known of
// them, and the lower ranks may occupy only part of the threads.
//
// MADs for a peer that answers, and for which nothing else waits, are prompt: they skip all that, and the
// thread that pushed them may write them in their order of arrival.
class SendQueue {
 public:
  explicit SendQueue(size_t threads) : threads_(threads) {}

  // False if the client has `limit` MADs waiting already.
  bool push(const Outbound& outbound, size_t limit, Instant now);
  bool has_work() const { return next_rank() != kRankCount; }
  Outbound take();  // needs has_work()
  bool has_prompt_work() const { return prompt_done_ < prompt_.size(); }
  Outbound take_prompt();                             // one at a time
  void line_up_prompt(Instant now);                   // makes them work for take()
  void put_back(const Outbound& taken, Instant now);  // in place of finish()
  // Ends what take() began. If the peer was unreachable, returns the rest of that client's MADs to it:
  // each would block as long, and their senders retry anyway.
  std::vector<Outbound> finish(const Outbound& taken, Refusal result, Instant now);
  void heard_from(const Gid& peer, Instant now);
  size_t size() const { return size_ + prompt_.size() - prompt_done_; }  // including those being sent

 private:
  enum Rank : uint8_t { kAnswering, kUnknown, kFailing, kRankCount };
  struct Flow {
    ClientId sender;
    std::list<Envelope> mads;
  };
  // Peers that wait for a thread, by their sponsor.
  struct Line {
    ClientId sender;
    std::list<Gid> peers;
  };
  struct Peer {
    std::list<Flow> flows;  // the one whose turn it is comes first
    std::unordered_map<ClientId, std::list<Flow>::iterator> flow_of;
    ClientId sponsor = kNoClient;  // one with a flow, and few MADs to others
    Rank rank = kUnknown;          // while it waits or is served
    bool busy = false;
    std::list<Gid>::iterator place;  // in its line, unless busy
  };
  struct Tier {
    std::list<Line> lines;
    std::unordered_map<ClientId, std::list<Line>::iterator> line_of;
    std::unordered_map<ClientId, size_t> busy_for;
    size_t busy = 0;
  };
  struct Reputation {
    Rank rank;
    Instant until;
  };

  size_t queued_by(ClientId sender) const { return value_in(queued_by_, sender); }
  bool has_room(const Outbound& outbound, size_t limit) const;
  bool has_prompt_for(const Gid& peer) const;
  void clear_prompt();
  void enqueue(const Outbound& outbound, Instant now);
  Rank rank_of(const Gid& peer, Instant now) const;
  void remember(const Gid& peer, Rank rank, Instant now);
  void line_up(const Gid& gid, Peer& peer, Instant now);
  void leave_line(const Peer& peer);
  Rank next_rank() const;
  Outbound begin_service(Peer& peer);
  void end_service(Peer& peer, ClientId sender);
  const Line* next_line(Rank rank) const;

  size_t threads_;
  std::vector<Outbound> prompt_;
  size_t prompt_done_ = 0;
  bool prompt_is_taken_ = false;
  std::map<Gid, Peer> peers_;  // those with MADs. None of them has a prompt one.
  // They outlast a peak. Scattered over the heap, each would keep a page of it from being given back.
  std::pmr::unsynchronized_pool_resource reputation_memory_;
  std::pmr::map<Gid, Reputation> reputations_{&reputation_memory_};
  std::array<Tier, kRankCount> tiers_;
  std::unordered_map<ClientId, size_t> queued_by_;
  size_t size_ = 0;
  unsigned takes_ = 0;
};

}  // namespace madmux
