#include "tools/sim/faults.hpp"

#include <fmt/format.h>

namespace madmux::sim {
namespace {

// How long a reordered message waits for another to overtake it.
constexpr Wait kLongestHold = std::chrono::milliseconds(100);

}  // namespace

Kinds parse_kinds(const Word& list) {
  Kinds kinds;
  for (const Word& name : parse_list(list)) kinds.set(static_cast<size_t>(parse_kind(name)));
  return kinds;
}

FaultPlan FaultPlan::parse(Statement& statement) {
  FaultPlan plan{.loss = statement.take("loss", parse_chance).value_or(0),
                 .duplicate = statement.take("duplicate", parse_chance).value_or(0),
                 .reorder = statement.take("reorder", parse_chance).value_or(0),
                 .delay = statement.take("delay", parse_time_range).value_or(TimeRange{}),
                 .kinds = statement.take("kinds", parse_kinds).value_or(Kinds().set())};
  if (const auto on = statement.take("on")) {
    plan.on_send = on->text == "send";
    plan.on_receive = on->text == "receive";
    if (!plan.on_send && !plan.on_receive) reject(*on, "send or receive");
  }
  statement.expect_no_options();
  return plan;
}

Faults::Faults(uint64_t seed, const std::string& name, Surroundings surroundings)
    : surroundings_(std::move(surroundings)) {
  const std::string text = fmt::format("{} {}", seed, name);
  std::seed_seq sequence(text.begin(), text.end());
  random_.seed(sequence);
}

// Not one of <random>'s distributions, whose results differ between libraries.
double Faults::draw() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

void Faults::release_held() {
  if (held_) std::exchange(held_, {})();
}

void Faults::deliver_after(Wait delay, const Scheduler::Job& deliver) {
  if (delay == Wait::zero()) return deliver();
  ++delayed_;
  surroundings_.later(delay, [this, deliver] {
    --delayed_;
    deliver();
  });
}

void Faults::pass(const Mad& mad, const Scheduler::Job& deliver) {
  const auto kind = kind_of(mad);
  if (kind && !plan_.kinds[static_cast<size_t>(*kind)]) {
    deliver();
    return release_held();
  }
  const bool lost = draw() < plan_.loss, doubled = draw() < plan_.duplicate,
             overtaken = draw() < plan_.reorder;
  const Wait delay =
      plan_.delay.least + std::chrono::duration_cast<Wait>((plan_.delay.most - plan_.delay.least) * draw());
  if (lost) return surroundings_.note("lost", mad);
  if (doubled) surroundings_.note("duplicated", mad);
  if (delay != Wait::zero()) surroundings_.note(fmt::format("delayed by {:.3f} s", seconds_in(delay)), mad);
  const Scheduler::Job go = [this, doubled, delay, deliver] {
    for (int copies = doubled ? 2 : 1; copies > 0; --copies) deliver_after(delay, deliver);
  };
  if (!overtaken || held_) {
    go();
    return release_held();
  }
  surroundings_.note("held back", mad);
  held_ = go;
  surroundings_.later(kLongestHold, [this, hold = ++holds_] {
    if (hold == holds_) release_held();
  });
}

}  // namespace madmux::sim
