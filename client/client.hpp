#pragma once

#include <unordered_set>

#include "client/inbox.hpp"
#include "client/known_ids.hpp"
#include "client/link.hpp"

namespace madmux::client {

// The program's side of the protocol: what each call means for the waiting events and for what is known of
// the IDs. It never waits, and has no lock.
class Client : private Link::Receiver {
 public:
  using Completion = CallQueue::Completion;
  static constexpr size_t kCallsMax = 16'384;

  Client(Readiness& readiness, const Link::Target& target, bool never_waits)
      : link_(readiness, *this, target), never_waits_(never_waits) {}

  Link& link() { return link_; }
  const Link& link() const { return link_; }
  const EventInbox& inbox() const { return inbox_; }

  bool has_room(size_t calls) const { return link_.calls().size() + calls <= kCallsMax; }
  // Gives its number. Nothing is sent yet, and `completion` may be empty.
  uint64_t submit(Call call, Completion completion);
  // A completion that makes a MADMUX_EVENT_RESULT.
  void report(const Call& call, const Answer& answer);
  // A new ID, of which the daemon hears with the next call; 0 if there is no number for it.
  madmux_id create(library::Create create);
  bool is_sure_to_create() const { return unanswered_creates_ < link_.sure_creates(); }
  // The answer to a call that only reads, if it is known.
  std::optional<Answer> recall(const Call& call) const;
  madmux_address bound_address(madmux_id id) const { return value_in(bound_, id); }

  std::optional<WaitingEvent> take_event();
  // Whether calls are waiting that the daemon should hear of without delay.
  bool should_flush() const;

 private:
  void opened(int error) override;
  void event_arrived(const library::EventRecord& event, std::shared_ptr<const Attachment> details) override;
  void event_withdrawn(uint64_t number) override;
  void all_events_withdrawn() override;

  void begin(const Call& call);
  void end(const Call& call, Answer& answer);
  void answer_for_dead_id(const Call& call, Answer& answer);
  void request_vanished(const WaitingEvent& request);
  void forget(const EventInbox::List& events);

  Link link_;
  EventInbox inbox_;
  KnownIds known_;
  std::unordered_map<madmux_id, madmux_address>
      bound_;  // from the call on, since a resolve may follow at once
  const bool never_waits_;
  uint32_t unanswered_creates_ = 0;
  uint64_t last_urgent_ = 0;
  std::unordered_set<uint64_t>
      taken_;  // events whose Take is unanswered, which a new run of the daemon sends again
  // What came with the event that was taken last, for a program that cannot wait for anything newer.
  std::optional<std::pair<Call, Answer>> last_result_;
};

}  // namespace madmux::client
