#include "src/core/handshake/pacer.hpp"

#include <algorithm>

#include "src/core/common/maps.hpp"

namespace madmux::cm {

Pacer::Lane& Pacer::lane_for(const LaneKey& key) {
  if (Lane* known = find_in(lanes_, key)) return *known;
  Lane& lane = lanes_[key];
  lane.key = key;
  lane.sharers = &++sharers_[key.first];
  lane.round_trip = value_in(round_trips_, key.first);
  return lane;
}

void Pacer::move(Messages::iterator message, Messages& to) {
  Lane& lane = *message->lane;
  lane.follow_ups_in_flight -= message->is_follow_up && message->list == &lane.in_flight;
  lane.follow_ups_in_flight += message->is_follow_up && &to == &lane.in_flight;
  to.splice(to.end(), *message->list, message);
  message->list = &to;
}

bool Pacer::queue(Id id, ClientId program, const Gid& peer, Priority priority, bool hurry, Instant now) {
  const auto [entry, is_new] = messages_.try_emplace(id);
  if (!is_new) {
    move(entry->second, entry->second->lane->waiting[priority]);
  } else {
    Lane& lane = lane_for({peer, program});
    if (lane.messages++ == 0) lane.heard_at = now;
    Messages& waiting = lane.waiting[priority];
    entry->second = waiting.insert(waiting.end(), {id, &lane, &waiting});
  }
  if (priority != kRepeat) entry->second->is_follow_up = priority == kFollowUp;
  Lane& lane = *entry->second->lane;
  retire(lane, now);
  if (hurry && next_to_leave(lane) == &*entry->second) return true;
  schedule(lane);
  return false;
}

void Pacer::inherit(Id id, Instant now) {
  const auto message = messages_.at(id);
  move(message, message->lane->in_flight);
  message->sent_at = now;
}

bool Pacer::is_waiting(Id id) const {
  const auto* found = find_in(messages_, id);
  if (!found) return false;
  const Message& message = **found;
  return message.list != &message.lane->in_flight && message.list != &message.lane->overdue;
}

bool Pacer::is_busy(Id id) const {
  const Lane& lane = *messages_.at(id)->lane;
  return lane.messages > window_ / 4 + 1 || lane.round_trip.mean() > kLongestQueueing;
}

Instant Pacer::end_of_flight(const Lane& lane, const Message& message) {
  const Duration patience = std::max(kPatience, lane.round_trip.timeout());
  if (message.number < lane.last_answered) return message.sent_at + patience;
  return std::max(message.sent_at + kCountedInSilence, lane.heard_at + patience);
}

Instant Pacer::end_of_first_rtu(const Lane& lane) {
  const auto [number, sent_at] = lane.rtus.front();
  return number < lane.last_answered ? sent_at : sent_at + lane.round_trip.mean();
}

// The peer may pace too. Then its REPs wait for our RTUs, and its RTUs for our REPs, so neither of ours may
// wait for the answers to other kinds. Each can have half a share, however full the window is.
const Pacer::Message* Pacer::next_to_leave(const Lane& lane) const {
  const size_t wanted = std::min(window_ / *lane.sharers, window_ - std::min(window_, lane.narrowing));
  const size_t share = std::min(window_, std::max(kLeastShare, wanted));
  const bool is_full = lane.in_flight.size() + lane.rtus.size() >= share;
  for (const Priority priority : {kRepeat, kRtu, kFollowUp, kRequest}) {
    const bool has_room = !is_full || (priority == kRtu && 2 * lane.rtus.size() < share) ||
                          (priority == kFollowUp && 2 * lane.follow_ups_in_flight < share);
    if (has_room && !lane.waiting[priority].empty()) return &lane.waiting[priority].front();
  }
  return nullptr;
}

void Pacer::retire(Lane& lane, Instant now) {
  while (!lane.rtus.empty() && end_of_first_rtu(lane) <= now) lane.rtus.pop_front();
  while (!lane.in_flight.empty() && end_of_flight(lane, lane.in_flight.front()) <= now) {
    move(lane.in_flight.begin(), lane.overdue);
    lane.narrowing -= lane.narrowing > 0;
  }
}

// An idle lane lingers, so that a program that makes one connection after another keeps it.
Instant Pacer::next_review(const Lane& lane) const {
  if (lane.messages == 0)
    return std::max(lane.heard_at, lane.rtus.empty() ? Instant{} : end_of_first_rtu(lane)) + kPatience;
  if (std::ranges::all_of(lane.waiting, std::ranges::empty)) return Instant::max();
  if (next_to_leave(lane)) return Instant{};
  return std::min(lane.rtus.empty() ? Instant::max() : end_of_first_rtu(lane),
                  lane.in_flight.empty() ? Instant::max() : end_of_flight(lane, lane.in_flight.front()));
}

void Pacer::schedule(Lane& lane) {
  const Instant due = next_review(lane);
  if (due >= lane.review_at) return;
  reviews_.erase({lane.review_at, lane.key});
  reviews_.emplace(lane.review_at = due, lane.key);
}

Id Pacer::find_next(Instant now) {
  while (next_deadline() <= now) {
    const LaneKey key = reviews_.begin()->second;
    Lane& lane = lanes_.at(key);
    retire(lane, now);
    if (const Message* next = next_to_leave(lane)) return next->id;
    reviews_.erase(reviews_.begin());
    lane.review_at = Instant::max();
    if (lane.messages > 0 || next_review(lane) > now) {
      schedule(lane);
    } else {
      lanes_.erase(key);
      add_count(sharers_, key.first, -1);
    }
  }
  return 0;
}

Duration Pacer::sent(Id id, bool is_repeat, Instant now) {
  const auto message = messages_.at(id);
  Lane& lane = *message->lane;
  move(message, lane.in_flight);
  message->number = ++sends_;
  message->sent_at = now;
  message->is_repeat = is_repeat;
  schedule(lane);
  return lane.round_trip.timeout();
}

void Pacer::sent_rtu(Id id, Instant now) { messages_.at(id)->lane->rtus.emplace_back(++sends_, now); }

void Pacer::withdraw(Id id) {
  const auto message = messages_.at(id);
  move(message, message->lane->overdue);
}

void Pacer::answered(Id id, Instant now) {
  const auto* found = find_in(messages_, id);
  if (!found || (*found)->number == 0) return;
  const Message& message = **found;
  Lane& lane = *message.lane;
  lane.heard_at = now;
  lane.probes = 0;
  if (message.is_repeat) return lane.round_trip.back_off();
  lane.last_answered = std::max(lane.last_answered, message.number);
  const Duration took = now - message.sent_at;
  lane.quickest = std::min(lane.quickest, took);
  if (took - lane.quickest > kLongestQueueing) {
    lane.narrowing += lane.narrowing < window_;
  } else {
    lane.narrowing -= lane.narrowing > 0;
  }
  lane.round_trip.measure(took);
  remember(lane);
}

void Pacer::remember(const Lane& lane) {
  const auto entry = round_trips_.insert_or_assign(lane.key.first, lane.round_trip).first;
  if (round_trips_.size() <= kPeersKnown) return;
  // Forgetting the next address in the table keeps a sweep of one subnet from pushing out the others.
  round_trips_.erase(entry == round_trips_.begin() ? std::next(entry) : std::prev(entry));
}

void Pacer::remove(Id id) {
  const auto entry = messages_.extract(id);
  if (!entry) return;
  Lane& lane = *entry.mapped()->lane;
  Messages removed;
  move(entry.mapped(), removed);
  --lane.messages;
  schedule(lane);
}

Duration Pacer::put_off_repeat(Id id, Instant now) {
  const auto* found = find_in(messages_, id);
  if (!found) return {};
  const Message& message = **found;
  Lane& lane = *message.lane;
  const bool is_overtaken = message.number < lane.last_answered;
  const Instant due =
      std::max(message.sent_at, is_overtaken ? Instant{} : lane.heard_at) + lane.round_trip.timeout();
  if (due <= now && (is_overtaken || lane.probes++ < kProbes)) return {};
  return std::max(due - now, (now - message.sent_at) / 2);  // so that a long wait takes few timers
}

}  // namespace madmux::cm
