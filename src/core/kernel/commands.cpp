#include "src/core/kernel/commands.hpp"

namespace madmux::kernel {

void Commands::tally(const Command& command, int change) {
  add_count(counts_, {command.user, command.verb}, change);
  if (command.released_by != kNoClient) add_count(releases_, command.released_by, change);
  if (!command.ends_bound_connection()) return;
  const std::pair port{command.user, command.service_id};
  add_count(endings_, port, change);
  if (!endings_.contains(port) && awaited_endings_.erase(port) > 0) has_freed_port_ = true;
}

bool Commands::awaits_ending(uid_t user, uint64_t service_id) {
  if (!endings_.contains({user, service_id})) return false;
  awaited_endings_.emplace(user, service_id);
  return true;
}

void Commands::add(const Command& command) {
  const uint64_t serial = numbers_.next();
  tally(pending_.put(serial, command), 1);
  std::list<uint64_t>& lane = lanes_[command.lane];
  if (lane.empty()) ready_.insert(command.lane);
  lane.insert(command.verb == Verb::Adopt ? lane.begin() : lane.end(), serial);
}

void Commands::erase(uint64_t serial) {
  const Command& command = pending_.at(serial);
  std::list<uint64_t>& lane = lanes_.at(command.lane);
  if (lane.front() == serial) ready_.insert(command.lane);
  lane.erase(std::ranges::find(lane, serial));
  if (lane.empty()) {
    ready_.erase(command.lane);
    lanes_.erase(command.lane);
  }
  tally(command, -1);
  pending_.erase(serial);
}

std::optional<Command> Commands::finish(uint64_t serial) {
  if (!pending_.find(serial)) return std::nullopt;
  const Command command = pending_.at(serial);
  erase(serial);
  return command;
}

void Commands::cancel(Key key, uint64_t lane) {
  for (const uint64_t serial : std::list(value_in(lanes_, lane))) {
    if (pending_.at(serial).key == key) erase(serial);
  }
}

void Commands::submit_ready(Device& device) {
  for (const uint64_t lane : std::exchange(ready_, {})) {
    const uint64_t serial = lanes_.at(lane).front();
    device.submit(serial, pending_.at(serial));
  }
}

void Commands::check(Flaws& flaws, const std::set<Key>& spoiled, const std::function<bool(Key)>& is_owned) {
  std::set<Key> passing;  // kernel IDs that have no owner yet, or none any more
  for (const auto& [serial, command] : pending_.all()) {
    if (command.verb == Verb::Inspect || command.verb == Verb::Destroy) passing.insert(command.key);
  }
  pending_.check(flaws, [&](uint64_t serial, const Command& command) -> BrokenRule {
    if (!numbers_.has_given(serial)) return "its number was never given out";
    if (command.verb <= Verb::Adopt || command.verb > Verb::Destroy)
      return "no command of its kind is ever saved";
    if (!command.params.fits(UINT8_MAX)) return "its private data is too long";
    if (spoiled.contains(command.key)) return kSpoiled;
    return is_owned(command.key) || passing.contains(command.key) ? kSound
                                                                  : "its connection or claim is missing";
  });
}

void Commands::link() {
  for (const auto& [serial, command] : pending_.all()) {
    tally(command, 1);
    lanes_[command.lane].push_back(serial);
    ready_.insert(command.lane);
  }
}

// An ID that waits for its Destroy is adopted too. Closing the last run's event channel would destroy such
// IDs one by one, which a dead peer makes slow. But without a receipt, a Destroy with nothing
// before it may have been carried out, and its number may be another ID's by now.
void Commands::adopt(std::map<Key, Command> owned, bool may_be_destroyed) {
  std::vector<uint64_t> unsafe;
  for (const auto& [serial, command] : pending_.all()) {
    if (command.verb != Verb::Destroy || !may_be_destroyed)
      owned.try_emplace(command.key, Command{Verb::Adopt, command.key, command.number, command.lane});
    if (!owned.contains(command.key)) unsafe.push_back(serial);
  }
  for (const uint64_t serial : unsafe) erase(serial);
  for (const auto& [key, adoption] : owned) add(adoption);
}

void Commands::clear() {
  while (!pending_.all().empty()) erase(pending_.all().begin()->first);
}

}  // namespace madmux::kernel
