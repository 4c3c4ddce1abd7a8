#include "src/server/program_sockets.hpp"

#include "src/base/datagrams.hpp"

namespace madmux {

// One datagram's worth of calls for each turn of the loop, so that no program can hold it.
void ProgramSockets::serve(ClientId program) {
  if (awaiting_port_.erase(program) > 0 && quiet_turns_due_ > 0) quiet_turns_due_ = kQuietTurns;
  note_progress(links_.at(program));
  if (links_.at(program).is_behind) send_due(program);
  auto datagram = links_.at(program).socket->peek(buffer_);
  if (!datagram) return;
  if (datagram->bytes.empty()) return hung_up(program);
  const uint64_t shown = datagram->descriptor ? cookie_of(datagram->descriptor.get()) : 0;
  if (lets_opener_pass(program, datagram->bytes, shown)) return;
  if (const auto check = library::first_record<library::CheckEventChannel>(datagram->bytes)) {
    const auto link = links_.find(check->event_channel);
    if (contexts().dependents_of(program).contains(check->event_channel) && link->second.socket &&
        link->second.socket->has_hung_up())
      kick(check->event_channel);
  }

  ClientId adopted = kNoClient;
  const auto adopt_passed = [&](const cm::Context& context) {
    const cm::Status status = adopt(context, datagram->descriptor);
    if (status == 0) adopted = context.id;
    return status;
  };
  // One that has gone needs no port, and others may be waiting for those that it had.
  using enum library::IfPortTaken;
  const auto if_taken = links_.at(program).socket->has_said_farewell() ? Refuse
                        : quiet_turns_due_ > 0                         ? Stop
                                                                       : StopIfEnding;
  const library::Verdict verdict =
      core_.call(program, datagram->bytes, {shown, std::cref(adopt_passed)}, monotonic_now(), if_taken);
  if (!links_.contains(adopted)) return finish(program, verdict);
  // What a call waits for may come meanwhile, so it is made again.
  have_kept(adopted, program,
            [=, this] { must_come_again(verdict) ? serve(program) : finish(program, verdict); });
}

// A child may migrate an ID that its parent's last calls concern, and those come on another socket.
// Two imports must not wait for each other.
bool ProgramSockets::lets_opener_pass(ClientId program, ByteView datagram, uint64_t shown) {
  const auto import = library::first_record<library::Import>(datagram);
  const cm::Context* from = import ? contexts().find(import->from) : nullptr;
  Link& link = links_.at(program);
  if (!from || !from->is_dependent() || from->opener == program || from->cookie != shown ||
      links_.at(from->opener).has_let_others_pass || std::exchange(link.has_let_others_pass, true))
    return false;
  link.socket->set_paused(true);
  after_calls_of(from->opener, [=, this] {
    if (links_.contains(program)) links_.at(program).socket->set_paused(false);
  });
  return true;
}

// Others hear of a call's effects before its caller does, who may tell them in turn.
void ProgramSockets::finish(ClientId program, library::Verdict verdict) {
  with_events_.erase(program);
  for (const ClientId context : std::exchange(with_events_, {})) send_due(context);
  send_due(program, true);
  Link& link = links_.at(program);
  if (verdict == library::Verdict::Malformed) {
    refuse_message(link.socket->fd());
    kick(program);
  } else if (verdict == library::Verdict::Waiting) {
    link.socket->set_paused(true);
    awaiting_verdict_.insert(program);
  } else if (must_come_again(verdict)) {
    link.socket->pause_until_farewell();
    awaiting_port_[program] = verdict;
  } else {
    link.has_let_others_pass = false;
    link.socket->consume();
    note_progress(link);
  }
}

void ProgramSockets::go_on() {
  for (const ClientId program : std::exchange(awaiting_verdict_, {})) {
    if (!links_.contains(program)) continue;
    links_.at(program).socket->set_paused(false);
    serve(program);
  }
}

void ProgramSockets::go_on_with_ports() {
  for (const auto& [program, why] : std::exchange(awaiting_port_, {})) awaiting_verdict_.insert(program);
  go_on();
}

// The calls that were made before it was closed count first.
void ProgramSockets::watch_event_channel(ClientId channel) {
  ProgramSocket& socket = *links_.at(channel).socket;
  if (!socket.has_hung_up()) return send_due(channel);
  socket.set_paused(true);
  after_calls_of(contexts().at(channel).opener, [=, this] { kick(channel); });
}

// Its event channels last while others hold them, and it goes with the last.
void ProgramSockets::hung_up(ClientId program) {
  contexts().dependents_of(program).empty() ? void(kick(program)) : drop_socket(program);
}

void ProgramSockets::drop_socket(ClientId context) {
  Link& link = links_.at(context);
  for (auto& [bytes, action] : std::exchange(link.after_bytes, {})) due_.push_back(std::move(action));
  if (!link.socket) return;
  link.socket->set_paused(true);
  ended_.emplace_back(context, std::move(link.socket));
}

void ProgramSockets::retire(ClientId context) {
  drop_socket(context);
  releasing_.emplace(context, std::move(links_.extract(context).mapped().seat));
}

void ProgramSockets::forget(ClientId context) {
  retire(context);
  socketless_.erase(context);
  awaiting_port_.erase(context);
  const cm::Context& closed = contexts().at(context);
  const ClientId opener = closed.opener;
  if (closed.is_dependent() && contexts().dependents_of(opener).empty() && !links_.at(opener).socket &&
      !socketless_.contains(opener))
    due_.emplace_back([=, this] { kick(opener); });
}

bool ProgramSockets::kick(ClientId context) {
  if (!links_.contains(context)) return false;
  core_.close_context(context, monotonic_now());
  return true;
}

// Runs `action` between transactions, once what waits in that program's socket now has been carried out.
void ProgramSockets::after_calls_of(ClientId program, Action action) {
  const auto found = links_.find(program);
  if (found == links_.end() || !found->second.socket) return due_.push_back(std::move(action));
  found->second.after_bytes.emplace_back(found->second.socket->bytes_arrived(), std::move(action));
  note_progress(found->second);
}

void ProgramSockets::note_progress(Link& link) {
  for (auto& waiting = link.after_bytes;
       !waiting.empty() && waiting.front().first <= link.socket->bytes_consumed(); waiting.pop_front())
    due_.push_back(std::move(waiting.front().second));
}

void ProgramSockets::run_due() {
  while (!due_.empty()) {
    for (const Action& action : std::exchange(due_, {})) action();
  }
  // Only now, when their end is saved. The next run would take a hang-up for their holder's.
  // And only once their ports are free, since madmux_close() returns at the hang-up.
  std::erase_if(releasing_, [this](const auto& one) { return !core_.is_releasing(one.first); });
  std::erase_if(ended_, [this](const auto& one) {
    const auto& [context, socket] = one;
    if (releasing_.contains(context)) return false;
    ::shutdown(socket->fd(), SHUT_RDWR);  // or the store's copy would keep it open for a moment
    fd_store_.forget(client_fd_name(context));
    return true;
  });
}

// Events wait in the core while the socket is full, since withdrawn ones would pile up here without a bound.
void ProgramSockets::send_due(ClientId context, bool has_answers) {
  const auto found = links_.find(context);
  if (found == links_.end() || !found->second.socket || found->second.is_muted) return;
  ProgramSocket& socket = *found->second.socket;
  found->second.is_behind = socket.is_full() && !has_answers;
  if (found->second.is_behind) return;
  if (contexts().at(context).role == cm::Role::EventChannel)
    return fill_event_channel(context, found->second);
  for (const library::Bytes& datagram : core_.collect(context)) socket.send(datagram);
}

// An event that waited for room here could arrive after its ID's end, and wake a reader for nothing. So a
// few are sent at a time, while the socket is nearly empty.
void ProgramSockets::fill_event_channel(ClientId channel, Link& link) {
  constexpr size_t kAtOnce = 32;
  do {
    if (link.sure_room == 0 && !link.socket->check_room()) return;
    if (link.sure_room == 0) link.sure_room = kAtOnce;
    for (const library::Bytes& datagram : core_.collect(channel, link.sure_room)) {
      link.socket->send(datagram);
      --link.sure_room;
    }
  } while (link.sure_room == 0);
}

void ProgramSockets::send_events() {
  run_due();
  for (const ClientId context : std::exchange(with_events_, {})) send_due(context);
}

// A process that has ended is shown by those that hold its first event channel.
int ProgramSockets::socket_of(ClientId context) const {
  const auto& socket = links_.at(context).socket;
  const std::set<ClientId>& dependents = contexts().dependents_of(context);
  return socket ? socket->fd() : dependents.empty() ? -1 : socket_of(*dependents.begin());
}

void ProgramSockets::refuse_message(int socket) {
  core_.router().count_refusal(Reason::BadFrame);
  const Credentials who = credentials_of_peer(socket).value_or(Credentials{});
  log_.note(Reason::BadFrame, who.uid, [&] {
    return fmt::format("refused a message of pid {}, which is not from the library of madmux " MADMUX_VERSION
                       "; after an upgrade, restart that program",
                       who.process.pid);
  });
}

void ProgramSockets::log_refusal(Reason reason, const cm::Context& context) {
  log_.note(reason, context.client(), [&] {
    return fmt::format("refused a call of client {} (pid {}, uid {})", context.client(),
                       context.credentials.process.pid, context.credentials.uid);
  });
}

}  // namespace madmux
