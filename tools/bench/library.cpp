// libmadmux's own rate: whole connections, from madmux_create() to madmux_destroy(), with a peer on the wire.

#include <fmt/format.h>
#include <madmux/madmux.h>
#include <poll.h>

#include <list>

#include "tools/bench/measures.hpp"

namespace madmux::bench {
namespace {

constexpr int kLongestWaitMs = 4000;

// One thread plays the program and the peer.
class Connector {
 public:
  Connector(const Plan& plan, bool blocking, unsigned at_once)
      : name(fmt::format("{}, {} at a time", blocking ? "blocking" : "MADMUX_NONBLOCK", at_once)),
        subject_(Contender::Madmuxd, plan.programs),
        at_once_(at_once),
        context_(open_context(subject_, blocking ? 0 : MADMUX_NONBLOCK)) {
    madmux_event opening;
    if (!blocking) check_call(madmux_get_event(context_.get(), &opening, kLongestWaitMs));
  }

  void take_turn(unsigned count) {
    const auto cpu_before = subject_.cpu_time();
    const auto start = Clock::now();
    for (unsigned started = 0, ended = 0; ended < count;) {
      for (; started < count && started - ended < at_once_; ++started) connect();
      pollfd watched[] = {{subject_.wire(), POLLIN, 0}, {madmux_fd(context_.get()), POLLIN, 0}};
      if (::poll(watched, std::size(watched), kLongestWaitMs) <= 0)
        throw std::runtime_error("a connection got stuck");
      if (watched[0].revents) play_listener(subject_);
      if (watched[1].revents) ended += read_events();
    }
    rates.push_back(count * 1e6 / microseconds(Clock::now() - start));
    cpu_us.push_back(microseconds(subject_.cpu_time() - cpu_before) / count);
  }

  const std::string name;
  std::vector<double> rates, cpu_us;

 private:
  void connect() {
    const madmux_address peer = service_at(peer_gid(0));
    madmux_resolve_params where{};
    where.destination = &peer.sa;
    madmux_conn_params params{};
    params.qp_num = ++connections_ & 0xffffff;
    madmux_id id = 0;
    check_call(madmux_create(context_.get(), MADMUX_PS_TCP, MADMUX_QP_RC, 0, &id));
    check_call(madmux_resolve(context_.get(), id, &where));
    check_call(madmux_connect(context_.get(), id, &params));
  }

  // Gives the number of connections that have ended.
  unsigned read_events() {
    madmux_context* context = context_.get();
    unsigned ended = 0;
    for (madmux_event event; madmux_get_event(context, &event, 0) == 0;) {
      if (event.type == MADMUX_EVENT_RESULT) {
        check_call(madmux_result_of(&event).error);
      } else if (event.type == MADMUX_EVENT_RESPONSE) {
        madmux_qp_attr attr;
        for (const auto state : {MADMUX_QPS_INIT, MADMUX_QPS_RTR, MADMUX_QPS_RTS})
          check_call(madmux_get_qp_attr(context, event.id, state, &attr));
        check_call(madmux_establish(context, event.id));
      } else if (event.type == MADMUX_EVENT_ESTABLISHED) {
        check_call(madmux_disconnect(context, event.id));
      } else if (event.type == MADMUX_EVENT_DISCONNECTED) {
        check_call(madmux_destroy(context, event.id));
        ++ended;
      } else {
        throw std::runtime_error(fmt::format("a connection got the event {}", madmux_event_name(event.type)));
      }
    }
    return ended;
  }

  Subject subject_;
  const unsigned at_once_;
  OwnedContext context_;
  uint32_t connections_ = 0;
};

}  // namespace

void measure_library(const Plan& plan) {
  std::list<Connector> connectors;
  for (const unsigned at_once : {1, 64}) {
    for (const bool blocking : {true, false}) connectors.emplace_back(plan, blocking, at_once);
  }
  for (unsigned round = 0; round < plan.rounds; ++round) {
    for (Connector& connector : connectors) connector.take_turn(plan.scaled(1000));
  }
  fmt::print("\n{:<40} {:>14} {:>7} {:>16}\n", "libmadmux, whole connections", "connections/s", "ratio",
             "daemon's CPU us");
  for (const Connector& connector : connectors) {
    const double rate = quantile(connector.rates, 0.5);
    fmt::print("  {:<38} {:>14.0f} {:>7.2f} {:>16.1f}\n", connector.name, rate,
               rate / quantile(connectors.front().rates, 0.5), quantile(connector.cpu_us, 0.5));
  }
}

}  // namespace madmux::bench
