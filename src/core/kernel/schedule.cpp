#include "src/core/kernel/schedule.hpp"

namespace madmux::kernel {
namespace {
constexpr Gid kNoPeer{};
constexpr size_t kKeptFromPeers = 2;
}  // namespace

void Schedule::add(const Job& job) {
  User& user = users_[job.command.user];
  Peer& peer = user.peers[job.command.remote.gid];
  if (peer.waiting.empty()) peer.turn = user.turns.insert(user.turns.end(), job.command.remote.gid);
  peer.waiting.push_back(job);
}

// Each peer that is passed over has a command running, so this looks at no more peers than there are threads.
std::optional<Gid> Schedule::next_peer_of(const User& user) const {
  if (user.running + kKeptFromPeers >= free_) {
    const auto own = user.peers.find(kNoPeer);
    const bool is_due = own != user.peers.end() && !own->second.waiting.empty() &&
                        (user.running < free_ || (own->second.running == 0 && free_ > 0));
    return is_due ? std::optional(kNoPeer) : std::nullopt;
  }
  for (const Gid& peer : user.turns) {
    if (peer == kNoPeer || user.peers.at(peer).running + user.running + kKeptFromPeers < free_) return peer;
  }
  return std::nullopt;
}

std::optional<std::pair<uid_t, Gid>> Schedule::next() const {
  std::optional<std::pair<uid_t, Gid>> found;
  uint64_t oldest_turn = UINT64_MAX;
  for (const auto& [uid, user] : users_) {
    const auto peer = user.last_turn < oldest_turn ? next_peer_of(user) : std::nullopt;
    if (!peer) continue;
    found.emplace(uid, *peer);
    oldest_turn = user.last_turn;
  }
  return found;
}

Schedule::Job Schedule::start_next() {
  const auto [uid, gid] = next().value();  // NOLINT(bugprone-unchecked-optional-access): the caller has asked
  User& user = users_.at(uid);
  Peer& peer = user.peers.at(gid);
  const Job job = peer.waiting.front();
  peer.waiting.pop_front();
  user.turns.splice(user.turns.end(), user.turns, peer.turn);
  if (peer.waiting.empty()) user.turns.pop_back();
  user.last_turn = ++turns_;
  ++peer.running;
  ++user.running;
  --free_;
  return job;
}

void Schedule::finish(const Command& command) {
  User& user = users_.at(command.user);
  Peer& peer = user.peers.at(command.remote.gid);
  ++free_;
  --user.running;
  if (--peer.running == 0 && peer.waiting.empty()) user.peers.erase(command.remote.gid);
  if (user.peers.empty()) users_.erase(command.user);
}

}  // namespace madmux::kernel
