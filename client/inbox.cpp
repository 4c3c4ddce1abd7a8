#include "client/inbox.hpp"

namespace madmux::client {
namespace {

madmux_id parent_of(const WaitingEvent& waiting) {
  return waiting.session != 0 ? waiting.session : waiting.event.listener;
}

}  // namespace

void EventInbox::add(WaitingEvent event) {
  (event.event.type == MADMUX_EVENT_REQUEST ? requests_ : replies_).push_back(std::move(event));
}

bool EventInbox::is_held(const WaitingEvent& waiting) const {
  const auto own = holds_.find(waiting.event.id);
  if (waiting.is_result()) return own != holds_.end() && own->second.results > 0;
  return own != holds_.end() || holds_.contains(parent_of(waiting));
}

EventInbox::List::const_iterator EventInbox::first_free(const List& list) const {
  return std::find_if(list.begin(), list.end(), [this](const WaitingEvent& one) { return !is_held(one); });
}

const WaitingEvent* EventInbox::peek() const {
  if (const auto reply = first_free(replies_); reply != replies_.end()) return &*reply;
  const auto request = first_free(requests_);
  return request == requests_.end() ? nullptr : &*request;
}

WaitingEvent EventInbox::pop() {
  List& list = has_reply() ? replies_ : requests_;
  List taken;
  taken.splice(taken.end(), list, first_free(list));
  return std::move(taken.front());
}

template <typename Predicate>
EventInbox::List EventInbox::extract(Predicate predicate) {
  List taken;
  for (List* list : {&replies_, &requests_}) {
    for (auto next = list->begin(); next != list->end();) {
      const auto one = next++;
      if (predicate(*one)) taken.splice(taken.end(), *list, one);
    }
  }
  return taken;
}

void EventInbox::hold(madmux_id id, bool with_results) {
  if (id == 0) return;  // which is no ID, but the parent of most events
  Hold& hold = holds_[id];
  ++hold.events;
  hold.results += with_results;
}

EventInbox::List EventInbox::release(madmux_id id, bool with_results, bool is_gone) {
  const auto hold = holds_.find(id);
  if (hold == holds_.end()) return {};
  hold->second.results -= with_results;
  if (--hold->second.events == 0) holds_.erase(hold);
  if (!is_gone) return {};
  return extract([=](const WaitingEvent& one) {
    return one.is_result() ? with_results && one.event.id == id : one.event.id == id || parent_of(one) == id;
  });
}

EventInbox::List EventInbox::withdraw(uint64_t number) {
  return extract([number](const WaitingEvent& one) { return one.number == number; });
}

EventInbox::List EventInbox::withdraw_all() {
  return extract([](const WaitingEvent& one) { return one.number != 0; });
}

void EventInbox::set_user_data(madmux_id id, uint64_t user_data) {
  for (WaitingEvent& waiting : replies_) {
    if (waiting.event.id == id) waiting.event.user_data = user_data;
  }
}

}  // namespace madmux::client
