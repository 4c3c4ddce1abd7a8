// libmadmux's other features, each through the C++ wrappers where it has one: hand-offs, sessions and raw
// mode.

#include <fmt/format.h>
#include <poll.h>

#include <cstring>
#include <functional>
#include <madmux/madmux.hpp>

#include "tools/bench/measures.hpp"

namespace madmux::bench {
namespace {

constexpr int kLongestWaitMs = 4000;

// One thread plays two programs and the peer.
class Features {
 public:
  explicit Features(const Plan& plan) : subject_(Contender::Madmuxd, plan.programs) {}

  // Prints the median time of `action`, which does `count` of something, and the daemon's CPU time.
  void time(const Plan& plan, const std::string& name, unsigned count, const std::function<void()>& action) {
    std::vector<double> times_us, cpu_us;
    for (unsigned round = 0; round < plan.rounds; ++round) {
      const auto cpu_before = subject_.cpu_time();
      const auto start = Clock::now();
      action();
      times_us.push_back(microseconds(Clock::now() - start) / count);
      cpu_us.push_back(microseconds(subject_.cpu_time() - cpu_before) / count);
    }
    fmt::print("  {:<48} {:>10.1f} {:>16.1f}\n", name, quantile(times_us, 0.5), quantile(cpu_us, 0.5));
  }

  Id connect() {
    Id id = resolve();
    id.connect(next_params());
    await(MADMUX_EVENT_RESPONSE);
    id.establish();
    await(MADMUX_EVENT_ESTABLISHED);
    return id;
  }

  void end(Id id) {
    id.disconnect();
    while (!await(0).is_final) continue;
  }

  void hand_to_and_fro(Id& id) { id = own_.take(other_.take(id.hand_off()).hand_off()); }

  void run_session(unsigned channels) {
    Id session = resolve();
    std::vector<madmux_conn_params> params(channels);
    std::ranges::generate(params, [this] { return next_params(); });
    session.connect_session(params);
    await(MADMUX_EVENT_SESSION_RESPONSE);
    session.establish();
    await(MADMUX_EVENT_SESSION_UP);
    session.disconnect();
    for (madmux_event event{}; event.id != session.get() || !event.is_final;) event = await(0);
  }

  void ask_raw(unsigned count) {
    const Guest model(subject_, 1);
    madmux_id id = 0;
    check_call(madmux_raw_create(own_.get(), nullptr, 0, 0, &id));
    const Id endpoint(own_.get(), id);
    const Gid own = guest_gid(2), peer = peer_gid(0);
    madmux_datagram datagram{};
    std::ranges::copy(own.bytes, datagram.source.raw);
    std::ranges::copy(peer.bytes, datagram.destination.raw);
    check_call(madmux_raw_register(own_.get(), id, &datagram.source));
    for (unsigned done = 0; done < count; ++done) {
      Mad request = model.make_req(++numbers_, peer);
      request.set(req::local_gid, own);
      write_ip_header(request, {own, peer, 1});
      std::ranges::copy(request.bytes, datagram.mad);
      check_call(madmux_raw_send(own_.get(), id, &datagram));
      const Envelope heard = read_wire(subject_);
      answer_on_wire(subject_, heard, make_refusal(heard.mad, false));
      await(MADMUX_EVENT_MAD);
    }
  }

 private:
  madmux_options options() const {
    const Guest served(subject_, 0);  // so the daemon is ready
    madmux_options result{};
    result.runtime_dir = subject_.runtime_dir().c_str();
    return result;
  }

  madmux_conn_params next_params() {
    madmux_conn_params params{};
    params.qp_num = ++numbers_ & 0xffffff;
    return params;
  }

  Id resolve() {
    const madmux_address peer = service_at(peer_gid(0));
    madmux_resolve_params where{};
    where.destination = &peer.sa;
    Id id = own_.create();
    id.resolve(where);
    return id;
  }

  // The next event, which must be of this type unless that is 0.
  madmux_event await(uint8_t type) {
    for (;;) {
      if (const auto event = own_.next_event(0)) {
        if (event->status == 0 && (type == 0 || event->type == type)) return *event;
        throw std::runtime_error(fmt::format("a feature got the event {}", madmux_event_name(event->type)));
      }
      pollfd watched[] = {{subject_.wire(), POLLIN, 0}, {own_.fd(), POLLIN, 0}};
      if (::poll(watched, std::size(watched), kLongestWaitMs) <= 0)
        throw std::runtime_error("a feature got stuck");
      if (watched[0].revents) play_listener(subject_);
    }
  }

  Subject subject_;
  Context own_{options()}, other_{options()};
  uint32_t numbers_ = 0;
};

}  // namespace

void measure_features(const Plan& plan) {
  fmt::print("\n{:<50} {:>10} {:>16}\n", "libmadmux, blocking, for each", "us", "daemon's CPU us");
  Features features(plan);
  const unsigned count = plan.scaled(500);
  features.time(plan, "whole connection, through the C++ wrappers", count, [&] {
    for (unsigned done = 0; done < count; ++done) features.end(features.connect());
  });
  Id held = features.connect();
  features.time(plan, "hand-off of a connection", 2 * count, [&] {
    for (unsigned done = 0; done < count; ++done) features.hand_to_and_fro(held);
  });
  features.end(std::move(held));
  for (const unsigned channels : {4U, plan.scaled(1024)}) {
    features.time(plan, fmt::format("channel of a session of {}, made and ended", channels), channels,
                  [&] { features.run_session(channels); });
  }
  features.time(plan, "raw REQ and its REJ", count, [&] { features.ask_raw(count); });
}

}  // namespace madmux::bench
