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

std::string state_name(const Settings& settings) { return settings.instance + ".state"; }

}  // namespace

Worker::Worker(Settings settings, WorkerEvents& events, FdStore& fd_store)
    : settings_(std::move(settings)),
      events_(events),
      mailbox_(loop_),
      storage_(settings_.runtime_dir, open_directory(settings_.runtime_dir),
               [this] { return memory_.has_room_for_files(); }),
      journal_(storage_, state_name(settings_)),
      core_(*this, journal_, random_word(), boot_id()),
      gatekeeper_(settings_, core_.router(), refusal_log_),
      saved_core_(core_, journal_),
      state_(journal_, saved_core_, std::bind_front(&WorkerEvents::close_slowly, &events)),
      ports_(
          loop_, mailbox_, core_, intake_,
          [this](PortId port, UniqueFd socket) {
            if (guests_.has_absentees()) intake_.note_backlog();  // they may be next in line
            guests_.accept(port, std::move(socket));
          },
          std::bind_front(&WorkerEvents::port_lost, &events)),
      guests_(loop_, core_, gatekeeper_, refusal_log_, fd_store, settings_),
      programs_(loop_, mailbox_, core_, gatekeeper_, refusal_log_, fd_store, settings_),
      groups_(loop_, core_, fd_store),
      alarm_(loop_,
             [this] {
               alarm_at_ = Instant::max();
               loop_.stop();  // or a turn that begins with the alarm would go on to wait
             }),
      deputy_([this] { return take_turn(); }, [this] { mailbox_.post([] {}); }) {
  gatekeeper_.settings_changed();
}

Worker::~Worker() { stop(); }

SavedState::Loaded<> Worker::restore() {
  auto state = SavedState::load(storage_, state_name(settings_));
  if (!state) return tl::unexpected(state.error());
  const bool torn = state->has_remains();
  if (auto restored = saved_core_.restore(std::move(*state), monotonic_now()); !restored) return restored;
  if (torn) log_info("{} ends in an unfinished record, which is left out", settings_.runtime_file("state"));
  const Instant now = monotonic_now();
  programs_.take_over_restored(now);
  groups_.take_over();
  guests_.await_restored(now);
  return {};
}

Result<> Worker::do_without_state(const LoadError& error) {
  return clear_away(storage_, state_name(settings_), error).map([this](const std::string& news) {
    log_error("{}", news);
    saved_core_.restore({}, monotonic_now());
  });
}

void Worker::start() {
  state_.start(monotonic_now());
  mailbox_.run_pending();  // so that ports are in place before the first timer or client
  thread_ = std::thread([this] { run(); });
}

void Worker::stop() {
  if (!thread_.joinable()) return;
  mailbox_.post([this] { stopping_ = true; });
  thread_.join();
  state_.stop();
}

void Worker::resume_kernel(const kernel::PreviousRun& remains) {
  core_.in_kernel(monotonic_now(), [&](kernel::BackEnd& kernel) { kernel.resume(remains); });
}

void Worker::use_kernel(const KernelFiles& files, std::function<void()> on_adopted) {
  kernel_ = std::make_unique<KernelLink>(loop_, mailbox_, core_, files, settings_.return_timeout, kernel_tap_,
                                         std::move(on_adopted));
}

void Worker::apply(Settings settings) {
  settings_ = std::move(settings);
  gatekeeper_.settings_changed();
}

// A write may block, and the deputy then takes the turns. So it is made between two, outside libuv.
void Worker::run() {
  become_helper_thread("madmux-worker");
  const bool has_deputy = deputy_.start();
  end_turn();
  do {
    if (has_deputy) ports_.send_directly(deputy_);
  } while (!stopping_ && take_turn());
  deputy_.stop();
}

bool Worker::take_turn() {
  ports_.wake_senders();
  loop_.run_once();
  guests_.answer();
  if (!stopping_) end_turn();
  return !stopping_;
}

// Each stage can make work for another, which is why deliveries come after all that may send.
void Worker::end_turn() {
  const Instant time = monotonic_now();
  const Instant read_until = intake_.end_turn(time);
  const bool room_is_short = watch_memory(time) && storage_.is_in_memory();
  Instant next = programs_.advance(read_until);
  if (kernel_) next = std::min(next, kernel_->advance(time));
  core_.advance(time, read_until);
  next = std::min(next, report_moves(time));
  if (core_.take_freed_port()) programs_.go_on_with_ports();
  for (paths_.start_queries(); core_.take_verdicts(); paths_.start_queries()) programs_.go_on();
  if (ports_.carry_crossings(time)) next = time;
  groups_.advance(time);
  programs_.send_events();
  if (core_.take_verdicts()) {  // from the contexts that it has closed
    programs_.go_on();
    next = time;
  }
  const bool has_peers = !settings_.simulate && !core_.programs().ids.all().empty();
  if (!neighbours_ && (has_peers || core_.programs().notes.awaits_neighbours())) watch_neighbours(time);
  if (kernel_) next = std::min(next, kernel_->start_commands(time));
  next = std::min({next, guests_.advance(time, read_until), state_.advance(time, room_is_short),
                   core_.next_deadline(), core_.programs().memberships.next_change()});
  if (next >= alarm_at_) return;  // an alarm that comes early costs one empty turn
  alarm_at_ = next;
  alarm_.start(std::max(next, time) - time);
}

