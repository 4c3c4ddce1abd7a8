#include "tests/faults/world.hpp"

#include "proto/describe.hpp"

namespace madmux::faults {

std::map<std::string_view, uint64_t> Tally::by_name() const {
  std::map<std::string_view, uint64_t> totals;
  for (const auto& [address, count] : counts_) totals[count.first] += count.second;
  return totals;
}

void World::at(Instant time, std::function<void()> action) {
  agenda_.emplace(std::max(time, now_), std::move(action));
}

bool World::step(Instant limit) {
  if (agenda_.empty() || agenda_.begin()->first > limit) {
    if (limit != Instant::max()) now_ = limit;
    return false;
  }
  const auto event = agenda_.extract(agenda_.begin());
  now_ = event.key();
  ++steps_;
  event.mapped()();
  return true;
}

void World::plug_in(const Gid& gid, std::function<void(const Letter&)> receiver) {
  plugs_[gid].receiver = std::move(receiver);
  addresses_.push_back(gid);
}

void World::transmit(const Letter& letter) {
  const auto plug = plugs_.find(letter.envelope.destination);
  const bool rtu_lost = kind_of(letter.envelope.mad) == Kind::Rtu && random.percent(faults.rtu_loss_percent);
  if (plug == plugs_.end() || rtu_lost || now_ < plug->second.cut_until ||
      random.percent(faults.loss_percent)) {
    ++tally["fabric: lost"];
    return trace("fabric", "loses", letter.envelope);
  }
  const bool copied = random.percent(faults.copy_percent);
  if (copied) ++tally["fabric: copied"];
  for (int copy = 0; copy <= copied; ++copy) {
    const bool late = random.percent(faults.late_percent);
    if (late) ++tally["fabric: delayed"];
    after(late ? random.up_to(2min) : 100us, [plug, letter] { plug->second.receiver(letter); });
  }
}

void World::trace(std::string_view place, std::string_view what, const Envelope& envelope) {
  const uint64_t ids = envelope.mad.get(Field{header::local_id.offset, 64});
  digest_ = Random(digest_ ^ ids ^ now_.time_since_epoch().count()).next();
  if (!tracing) return;
  fmt::print("{:.6f} {} {} {}>{} {}\n", std::chrono::duration<double>(now_.time_since_epoch()).count(), place,
             what, envelope.source.to_ip_string(), envelope.destination.to_ip_string(),
             envelope.mad == Mad{} ? "" : describe(envelope.mad));
}

}  // namespace madmux::faults
