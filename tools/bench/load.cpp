// Many MADs at once: throughput, a burst of connections, and a restart under load.

#include <fmt/format.h>
#include <sys/epoll.h>

#include <deque>
#include <list>

#include "tools/bench/measures.hpp"

namespace madmux::bench {
namespace {

using namespace std::chrono_literals;

class Poller {
 public:
  void add(int fd, uint32_t tag) {
    epoll_event event{.events = EPOLLIN, .data = {.u32 = tag}};
    ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event);
  }
  // Empty after as long as a CM waits before it retries.
  std::span<const epoll_event> wait() {
    const int count = ::epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), 4000);
    return std::span(events_).first(std::max(count, 0));
  }

 private:
  UniqueFd epoll_{::epoll_create1(EPOLL_CLOEXEC)};
  std::array<epoll_event, 128> events_{};
};

struct Rates {
  Contender contender;
  std::vector<double> rates{}, cpu_us_per_mad{};
};

void print_rates(const std::vector<Rates>& all) {
  fmt::print("\n{:<50} {:>10} {:>7} {:>11}\n", "64 busy guests", "MADs/s", "ratio", "CPU us/MAD");
  for (const Rates& one : all) {
    const double rate = quantile(one.rates, 0.5);
    fmt::print("  {:<48} {:>10.0f} {:>7.2f} {:>11.1f}\n", name_of(one.contender), rate,
               rate / quantile(all.front().rates, 0.5), quantile(one.cpu_us_per_mad, 0.5));
  }
}

// Each guest keeps one round trip going.
struct BusyHost : Rates {
  static constexpr uint32_t kGuests = 64;

  BusyHost(const Plan& plan, Contender who)
      : Rates{who}, subject(who, plan.programs), guests(add_guests(subject, 1, kGuests)) {
    for (uint32_t i = 0; i < kGuests; ++i) poller.add(guests[i].socket(), i);
    poller.add(subject.wire(), kGuests);
  }

  void take_turn(Clock::duration length) {
    const auto cpu_before = subject.cpu_time();
    const auto start = Clock::now();
    const auto ask = [this](uint32_t i) {
      Mad req = guests[i].make_req(i + 1, peer_gid(0));
      req.set(header::tid, ++requests);  // the kernel refuses rdmacm-mux a TID that it has just used
      guests[i].write(req);
    };
    for (uint32_t i = 0; i < kGuests; ++i) ask(i);
    double mads = 0;
    for (uint32_t asking = kGuests; asking > 0;) {
      const auto events = poller.wait();
      if (events.empty()) throw std::runtime_error(fmt::format("{} lost a MAD", name_of(contender)));
      const bool goes_on = Clock::now() < start + length;
      for (const epoll_event& event : events) {
        if (event.data.u32 == kGuests) {
          while (const auto req = try_read_wire(subject))
            answer_on_wire(subject, *req, make_refusal(req->mad, false));
        } else if (guests[event.data.u32].read().type == FrameType::Request) {
          mads += 2;
          if (goes_on) ask(event.data.u32);
          if (!goes_on) --asking;
        }
      }
    }
    rates.push_back(mads * 1e6 / microseconds(Clock::now() - start));
    cpu_us_per_mad.push_back(microseconds(subject.cpu_time() - cpu_before) / mads);
  }

  Subject subject;
  std::vector<Guest> guests;
  Poller poller;
  uint32_t requests = 0;
};

// A port has one agent, so each turn has a process of its own. A kernel's CM at peer 0 refuses the requests.
void measure_throughput_of_device(const Plan& plan) {
  std::vector<Rates> all{{Contender::Madmuxd}};
  if (!plan.programs.peer.empty()) all.insert(all.begin(), {Contender::PeerMasked});
  for (unsigned round = 0; round < plan.rounds; ++round) {
    for (Rates& one : all) {
      BusyHost host(plan, one.contender);
      for (const auto length : {3000ms, 2000ms})  // the first outlasts start-up
        host.take_turn(Clock::duration(length) / plan.divisor);
      one.rates.push_back(host.rates.back());
      one.cpu_us_per_mad.push_back(host.cpu_us_per_mad.back());
    }
  }
  print_rates(all);
}

