#pragma once

#include "src/core/programs/ids.hpp"

namespace madmux::cm {

// The events that wait for each context. They follow their ID to its next owner, and end with it. The IDs
// bound them: a connection has at most four, and sessions and raw endpoints have limits of their own.
class EventQueues {
 public:
  EventQueues(SavedTables& tables, Contexts& contexts, Ids& ids, Numbers& numbers, ContextEvents& outputs);

  void post(const Endpoint& end, Event event);   // does nothing after a final one
  void close(const Endpoint& end, Event event);  // posts it as the final one, and closes the ID

  // The context's next event, or null. It stays the context's taken event until one of the next two calls.
  const Event* take(ClientId context);
  void forget_taken(ClientId context);
  void return_taken(ClientId context);
  const Event* taken_by(ClientId context) const { return events_.find(contexts_.at(context).taken_event); }

  bool has_events(ClientId context) const { return queues_.contains(context); }
  size_t datagrams_for(ClientId context) const {
    return has_events(context) ? queues_.at(context).datagrams : 0;
  }
  std::vector<uint64_t> waiting_for(const Endpoint& end) const;
  const Event& at(uint64_t number) const { return events_.at(number); }
  size_t size() const { return events_.all().size(); }
  bool link();

 private:
  struct Queue {
    // Requests come last, so that replies never wait behind them. An unread request has no other event.
    std::set<std::pair<bool, uint64_t>> order;
    size_t datagrams = 0;
  };
  void enqueue(ClientId context, uint64_t number);
  void dequeue(ClientId context, uint64_t number);

  SavedMap<Event> events_;
  Contexts& contexts_;
  Ids& ids_;
  Numbers& numbers_;
  ContextEvents& outputs_;
  std::map<ClientId, Queue> queues_;  // none is empty
  std::set<std::pair<Id, uint64_t>> by_id_;
};

}  // namespace madmux::cm
