// Whether adding and removing one thing costs more beside ten times as many others.

#include <fmt/format.h>
#include <madmux/madmux.h>

#include "tools/bench/measures.hpp"

namespace madmux::bench {
namespace {

// A daemon with `others` of some kind of thing.
struct Crowd {
  explicit Crowd(const Plan& plan) : subject(Contender::Madmuxd, plan.programs) {}

  Subject subject;
  std::vector<double> cpu_us;
};

// On one port, each narrowed to a peer of its own.
class Listeners : public Crowd {
 public:
  Listeners(const Plan& plan, unsigned others) : Crowd(plan), context_(open_context(subject, 0)) {
    for (unsigned peer = 2; peer < others + 2; ++peer) listen(peer_gid(peer));
  }
  // The one for any peer has to be held against all the others.
  void add_and_remove() {
    for (const Gid& peer : {peer_gid(1), Gid{}}) check_call(madmux_destroy(context_.get(), listen(peer)));
  }

 private:
  madmux_id listen(const Gid& peer) {
    const madmux_address local = service_at({}), remote = service_at(peer);
    const madmux_bind_params params{&local.sa, &remote.sa, 0, {}};
    madmux_id id = 0;
    check_call(madmux_create(context_.get(), MADMUX_PS_TCP, MADMUX_QP_RC, 0, &id));
    check_call(madmux_bind(context_.get(), id, &params));
    check_call(madmux_listen(context_.get(), id, 0));
    return id;
  }

  OwnedContext context_;
};

class Gids : public Crowd {
 public:
  Gids(const Plan& plan, unsigned others) : Crowd(plan), guests_(add_guests(subject, 1, others)) {}
  void add_and_remove() {
    for (const FrameOp op : {FrameOp::Register, FrameOp::Unregister}) guests_.front().ask(op, guest_gid(0));
  }

 private:
  std::vector<Guest> guests_;
};

class Connections : public Crowd {
 public:
  Connections(const Plan& plan, unsigned others)
      : Crowd(plan), guests_(add_guests(subject, 1, kHolders + 1)) {
    for (unsigned holder = 1; holder <= kHolders; ++holder)
      establish(subject, guests_[holder], others / kHolders);
  }
  void add_and_remove() {
    const Guest& guest = guests_.front();
    const Mad reply = establish(subject, guest, 1);
    guest.write(make_dreq(1, 1, reply.get32(header::local_id), reply.get32(rep::qpn)));
    guest.read_reply();
    const Envelope dreq = read_wire(subject);
    answer_on_wire(subject, dreq, make_drep_for(dreq.mad));
    guest.read_mad();
  }

 private:
  static constexpr unsigned kHolders = 16;
  std::vector<Guest> guests_;
};

template <typename Things>
void compare(const Plan& plan, const char* name, unsigned usual) {
  Things few(plan, plan.scaled(usual)), many(plan, plan.scaled(10 * usual));
  const unsigned repeats = plan.scaled(500);
  for (unsigned round = 0; round < plan.rounds; ++round) {
    for (Things* crowd : {&few, &many}) {
      const auto before = crowd->subject.cpu_time();
      for (unsigned repeat = 0; repeat < repeats; ++repeat) crowd->add_and_remove();
      crowd->cpu_us.push_back(microseconds(crowd->subject.cpu_time() - before) / repeats);
    }
  }
  const double base = quantile(few.cpu_us, 0.5), grown = quantile(many.cpu_us, 0.5);
  fmt::print("  {:<48} {:>10.1f} {:>10.1f} {:>7.2f}\n",
             fmt::format("{}, beside {}", name, plan.scaled(usual)), base, grown, grown / base);
}

}  // namespace

void measure_growth(const Plan& plan) {
  fmt::print("\n{:<50} {:>10} {:>10} {:>7}\n", "Adding and removing", "CPU us", "beside 10x", "ratio");
  compare<Listeners>(plan, "two listeners on one port", 2000);
  compare<Gids>(plan, "a GID", 1000);
  compare<Connections>(plan, "a connection", 100'000);
}

}  // namespace madmux::bench
