// One guest's round trip, alone and in company: a REQ out to the wire, and a REJ back.

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <list>
#include <thread>

#include "tools/bench/measures.hpp"

namespace madmux::bench {
namespace {

using namespace std::chrono_literals;

struct Runner {
  Runner(const Plan& plan, Contender contender, const std::string& company)
      : label(name_of(contender) + company), subject(contender, plan.programs), guest(subject, 1) {}

  void round_trip() {
    // rdmacm-mux would keep every ID for 15 s, so they recur.
    guest.write(guest.make_req(0x40000000 + trips++ % 1024, peer_gid(0)));
    guest.read_reply();  // QEMU does nothing else until it has that
    Envelope req = read_wire(subject);
    while (req.source != guest.gid()) req = read_wire(subject);
    answer_on_wire(subject, req, make_refusal(req.mad, false));
    if (kind_of(guest.read_mad()) != Kind::Rej) throw std::runtime_error("the guest got the wrong MAD");
  }

  void take_turn(Clock::duration length) {
    round_trip();  // to warm the caches
    const auto cpu_before = subject.cpu_time();
    const auto end = Clock::now() + length;
    for (auto start = Clock::now(); start < end;) {
      round_trip();
      const auto done = Clock::now();
      samples_us.push_back(microseconds(done - std::exchange(start, done)));
    }
    cpu += subject.cpu_time() - cpu_before;
  }

  std::string label;
  Subject subject;
  Guest guest;
  std::vector<Guest> others;
  uint32_t trips = 0;
  std::vector<double> samples_us;
  std::chrono::nanoseconds cpu{};
};

Clock::duration turn_length(const Plan& plan) { return Clock::duration(100ms) / plan.divisor; }

// Ratios are to the first row.
void print(const char* title, const std::list<Runner>& runners) {
  fmt::print("\n{:<50} {:>10} {:>7} {:>10} {:>7} {:>11}\n", title, "median us", "ratio", "p99 us", "ratio",
             "CPU us/MAD");
  const std::vector<double>& base = runners.front().samples_us;
  for (const Runner& runner : runners) {
    const double median = quantile(runner.samples_us, 0.5), p99 = quantile(runner.samples_us, 0.99);
    fmt::print("  {:<48} {:>10.1f} {:>7.2f} {:>10.1f} {:>7.2f} {:>11.1f}\n", runner.label, median,
               median / quantile(base, 0.5), p99, p99 / quantile(base, 0.99),
               microseconds(runner.cpu) / 2 / static_cast<double>(runner.samples_us.size()));
  }
}

void race(const Plan& plan, const char* title, std::list<Runner>& runners) {
  for (unsigned round = 0; round < plan.rounds; ++round) {
    for (Runner& runner : runners) runner.take_turn(turn_length(plan));
  }
  print(title, runners);
}

Runner& add_with_idle_guests(std::list<Runner>& runners, const Plan& plan, Contender contender,
                             unsigned idle) {
  Runner& runner =
      runners.emplace_back(plan, contender, idle == 0 ? "" : fmt::format(", {} idle guests", idle));
  runner.others = add_guests(runner.subject, 2, idle);
  return runner;
}

void add_peers(std::list<Runner>& runners, const Plan& plan, unsigned idle) {
  if (plan.programs.peer.empty()) return;
  add_with_idle_guests(runners, plan, Contender::PeerMasked, idle);
  add_with_idle_guests(runners, plan, Contender::PeerAsShipped, idle);
}

// Writes as fast as the daemon reads, and never waits for a reply: REQs for 200 peers that never answer,
// and for a guest that never reads.
class Flooder {
 public:
  Flooder(const Guest& guest, const Gid& stalled) : socket_(guest.socket()) {
    for (uint32_t id = 1; id <= 400; ++id) {
      const auto frame = guest.frame_for(guest.make_req(id, id % 2 == 0 ? peer_gid(id / 2) : stalled));
      frames_.insert(frames_.end(), frame.begin(), frame.end());
    }
  }

  void run(const std::stop_token& stop) {
    std::vector<uint8_t> replies(frames_.size());
    pollfd ready{socket_, POLLIN | POLLOUT, 0};
    while (!stop.stop_requested() && ::poll(&ready, 1, 10) >= 0) {
      if (ready.revents & POLLIN) ::recv(socket_, replies.data(), replies.size(), MSG_DONTWAIT);
      if (!(ready.revents & POLLOUT)) continue;
      const size_t at = written_ % frames_.size();
      written_ += std::max<ssize_t>(
          0, ::send(socket_, &frames_[at], frames_.size() - at, MSG_DONTWAIT | MSG_NOSIGNAL));
    }
  }
  size_t frames_written() const { return written_ / kQemuFrameSize; }

 private:
  int socket_;
  std::vector<uint8_t> frames_;
  size_t written_ = 0;
};

}  // namespace

void measure_ping_pong(const Plan& plan) {
  std::list<Runner> runners;
  add_with_idle_guests(runners, plan, Contender::Floor, 0);
  add_with_idle_guests(runners, plan, Contender::Madmuxd, 0);
  add_peers(runners, plan, 0);
  race(plan, "Ping-pong, one guest", runners);

  runners.clear();
  add_with_idle_guests(runners, plan, Contender::Madmuxd, plan.scaled(1000));
  add_peers(runners, plan, plan.scaled(1000));
  race(plan, "Ping-pong beside idle guests", runners);
}

void measure_crowds(const Plan& plan) {
  constexpr unsigned kHolders = 16;
  const unsigned idle = plan.scaled(10'000), each = plan.scaled(1'000'000 / kHolders);
  std::list<Runner> runners;
  const Runner& alone = add_with_idle_guests(runners, plan, Contender::Madmuxd, 0);
  const Runner& crowded = add_with_idle_guests(runners, plan, Contender::Madmuxd, idle);
  Runner& loaded =
      runners.emplace_back(plan, Contender::Madmuxd, fmt::format(", {} connections", kHolders * each));
  loaded.others = add_guests(loaded.subject, 2, kHolders);
  for (const Guest& guest : loaded.others) establish(loaded.subject, guest, each);
  race(plan, "Ping-pong in a crowd", runners);

  const auto bytes_each = [&](const Runner& runner, unsigned count) {
    return (static_cast<double>(runner.subject.resident_bytes()) -
            static_cast<double>(alone.subject.resident_bytes())) /
           count;
  };
  fmt::print("\nResident memory: {:.0f} bytes an idle guest, {:.0f} bytes a connection\n",
             bytes_each(crowded, idle), bytes_each(loaded, kHolders * each));
}

void measure_bad_neighbours(const Plan& plan) {
  std::list<Runner> runners;
  Runner& alone = add_with_idle_guests(runners, plan, Contender::Madmuxd, 0);
  Runner& beset = runners.emplace_back(plan, Contender::Madmuxd, ", flood, stall and 200 dead peers");
  beset.others = add_guests(beset.subject, 2, 2);
  Flooder flooder(beset.others[0], beset.others[1].gid());
  for (unsigned round = 0; round < plan.rounds; ++round) {
    alone.take_turn(turn_length(plan));
    const std::jthread flood([&](const std::stop_token& stop) { flooder.run(stop); });
    beset.take_turn(turn_length(plan));
  }
  print("A quiet guest with bad neighbours", runners);
  fmt::print("  the flooder wrote {} frames\n", flooder.frames_written());
}

}  // namespace madmux::bench