// Any host on the link can move as often as it likes.
Instant Worker::report_moves(Instant now) {
  if (moved_neighbours_.empty()) return Instant::max();
  if (now < next_report_of_moves_) return next_report_of_moves_;
  core_.neighbours_moved(std::exchange(moved_neighbours_, {}), now);
  next_report_of_moves_ = now + std::chrono::milliseconds(500);
  return Instant::max();
}

// After a failure, programs learn of a neighbour only at their timeout.
void Worker::watch_neighbours(Instant now) {
  if (now < next_try_for_neighbours_) return;
  try {
    neighbours_.emplace(
        loop_,
        [this](uint32_t netdev, const Gid& neighbour) {
          core_.neighbour_found(netdev, neighbour, monotonic_now());
        },
        [this](uint32_t netdev, const Gid& neighbour, uint64_t from, uint64_t to) {
          Core::Move& move =
              moved_neighbours_.try_emplace({netdev, neighbour}, Core::Move{from, to, {}}).first->second;
          move = {move.from, to, monotonic_now(), move.is_one && move.last == to};
        });
  } catch (const std::system_error& error) {
    log_warning("{}; check the limit on open files, and that the daemon may use netlink", error.what());
    next_try_for_neighbours_ = now + std::chrono::seconds(10);
  }
}

// Returns whether memory is short.
bool Worker::watch_memory(Instant now) {
  constexpr size_t kOrphanBytes = 96;  // that a route grows by while its peer waits to be told of its end
  const size_t routes = core_.router().routes().size();
  // On tmpfs a rewrite takes memory too, and at most as much as the file that it replaces.
  const size_t for_rewrite =
      journal_.size_bytes() - std::min(journal_.size_bytes(), journal_.rewritten_bytes());
  const bool is_short =
      memory_.is_short(now, routes * kOrphanBytes, storage_.is_in_memory() ? for_rewrite : 0);
  gatekeeper_.set_short_of_memory(is_short);
  const size_t load = routes + core_.programs().ids.all().size() + gatekeeper_.clients() +
                      guests_.queued_mads() + ports_.queued_mads();
  if (peak_.has_passed(load)) events_.peak_has_passed();
  return is_short;
}

void Worker::observe(const Observation& observation) {
  if (tap_) tap_(observation);
  if (observation.reason && is_routine(observation, *observation.reason)) return;
  recent_refusals_.note(observation,
                        observation.fate == Fate::Refused &&
                            core_.router().port(observation.port).lists(observation.envelope->source));
  if (!observation.reason || observation.fate == Fate::Refused) return;  // the gatekeeper logs those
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

std::string Worker::describe_attempt(const Attempt& attempt) const {
  return fmt::format("{}: a connection {} {} for {}", core_.router().port(attempt.port).name(),
                     attempt.passive ? "from" : "to", attempt.peer.to_ip_string(),
                     describe_service(attempt.service_id));
}

void Worker::attempt_failed(const Attempt& attempt, const Failure& failure) {
  recent_refusals_.note(attempt, failure, command_of);
  if (failure.is_clients_choice()) return;
  refusal_log_.note(failure, KeyedHash()(attempt.peer, attempt.service_id), [&] {
    return fmt::format("{}, of client {} (pid {}), failed", describe_attempt(attempt), attempt.client,
                       attempt.pid);
  });
}

void Worker::request_refused(const Attempt& request, Reason reason) {
  recent_refusals_.note(request, reason);
  refusal_log_.note(reason, request.client, [&] { return describe_attempt(request) + " was refused"; });
}

void Worker::guest_lease_changed(uint32_t lease) {
  if (changed_leases_.empty()) events_.guest_gids_changed();
  changed_leases_.insert(lease);
}

GuestGidChanges Worker::take_gid_changes() {
  GuestGidChanges changes;
  for (const uint32_t id : std::exchange(changed_leases_, {})) {
    const Lease* lease = core_.router().routes().find_lease(id);
    changes[id] = lease && !lease->of_host()
                      ? std::optional(GuestGid{core_.port_names().at(lease->port), *lease})
                      : std::nullopt;
  }
  return changes;
}

}  // namespace madmux
