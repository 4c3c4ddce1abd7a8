#include "tools/ctl/event_channels.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kPossibleOwnersMax = 16;  // a longer list of guesses helps nobody

// Whoever shares all of a process's channels has the ID's, whichever that is. Empty if it has none.
Ownership sharers_of(const EventChannels& channels, pid_t pid) {
  std::map<pid_t, size_t> shared;
  for (const std::set<pid_t>& holders : channels.holders) {
    if (!holders.contains(pid)) continue;
    for (const pid_t holder : holders) ++shared[holder];
  }
  Ownership found;
  for (const auto& [holder, count] : shared)
    (count == shared.at(pid) ? found.certain : found.possible).insert(holder);
  if (!found.possible.empty())
    found.note =
        "some processes share only a part of an owner's event channels, and the kernel does not say which "
        "has the ID";
  return found;
}

Ownership from_creator(const EventChannels& channels, const OwnerEvidence& evidence) {
  Ownership found = sharers_of(channels, evidence.creator);
  if (found.certain.empty()) {
    if (!channels.is_complete) return found;
    for (const std::set<pid_t>& holders : channels.holders)
      found.possible.insert(holders.begin(), holders.end());
    found.note =
        "the creator has ended or closed its event channel, so any process that has one may own the ID";
    return found;
  }
  if (!channels.with_preload.contains(evidence.creator)) return found;
  bool may_have_moved = false;
  for (const pid_t pid : evidence.is_listener ? channels.with_imported_listener : channels.with_preload) {
    if (found.certain.contains(pid)) continue;
    found.possible.insert(pid);
    may_have_moved = true;
  }
  if (!may_have_moved) return found;
  found.possible.merge(found.certain);
  return {{}, found.possible, "the creator may have handed the ID on, and the kernel does not record that"};
}

}  // namespace

Ownership infer_owners(const EventChannels& channels, const OwnerEvidence& evidence) {
  Ownership found = sharers_of(channels, evidence.qp_process);
  if (found.certain.empty()) found = from_creator(channels, evidence);
  if (evidence.qp_process != 0) found.certain.insert(evidence.qp_process);
  std::erase_if(found.possible, [&](pid_t pid) { return found.certain.contains(pid); });
  if (found.possible.size() > kPossibleOwnersMax) found.possible.clear();
  if (!channels.is_complete && found.note.empty())
    found.note = "there may be more owners: some processes are closed to this user, or the kernel lacks kcmp";
  return found;
}

}  // namespace madmux::ctl
