#include "src/fabric/send_queue.hpp"

#include <utility>

#include "src/core/common/accounts.hpp"

namespace madmux {
namespace {

constexpr size_t kReputationsMax = 16'384;
// Shorter than the kernel trusts a neighbour entry; and longer than a CM's whole series of retries.
constexpr Duration kAnsweringFor = std::chrono::seconds(15), kFailingFor = std::chrono::seconds(120);
constexpr size_t kPromptMadsMax = 256;  // they are searched one by one

}  // namespace

// The daemon's own MADs are answers, which peers cause. Past the limit there is still room for a peer that
// has none waiting.
bool SendQueue::has_room(const Outbound& outbound, size_t limit) const {
  const size_t queued = queued_by(outbound.sender);
  if (!has_room_in_queue(queued, SIZE_MAX, size_)) return false;
  if (queued < limit) return true;
  if (outbound.sender != kNoClient || queued >= 2 * limit) return false;
  const auto peer = peers_.find(outbound.envelope.destination);
  return peer == peers_.end() || !peer->second.flow_of.contains(kNoClient);
}

bool SendQueue::push(const Outbound& outbound, size_t limit, Instant now) {
  if (!has_room(outbound, limit)) return false;
  const Gid& peer = outbound.envelope.destination;
  // Prompt MADs are counted against their clients only when they line up.
  const bool fits = prompt_.size() < kPromptMadsMax && queued_by(outbound.sender) + prompt_.size() < limit;
  if (fits && !peers_.contains(peer) && rank_of(peer, now) == kAnswering) {
    prompt_.push_back(outbound);
    return true;
  }
  if (!fits || has_prompt_for(peer)) line_up_prompt(now);
  if (!has_room(outbound, limit)) return false;
  enqueue(outbound, now);
  return true;
}

bool SendQueue::has_prompt_for(const Gid& peer) const {
  return std::ranges::any_of(prompt_, [&](const Outbound& one) { return one.envelope.destination == peer; });
}

Outbound SendQueue::take_prompt() {
  prompt_is_taken_ = true;
  return prompt_[prompt_done_];
}

void SendQueue::line_up_prompt(Instant now) {
  for (const Outbound& outbound : std::span(prompt_).subspan(prompt_done_)) enqueue(outbound, now);
  // The first may be in the middle of its write, and no sender may overtake that.
  if (prompt_is_taken_) begin_service(peers_.at(prompt_[prompt_done_].envelope.destination));
  clear_prompt();
}

void SendQueue::clear_prompt() {
  prompt_.clear();
  prompt_done_ = 0;
  prompt_is_taken_ = false;
}

void SendQueue::enqueue(const Outbound& outbound, Instant now) {
  const size_t queued = ++queued_by_[outbound.sender];
  ++size_;

  const auto [entry, is_new] = peers_.try_emplace(outbound.envelope.destination);
  Peer& peer = entry->second;
  const auto [flow, is_new_flow] = peer.flow_of.try_emplace(outbound.sender);
  if (is_new_flow) flow->second = peer.flows.insert(peer.flows.end(), {outbound.sender, {}});
  flow->second->mads.push_back(outbound.envelope);
  // A peer that is far back in one client's long line must not hold up another client.
  if (!is_new && (!is_new_flow || queued >= queued_by(peer.sponsor))) return;
  if (!is_new && !peer.busy) leave_line(peer);
  peer.sponsor = outbound.sender;
  if (!peer.busy) line_up(entry->first, peer, now);
}

void SendQueue::line_up(const Gid& gid, Peer& peer, Instant now) {
  peer.rank = rank_of(gid, now);
  Tier& tier = tiers_[peer.rank];
  const ClientId sender = peer.sponsor;
  const auto [line, is_new] = tier.line_of.try_emplace(sender);
  if (is_new) line->second = tier.lines.insert(tier.lines.end(), {sender, {}});
  peer.place = line->second->peers.insert(line->second->peers.end(), gid);
}

void SendQueue::leave_line(const Peer& peer) {
  Tier& tier = tiers_[peer.rank];
  const auto line = tier.line_of.find(peer.sponsor);
  line->second->peers.erase(peer.place);
  if (!line->second->peers.empty()) return tier.lines.splice(tier.lines.end(), tier.lines, line->second);
  tier.lines.erase(line->second);
  tier.line_of.erase(line);
}

// Failing peers get an eighth of the threads and unknown ones three quarters; one client gets half.
const SendQueue::Line* SendQueue::next_line(Rank rank) const {
  const Tier& tier = tiers_[rank];
  if (rank != kAnswering && tier.busy >= (rank == kUnknown ? threads_ * 3 / 4 : threads_ / 8 + 1))
    return nullptr;
  for (const Line& line : tier.lines) {
    const size_t busy = rank == kAnswering ? 0 : value_in(tier.busy_for, line.sender);
    if (busy == 0 || busy < threads_ / 2) return &line;
  }
  return nullptr;
}

SendQueue::Rank SendQueue::next_rank() const {
  // The best rank goes first, but not always: steady traffic must not starve a new peer.
  constexpr unsigned kRotationPeriod = 8;
  const unsigned first =
      takes_ % kRotationPeriod == kRotationPeriod - 1 ? 1 + takes_ / kRotationPeriod % 2 : 0;
  for (unsigned i = 0; i < kRankCount; ++i) {
    const auto rank = static_cast<Rank>((first + i) % kRankCount);
    if (next_line(rank)) return rank;
  }
  return kRankCount;
}

Outbound SendQueue::take() {
  const Line* line = next_line(next_rank());
  ++takes_;
  return begin_service(peers_.at(line->peers.front()));
}

Outbound SendQueue::begin_service(Peer& peer) {
  leave_line(peer);
  peer.busy = true;
  const Flow& flow = peer.flows.front();
  ++tiers_[peer.rank].busy;
  if (peer.rank != kAnswering) ++tiers_[peer.rank].busy_for[flow.sender];
  return {flow.sender, flow.mads.front()};
}

void SendQueue::end_service(Peer& peer, ClientId sender) {
  peer.busy = false;
  --tiers_[peer.rank].busy;
  if (peer.rank != kAnswering) add_count(tiers_[peer.rank].busy_for, sender, -1);
}

void SendQueue::put_back(const Outbound& taken, Instant now) {
  line_up_prompt(now);
  const auto entry = peers_.find(taken.envelope.destination);
  end_service(entry->second, taken.sender);
  line_up(entry->first, entry->second, now);
}

std::vector<Outbound> SendQueue::finish(const Outbound& taken, Refusal result, Instant now) {
  const bool is_prompt = !peers_.contains(taken.envelope.destination);
  if (is_prompt && !result) {
    prompt_is_taken_ = false;
    if (++prompt_done_ == prompt_.size()) clear_prompt();
    remember(taken.envelope.destination, kAnswering, now);
    return {};
  }
  if (is_prompt) line_up_prompt(now);
  const auto entry = peers_.find(taken.envelope.destination);
  Peer& peer = entry->second;
  end_service(peer, taken.sender);

  std::list<Envelope>& mads = peer.flows.front().mads;
  mads.pop_front();
  std::vector<Outbound> abandoned;
  if (result == Reason::PeerUnreachable) {
    for (const Envelope& envelope : mads) abandoned.push_back({taken.sender, envelope});
    mads.clear();
  }
  add_count(queued_by_, taken.sender, -1 - std::ssize(abandoned));
  size_ -= 1 + abandoned.size();
  if (!result || result == Reason::PeerUnreachable)
    remember(entry->first, result ? kFailing : kAnswering, now);

  if (mads.empty()) {
    peer.flow_of.erase(taken.sender);
    peer.flows.pop_front();
  } else {
    peer.flows.splice(peer.flows.end(), peer.flows, peer.flows.begin());
  }
  if (peer.flows.empty()) {
    peers_.erase(entry);
  } else {
    if (!peer.flow_of.contains(peer.sponsor)) peer.sponsor = peer.flows.front().sender;
    line_up(entry->first, peer, now);
  }
  return abandoned;
}

void SendQueue::heard_from(const Gid& peer, Instant now) {
  remember(peer, kAnswering, now);
  const auto waiting = peers_.find(peer);
  if (waiting == peers_.end() || waiting->second.busy || waiting->second.rank == kAnswering) return;
  leave_line(waiting->second);
  line_up(peer, waiting->second, now);
}

SendQueue::Rank SendQueue::rank_of(const Gid& peer, Instant now) const {
  if (threads_ == 1) return kAnswering;  // there is no thread to keep free, and ranks would only reorder
  const auto found = reputations_.find(peer);
  return found != reputations_.end() && now < found->second.until ? found->second.rank : kUnknown;
}

void SendQueue::remember(const Gid& peer, Rank rank, Instant now) {
  if (threads_ == 1) return;
  const auto entry =
      reputations_
          .insert_or_assign(peer, Reputation{rank, now + (rank == kFailing ? kFailingFor : kAnsweringFor)})
          .first;
  if (reputations_.size() <= kReputationsMax) return;
  // Forgetting a neighbour in the table keeps a sweep of one subnet from pushing out the others.
  reputations_.erase(entry == reputations_.begin() ? std::next(entry) : std::prev(entry));
}

}  // namespace madmux
