// Runs the fault simulation; see docs/reliability.md.

#include "src/base/numbers.hpp"
#include "tests/faults/simulation.hpp"

namespace madmux::faults {
namespace {

struct Outcome {
  uint64_t steps, digest;
  bool passed;
};

Outcome run_seed(uint64_t seed, bool by_kernel, Tally& tally, bool tracing) {
  World world(seed, tally, tracing);
  try {
    Simulation(world, by_kernel).run();
  } catch (const Violation& violation) {
    fmt::print("seed {} fails at step {}: {}\nreplay it with: fault-simulation {}--trace {}\n", seed,
               world.steps(), violation.what(), by_kernel ? "--kernel-cm " : "", seed);
    return {world.steps(), world.digest(), false};
  }
  return {world.steps(), world.digest(), true};
}

int run(uint64_t first_seed, uint64_t wanted_steps, bool by_kernel) {
  Tally tally, ignored;
  uint64_t steps = 0, digest = 0, seed = first_seed;
  for (; steps < wanted_steps; ++seed) {
    const Outcome outcome = run_seed(seed, by_kernel, tally, false);
    if (!outcome.passed) return 1;
    if (seed == first_seed && run_seed(seed, by_kernel, ignored, false).digest != outcome.digest) {
      fmt::print("seed {} ran differently the second time\n", seed);
      return 1;
    }
    steps += outcome.steps;
    digest ^= outcome.digest;
  }
  for (const auto& [what, count] : tally.by_name()) fmt::print("{:>12} {}\n", count, what);
  fmt::print("seeds {} to {} pass: {} steps, digest {:016x}\n", first_seed, seed - 1, steps, digest);
  return 0;
}

}  // namespace
}  // namespace madmux::faults

int main(int argc, char** argv) {
  using namespace madmux::faults;
  const bool by_kernel = argc > 1 && argv[1] == std::string_view("--kernel-cm");
  argc -= by_kernel;
  argv += by_kernel;
  const auto first = argc == 3 ? madmux::parse_number(argv[1]) : std::nullopt;
  const auto second = argc == 3 ? madmux::parse_number(argv[2]) : std::nullopt;
  if (first && second > 0U) return run(*first, second.value_or(0), by_kernel);
  if (second && argv[1] == std::string_view("--trace")) {
    Tally tally;
    return run_seed(*second, by_kernel, tally, true).passed ? 0 : 1;
  }
  fmt::print(stderr,
             "usage: fault-simulation [--kernel-cm] FIRST-SEED STEPS\n       fault-simulation [--kernel-cm] "
             "--trace SEED\n");
  return 2;
}
