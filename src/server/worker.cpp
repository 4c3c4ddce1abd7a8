#include "src/server/worker.hpp"

#include "proto/describe.hpp"

namespace madmux {
namespace {

// Late duplicates from the fabric, and MADs for a client that has just left, are part of normal life. So
// is a guest's DREP to a DREQ that the daemon made.
bool is_routine(const Observation& observation, Reason reason) {
  const bool stale = reason == Reason::UnknownConnection || reason == Reason::WrongState;
  return reason == Reason::ClientGone ||
         (stale && (observation.origin != Origin::Client || observation.sender == kHostClient ||
                    kind_of(observation.envelope->mad) == Kind::Drep));
}

}  // namespace

Worker::Worker(Settings settings, WorkerEvents& events, FdStore& fd_store)
    : settings_(std::move(settings)),
      events_(events),
      mailbox_(loop_),
      journal_(settings_.runtime_file("state")),
      core_(*this, journal_, random_word(), boot_id()),
      gatekeeper_(settings_, core_.router(), refusal_log_),
      state_(core_, journal_, [this](UniqueFd fd) { events_.close_slowly(std::move(fd)); }),
      ports_(
          loop_, mailbox_, core_,
          [this](PortId port, UniqueFd socket) { guests_.accept(port, std::move(socket)); },
          std::bind_front(&WorkerEvents::port_lost, &events)),
      guests_(loop_, core_, gatekeeper_, refusal_log_, fd_store, settings_),
      programs_(loop_, core_, gatekeeper_, refusal_log_, settings_),
      alarm_(loop_, [this] { alarm_at_ = Instant::max(); }),
      end_of_turn_(loop_, [this] { end_turn(); }) {
  gatekeeper_.settings_changed();
}

Worker::~Worker() { stop(); }

bool Worker::restore(const SavedState& state) {
  const Instant now = monotonic_now();
  if (!state_.restore(state, now)) return false;
  programs_.await_restored(now);
  guests_.await_restored(now);
  return true;
}

void Worker::start() {
  mailbox_.run_pending();  // so that ports are in place before the first timer or client
  thread_ = std::thread([this] {
    become_helper_thread("madmux-worker");
    loop_.run();
  });
}

void Worker::stop() {
  if (!thread_.joinable()) return;
  mailbox_.post([this] { loop_.stop(); });
  thread_.join();
}

void Worker::apply(Settings settings) {
  settings_ = std::move(settings);
  gatekeeper_.settings_changed();
}

// Each stage can make work for another, which is why deliveries come after all that may send.
void Worker::end_turn() {
  const Instant time = monotonic_now();
  Instant next = programs_.advance(time);
  core_.advance(time);
  if (ports_.carry_crossings(time)) next = time;
  ports_.wake_senders();
  next = std::min({next, guests_.advance(time), state_.advance(time), core_.next_deadline()});
  if (next >= alarm_at_) return;  // an alarm that comes early costs one empty turn
  alarm_at_ = next;
  alarm_.start(std::max(next, time) - time);
}

void Worker::observe(const Observation& observation) {
  if (tap_) tap_(observation);
  if (!observation.reason || is_routine(observation, *observation.reason)) return;
  const bool sent = observation.sender != kNoClient;
  const ClientId client = sent ? observation.payer : observation.receiver;
  refusal_log_.note(*observation.reason, client, [&] {
    const Envelope& envelope = *observation.envelope;
    std::string text = fmt::format("{}: {} ", core_.router().port(observation.port).name(),
                                   observation.fate == Fate::Dropped ? "dropped" : "refused");
    text += envelope.mad == Mad{} ? "a frame" : "[" + describe_without_data(envelope.mad) + "]";
    if (!envelope.source.is_zero()) text += " from " + envelope.source.to_string();
    if (!envelope.destination.is_zero()) text += " to " + envelope.destination.to_string();
    if (client != kNoClient) text += (sent ? ", sent by " : ", meant for ") + guests_.describe(client);
    return text;
  });
}

void Worker::guest_gids_changed() {
  if (!std::exchange(gid_change_reported_, true)) events_.guest_gids_changed();
}

GuestGids Worker::guest_gids() {
  gid_change_reported_ = false;
  GuestGids gids;
  const RouteTable& routes = core_.router().routes();
  for (uint32_t id = 0; id < routes.end_lease_id(); ++id) {
    const Lease* lease = routes.find_lease(id);
    if (!lease || lease->of_host()) continue;
    ClientId& holder = gids[core_.port_names().at(lease->port)][lease->gid];
    if (lease->registered || holder == kNoClient) holder = lease->client;
  }
  return gids;
}

}  // namespace madmux
