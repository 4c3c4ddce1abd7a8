// What a restart and the end of a peak do to the daemon's memory.

#include <fmt/format.h>

#include <thread>

#include "tools/bench/measures.hpp"

namespace madmux::bench {
namespace {

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

// Until a DREQ for one of the first guest's connections is delivered. That guest kept its IDs on the wire,
// and the peer used the same.
double restart_ms(Subject& subject, std::vector<Guest>& guests, uint32_t id) {
  const auto start = Clock::now();
  subject.kill_and_restart();
  for (Guest& guest : guests) guest.reconnect(subject);
  answer_on_wire(subject, {.source = guests[0].gid(), .destination = peer_gid(0)}, make_dreq(0, id, id, id));
  if (kind_of(guests[0].read_mad()) != Kind::Dreq)
    throw std::runtime_error("a connection was lost in the restart");
  return microseconds(Clock::now() - start) / 1e3;
}

// Each guest ends its own, which a REJ does without an answer.
void end_connections(const Subject& subject, const Guest& guest, uint32_t last) {
  constexpr uint32_t kBatch = 64;  // within the sockets' buffers
  for (uint32_t first = 1; first <= last; first += kBatch) {
    const uint32_t batch = std::min(kBatch, last + 1 - first);
    for (uint32_t id = first; id < first + batch; ++id)
      guest.write(make_timeout_rej(0, id, guest.make_req(id, {}).get(req::ca_guid)));
    for (uint32_t i = 0; i < batch; ++i) guest.read_reply();
    for (uint32_t i = 0; i < batch; ++i) read_wire(subject);
  }
}

}  // namespace

void measure_restart(const Plan& plan) {
  constexpr unsigned kGuests = 4;
  const uint32_t each = plan.scaled(100'000 / kGuests);
  Subject subject(Contender::Madmuxd, plan.programs);
  std::vector<Guest> guests = add_guests(subject, 1, kGuests);
  for (const Guest& guest : guests) establish(subject, guest, each);

  std::vector<double> times_ms;
  for (uint32_t id = 1; id <= std::min(plan.rounds, each); ++id)
    times_ms.push_back(restart_ms(subject, guests, id));
  fmt::print("\nFrom kill -9 to a DREQ delivered, with {} connections: median {:.0f} ms, longest {:.0f} ms\n",
             kGuests * each, quantile(times_ms, 0.5), quantile(times_ms, 1));
}

void measure_peak(const Plan& plan) {
  constexpr unsigned kGuests = 16;
  const uint32_t each = plan.scaled(1'000'000 / kGuests);
  Subject subject(Contender::Madmuxd, plan.programs);
  std::vector<Guest> guests = add_guests(subject, 1, kGuests);
  const auto print = [&](const std::string& when, size_t memory, size_t running) {
    fmt::print("  {:<48} {:>10.1f} {:>7.2f} {:>11.1f}\n", when, mebibytes(memory),
               mebibytes(memory) / mebibytes(running), mebibytes(subject.state_bytes()));
  };
  for (const Guest& guest : guests) establish(subject, guest, each);
  const size_t running = subject.resident_bytes();
  fmt::print("\n{:<50} {:>10} {:>7} {:>11}\n", fmt::format("{} connections", kGuests * each), "MiB", "ratio",
             "file, MiB");
  print("running", running, running);

  const double time_ms = restart_ms(subject, guests, 1);
  print(fmt::format("at most, in a restart of {:.0f} ms ({:.0f} of CPU)", time_ms,
                    microseconds(subject.cpu_time()) / 1e3),
        subject.peak_bytes(), running);
  std::fflush(stdout);
  for (const Guest& guest : guests) end_connections(subject, guest, each);
  std::this_thread::sleep_for(Clock::duration(std::chrono::seconds(3)) / plan.divisor);
  print("after they have ended", subject.resident_bytes(), running);
}

}  // namespace madmux::bench
