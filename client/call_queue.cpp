#include "client/call_queue.hpp"

#include <utility>

namespace madmux::client {

using namespace library;

uint64_t CallQueue::add(Call call, Completion completion) {
  entries_.push_back({std::move(call), std::move(completion)});
  return last();
}

size_t CallQueue::pack(Bytes& datagram) const {
  datagram.clear();
  append_bytes(datagram, Header{.sequence = sent_ + 1});
  const size_t start = sent_ + 1 - first_,
               end = std::min<size_t>(entries_.size(), start + kCallsPerDatagramMax);
  size_t next = start;
  for (; next < end; ++next) {
    const Bytes& record = entries_[next].call.record;
    if (datagram.size() + record.size() > kDatagramBytesMax || (next > start && entries_[next].call.passed))
      break;
    datagram.insert(datagram.end(), record.begin(), record.end());
  }
  return next - start;
}

int CallQueue::next_descriptor() const {
  const auto& passed = entries_[sent_ + 1 - first_].call.passed;
  return passed ? passed->get() : -1;
}

void CallQueue::mark_sent(size_t count) {
  entries_[sent_ + 1 - first_].call.passed.reset();
  sent_ += count;
}

void CallQueue::complete(Entry& entry, Answer answer) {
  if (std::exchange(entry.is_answered, true)) return;
  if (const Completion completion = std::move(entry.completion)) completion(entry.call, answer);
}

bool CallQueue::answer(uint64_t sequence, Answer answer) {
  if (sequence > sent_) return false;
  if (sequence >= first_) complete(entries_[sequence - first_], std::move(answer));
  return true;
}

bool CallQueue::confirm(uint64_t sequence) {
  if (sequence > sent_) return false;
  for (; first_ <= sequence; ++first_, entries_.pop_front()) complete(entries_.front(), {});
  return true;
}

void CallQueue::cancel(uint64_t sequence, int error) {
  if (sequence <= sent_) return;
  Entry& entry = entries_[sequence - first_];
  complete(entry, {.error = error});
  entry.call = Call::of(Skip{});
  entry.call.make_quiet();
}

void CallQueue::fail_all(int error) {
  for (; !entries_.empty(); ++first_, entries_.pop_front()) complete(entries_.front(), {.error = error});
  sent_ = last();
}

}  // namespace madmux::client
