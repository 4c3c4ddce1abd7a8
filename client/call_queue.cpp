#include "client/call_queue.hpp"

#include <utility>

namespace madmux::client {

using namespace library;

uint64_t CallQueue::add(Call call, Completion completion) {
  entries_.push_back({std::move(call), std::move(completion)});
  if (entries_.back().call.op == Op::Export) ++exports_;
  return last();
}

size_t CallQueue::pack(Bytes& datagram) const {
  datagram.clear();
  append_bytes(datagram, Header{.sequence = sent_ + 1});
  const size_t start = sent_ + 1 - first_, end = std::min<size_t>(entries_.size(), kCallWindow);
  size_t next = start;
  for (; next < end; ++next) {
    const Bytes& record = entries_[next].call.record;
    if (datagram.size() + record.size() > kDatagramBytesMax) break;
    datagram.insert(datagram.end(), record.begin(), record.end());
  }
  return next - start;
}

void CallQueue::mark_sent(size_t count) {
  sent_ += count;
  ever_sent_ = std::max(ever_sent_, sent_);
}

void CallQueue::complete(Entry& entry, Answer answer) {
  if (std::exchange(entry.is_answered, true)) return;
  if (entry.call.op == Op::Export) --exports_;
  if (const Completion completion = std::move(entry.completion)) completion(entry.call, answer);
}

bool CallQueue::answer(uint64_t sequence, Answer answer) {
  if (sequence < first_ || sequence > sent_) return false;
  complete(entries_[sequence - first_], std::move(answer));
  return true;
}

bool CallQueue::confirm(uint64_t sequence) {
  if (sequence > sent_) return false;
  for (; first_ <= sequence; ++first_, entries_.pop_front()) complete(entries_.front(), {});
  return true;
}

void CallQueue::cancel(uint64_t sequence, int error) {
  if (sequence <= ever_sent_ || sequence < first_) return;
  Entry& entry = entries_[sequence - first_];
  complete(entry, {.error = error});
  entry.call = Call::of(Skip{});
  entry.call.make_quiet();
}

void CallQueue::fail_all(int error) {
  for (; !entries_.empty(); ++first_, entries_.pop_front()) complete(entries_.front(), {.error = error});
  sent_ = ever_sent_ = last();
}

}  // namespace madmux::client
