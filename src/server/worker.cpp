#include "src/server/worker.hpp"

#include <random>

#include "proto/describe.hpp"

namespace madmux {
namespace {

uint64_t random_secret() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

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
      fd_store_(fd_store),
      mailbox_(loop_),
      router_(*this, random_secret()),
      gatekeeper_(settings_, router_, refusal_log_),
      state_(*this, settings_.runtime_file("state")),
      ports_(*this),
      guests_(*this),
      alarm_(loop_, [this] { alarm_at_ = Instant::max(); }),
      end_of_turn_(loop_, [this] { end_turn(); }) {
  gatekeeper_.settings_changed();
  host_ = make_host_service(*this);
}

Worker::~Worker() { stop(); }

void Worker::start() {
  mailbox_.run_pending();  // so that ports are in place before the first timer or client
  thread_ = std::thread([this] {
    become_helper_thread("madmux-worker");
    loop_.run();
  });
}

void Worker::stop() {
  if (!thread_.joinable()) return;
  post([this] { loop_.stop(); });
  thread_.join();
}

void Worker::apply(Settings settings) {
  settings_ = std::move(settings);
  gatekeeper_.settings_changed();
}

void Worker::listen_for_programs(UniqueFd listener) {
  program_acceptor_ = std::make_unique<Acceptor>(loop_, std::move(listener), [this](UniqueFd socket) {
    if (!socket) return gatekeeper_.refuse_for_lack_of_descriptors();
    host_->accept(std::move(socket));
  });
}

// Each stage can make work for another, which is why deliveries come after all that may send.
void Worker::end_turn() {
  const Instant time = now();
  router_.advance(time);
  host_has_mail_ = false;
  Instant next = host_->advance(time);
  if (ports_.carry_crossings(time)) next = time;
  ports_.wake_senders();
  next = std::min(next, guests_.advance(time));
  next =
      std::min({next, state_.advance(time), router_.next_deadline(), host_has_mail_ ? time : Instant::max()});
  if (next >= alarm_at_) return;  // an alarm that comes early costs one empty turn
  alarm_at_ = next;
  alarm_.start(std::max(next, time) - time);
}

Refusal Worker::deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId sender) {
  if (guests_.find(receiver)) return guests_.deliver(receiver, envelope, sender);
  host_has_mail_ = true;
  return host_->deliver(receiver, port, envelope);
}

Refusal Worker::transmit(PortId port, const Envelope& envelope, ClientId sender) {
  return ports_.transmit(port, envelope, sender);
}

Admission Worker::admit(PortId port, const Envelope& request) { return host_->admit(port, request); }

std::string Worker::describe_client(ClientId client) const {
  if (client == kHostClient) return "a program";
  const Guest* guest = guests_.find(client);
  return guest ? fmt::format("client {} (pid {})", client, guest->credentials().process.pid)
               : fmt::format("client {}", client);
}

void Worker::observe(const Observation& observation) {
  if (tap_) tap_(observation);
  if (!observation.reason || is_routine(observation, *observation.reason)) return;
  const bool sent = observation.sender != kNoClient;
  const ClientId client = sent ? observation.sender : observation.receiver;
  refusal_log_.note(*observation.reason, client, [&] {
    const Envelope& envelope = *observation.envelope;
    std::string text = fmt::format("{}: {} ", router_.port(observation.port).name(),
                                   observation.fate == Fate::Dropped ? "dropped" : "refused");
    text += envelope.mad == Mad{} ? "a frame" : "[" + describe(envelope.mad) + "]";
    if (!envelope.source.is_zero()) text += " from " + envelope.source.to_string();
    if (!envelope.destination.is_zero()) text += " to " + envelope.destination.to_string();
    if (client != kNoClient) text += (sent ? ", sent by " : ", meant for ") + describe_client(client);
    return text;
  });
}

void Worker::lease_changed(uint32_t id, const Lease& lease) {
  state_.save(id, lease);
  note_gid_change(lease);
}

void Worker::lease_removed(uint32_t id, const Lease& lease) {
  journal().erase(Table::Lease, id);
  note_gid_change(lease);
}

void Worker::note_gid_change(const Lease& lease) {
  if (lease.client != kHostClient && !std::exchange(gid_change_reported_, true)) events_.guest_gids_changed();
}

GuestGids Worker::guest_gids() {
  gid_change_reported_ = false;
  GuestGids gids;
  const RouteTable& routes = router_.routes();
  for (uint32_t id = 0; id < routes.end_lease_id(); ++id) {
    const Lease* lease = routes.find_lease(id);
    if (!lease || lease->client == kHostClient) continue;
    ClientId& holder = gids[ports_.all().at(lease->port).name][lease->gid];
    if (lease->registered || holder == kNoClient) holder = lease->client;
  }
  return gids;
}

}  // namespace madmux
