#include "src/server/inbox.hpp"

namespace madmux {
namespace {

constexpr size_t kPromptMadsPerOrigin = 64;
constexpr unsigned kBacklogTurn = 4;

}  // namespace

bool Inbox::push(const Envelope& envelope, ClientId sender, size_t capacity) {
  if (size() >= capacity) return false;
  const auto share = shares_.try_emplace({sender, sender == kNoClient ? envelope.source : Gid{}}).first;
  Share& counts = share->second;
  if (counts.queued >= capacity - size()) return false;
  const bool late = counts.in_backlog > 0 || counts.queued >= kPromptMadsPerOrigin;
  (late ? backlog_ : prompt_).push_back({envelope, share});
  ++counts.queued;
  counts.in_backlog += late ? 1 : 0;
  return true;
}

bool Inbox::serves_backlog() const {
  if (prompt_.empty() || backlog_.empty()) return prompt_.empty();
  // Now and then, so that it is not starved; but never ahead of an earlier MAD of its own origin.
  const Share& share = backlog_.front().share->second;
  return pops_ % kBacklogTurn == 0 && share.queued == share.in_backlog;
}

void Inbox::pop() {
  const bool late = serves_backlog();
  auto& items = late ? backlog_ : prompt_;
  const auto share = items.front().share;
  items.pop_front();
  ++pops_;
  share->second.in_backlog -= late ? 1 : 0;
  if (--share->second.queued == 0) shares_.erase(share);
}

}  // namespace madmux