// Writes and reads as QEMU does: one request at a time, and whichever frame follows is its reply.
class BurstGuest {
 public:
  BurstGuest(const Subject& subject, unsigned number) : guest(subject, number), guid_(number) {}

  void open(uint32_t count, const Gid& destination) {
    for (uint32_t id = 1; id <= count; ++id) outbox_.push_back(guest.make_req(id, destination));
    send_next();
  }
  void close_all() {
    outbox_.insert(outbox_.end(), dreqs_.begin(), dreqs_.end());
    send_next();
  }
  // Returns how many MADs entered the guest.
  size_t on_readable() {
    const QemuFrame frame = guest.read();
    const bool is_mad = !std::exchange(awaits_reply_, false) && frame.op == FrameOp::Mad;
    if (is_mad) answer(frame.mad);
    send_next();
    return is_mad ? 1 : 0;
  }

  Guest guest;

 private:
  void answer(const Mad& mad) {
    const auto kind = kind_of(mad);
    if (kind == Kind::Req) outbox_.push_back(make_rep_for(mad, next_passive_id_++, guid_));
    if (kind == Kind::Dreq) outbox_.push_back(make_drep_for(mad));
    if (kind == Kind::Rej) throw std::runtime_error("a connection of the burst was refused");
    if (kind != Kind::Rep) return;
    outbox_.push_back(make_rtu_for(mad));
    dreqs_.push_back(
        make_dreq(0, mad.get32(header::remote_id), mad.get32(header::local_id), mad.get32(rep::qpn)));
  }
  void send_next() {
    if (awaits_reply_ || outbox_.empty()) return;
    guest.write(outbox_.front());
    outbox_.pop_front();
    awaits_reply_ = true;
  }

  uint64_t guid_;
  std::deque<Mad> outbox_;
  std::vector<Mad> dreqs_;
  uint32_t next_passive_id_ = 1U << 20;
  bool awaits_reply_ = false;
};

}  // namespace

void measure_throughput(const Plan& plan) {
  if (!plan.programs.device.empty()) return measure_throughput_of_device(plan);
  std::list<BusyHost> hosts;
  hosts.emplace_back(plan, Contender::Floor);
  hosts.emplace_back(plan, Contender::Madmuxd);
  if (!plan.programs.peer.empty()) {
    hosts.emplace_back(plan, Contender::PeerMasked);
    hosts.emplace_back(plan, Contender::PeerAsShipped);
  }
  for (unsigned round = 0; round < plan.rounds; ++round) {
    for (BusyHost& host : hosts) host.take_turn(Clock::duration(200ms) / plan.divisor);
  }
  print_rates({hosts.begin(), hosts.end()});
}

void measure_burst(const Plan& plan) {
  constexpr uint32_t kGuests = 18;
  const uint32_t each = plan.scaled(800);
  const Subject subject(Contender::Madmuxd, plan.programs);
  std::deque<BurstGuest> guests;
  Poller poller;
  for (uint32_t i = 0; i < kGuests; ++i) poller.add(guests.emplace_back(subject, i + 1).guest.socket(), i);

  // Nobody retries, so a MAD that is lost leaves the count short.
  const auto run_phase = [&](const char* name, size_t expected, Clock::time_point start) {
    size_t received = 0;
    for (auto events = poller.wait(); !events.empty(); events = poller.wait()) {
      for (const epoll_event& event : events) received += guests[event.data.u32].on_readable();
      if (received >= expected) break;
    }
    fmt::print("  {}: {} of {} MADs arrived in {:.0f} ms\n", name, received, expected,
               microseconds(Clock::now() - start) / 1e3);
    if (received != expected) throw std::runtime_error("the burst lost or doubled MADs");
  };
  fmt::print("\n{} guests, each with {} connections to the next (a CM retries after 4096 ms)\n", kGuests,
             each);
  auto start = Clock::now();
  for (uint32_t i = 0; i < kGuests; ++i) guests[i].open(each, guests[(i + 1) % kGuests].guest.gid());
  run_phase("opening", size_t{3} * kGuests * each, start);
  start = Clock::now();
  for (BurstGuest& guest : guests) guest.close_all();
  run_phase("closing", size_t{2} * kGuests * each, start);
}

}  // namespace madmux::bench
