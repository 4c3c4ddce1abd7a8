#pragma once

#include "src/core/programs/event_queues.hpp"
#include "src/core/programs/handshake.hpp"

namespace madmux::cm {

struct Channel {
  uint32_t index = 0;   // in the call that added it
  bool joining = true;  // its session has not yet reported it up
  static void members(auto& io, auto& self) { io(self.index, self.joining); }
};

// Connections that share one resolution, and come up together or not at all. They are the session's children.
class Sessions {
 public:
  struct Session {
    std::set<Id> live, awaited;  // the second are those without a response
  };

  Sessions(SavedTables& tables, Contexts& contexts, Ids& ids, EventQueues& events, Handshake& handshake,
           const Numbers& numbers)
      : channels_(tables, Table::Channel),
        contexts_(contexts),
        ids_(ids),
        events_(events),
        handshake_(handshake),
        numbers_(numbers) {}

  // A program gives `count` channels one after another, and the last starts them all.
  Status add_channel(const Endpoint& session, uint32_t index, uint64_t count, const ConnParams& params,
                     Id& added);
  Status channel_at(const Endpoint& session, uint32_t index, Id& channel) const;
  void discard_unstarted(const Endpoint& session);
  Status establish(const Endpoint& session);
  Status disconnect(const Endpoint& session);

  // These take any ID, and leave alone one that is no channel.
  bool is_joining(const Endpoint& end) const;
  void review(const Endpoint& end);                 // after its state has changed
  bool undo_for(const Endpoint& end, Event cause);  // fails its session, if it is joining
  void lose(const Endpoint& channel);               // ends its session, if it was the last

  void forget(const Endpoint& end);  // a session or a channel
  const std::map<Id, Session>& all() const { return sessions_; }
  void check(Flaws& flaws);
  void link();

 private:
  bool is_unstarted(const Endpoint& channel) const { return handshake_.state(channel) == State::Resolved; }
  const Endpoint* last_child(const Endpoint& session) const;
  Status make_channel(const Endpoint& session, uint32_t index, const ConnParams& params, Id& added);
  void start(const Endpoint& session);
  void undo(const Endpoint& session, const Endpoint* culprit, Event cause);

  SavedMap<Channel> channels_;
  Contexts& contexts_;
  Ids& ids_;
  EventQueues& events_;
  Handshake& handshake_;
  const Numbers& numbers_;
  std::map<Id, Session> sessions_;
};

}  // namespace madmux::cm
