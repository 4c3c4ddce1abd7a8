#pragma once

#include "src/core/programs/ids.hpp"

namespace madmux::cm {

// The events that wait for each context. They follow their ID to its next owner, and end with it. The IDs
// bound them: a connection has at most four, and sessions and raw endpoints have limits of their own.
class EventQueues {
 public:
  EventQueues(SavedTables& tables, Contexts& contexts, Ids& ids, Numbers& numbers, ContextEvents& outputs)
      : events_(tables, Table::Event), contexts_(contexts), ids_(ids), numbers_(numbers), outputs_(outputs) {}

  void post(const Endpoint& end, Event event);                       // does nothing after a final one
  void post_unless_unread(const Endpoint& end, const Event& event);  // one of its type
  void close(const Endpoint& end, Event event);   // posts it as the final one, and closes the ID
  void move(const Endpoint& end, ClientId from);  // its events, to its new owner
  void forget(const Endpoint& end);
  void wake(ClientId context) { outputs_.events_waiting(context); }  // for an event that waits elsewhere

  // Also after a final event. Fails if the ID has several events already, and its owner `limit` in all.
  Status post_note(const Endpoint& end, Event note, size_t limit);
  Status check_room(const Endpoint& end, size_t limit);  // for a note

  // An event that has been sent goes on waiting until it is confirmed as taken.
  uint64_t send_next(ClientId context, bool request, size_t window);  // its number, or 0
  bool confirm(ClientId caller, uint64_t number);                     // false unless it waits for the caller
  std::vector<uint64_t> take_withdrawn(ClientId context);             // sent, and gone in another way since
  void forget_withdrawn(ClientId context) { withdrawn_.erase(context); }

  bool has_events(ClientId context) const { return queues_.contains(context); }
  size_t datagrams_for(ClientId context) const { return value_in(queues_, context).datagrams; }
  std::vector<uint64_t> waiting_for(const Endpoint& end) const;
  const Event& at(uint64_t number) const { return events_.at(number); }
  size_t size() const { return events_.all().size(); }
  void check(Flaws& flaws);
  void link();

 private:
  struct Queue {
    // Requests come second, so that replies never wait behind them. An unread request has no other event.
    std::array<std::set<uint64_t>, 2> unsent, sent;
    size_t size = 0;
    size_t datagrams = 0;
  };
  void add(const Endpoint& end, Event event);
  void enqueue(ClientId context, uint64_t number);
  void dequeue(ClientId context, uint64_t number, bool is_taken = false);

  SavedMap<Event> events_;
  Contexts& contexts_;
  Ids& ids_;
  Numbers& numbers_;
  ContextEvents& outputs_;
  std::map<ClientId, Queue> queues_;  // none is empty
  std::set<std::pair<Id, uint64_t>> by_id_;
  std::map<ClientId, std::vector<uint64_t>> withdrawn_;
};

}  // namespace madmux::cm
