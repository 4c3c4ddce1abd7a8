#pragma once

#include <list>
#include <unordered_map>

#include "client/call_queue.hpp"

namespace madmux::client {

struct WaitingEvent {
  uint64_t number = 0;    // the daemon's; 0 for one that the library has made
  madmux_id session = 0;  // of a channel
  madmux_event event{};
  Answer answer{};  // a result's, or the details that came with an event
  Call call{};      // a result's

  bool is_result() const { return event.type == MADMUX_EVENT_RESULT; }
};

// The events that have arrived and are not taken yet, with new requests last.
class EventInbox {
 public:
  using List = std::list<WaitingEvent>;

  void add(WaitingEvent event);
  bool has_event() const { return has_reply() || first_free(requests_) != requests_.end(); }
  bool has_reply() const { return first_free(replies_) != replies_.end(); }
  // Null if there is none. It stays until pop().
  const WaitingEvent* peek() const;
  WaitingEvent pop();

  // While an ID is being exported or destroyed, nobody may take its events, nor those of its channels or
  // unread requests: they go with it. Results go with it only if it is destroyed.
  void hold(madmux_id id, bool with_results);
  // Gives the events that went with it, if it `is_gone`.
  List release(madmux_id id, bool with_results, bool is_gone);

  List withdraw(uint64_t number);
  List withdraw_all();  // of the daemon's
  void set_user_data(madmux_id id, uint64_t user_data);

 private:
  struct Hold {
    unsigned events = 0, results = 0;
  };
  bool is_held(const WaitingEvent& waiting) const;
  List::const_iterator first_free(const List& list) const;
  template <typename Predicate>
  List extract(Predicate predicate);

  List replies_, requests_;
  std::unordered_map<madmux_id, Hold> holds_;
};

}  // namespace madmux::client
