#include "src/server/guests.hpp"

#include <sys/socket.h>

#include "src/core/common/codec.hpp"
namespace madmux {
namespace {

using namespace std::chrono_literals;

constexpr Duration kAwayCheckInterval = 500ms;

FrameError error_for(Refusal refusal) {
  if (!refusal) return FrameError::Ok;
  switch (*refusal) {
    case Reason::GidNotOwned:
    case Reason::GidTaken:
    case Reason::GidForbidden:
    case Reason::GidOfHost:
    case Reason::GuidInUse:
    case Reason::UserForbidden: return FrameError::Access;
    case Reason::UnknownConnection:
    case Reason::NoDestination: return FrameError::NotFound;
    default: return FrameError::Invalid;
  }
}

}  // namespace

Guests::Guests(EventLoop& loop, Core& core, Gatekeeper& gatekeeper, RefusalLog& log, FdStore& fd_store,
               const Settings& settings)
    : loop_(loop),
      core_(core),
      gatekeeper_(gatekeeper),
      log_(log),
      fd_store_(fd_store),
      settings_(settings),
      drains_(loop, [this](ClientId client) {
        if (Guest* guest = lookup(client)) mark_ready(client, *guest);
      }) {}

std::string Guests::describe(ClientId client) const {
  if (client == kHostClient) return "a program";
  const Guest* guest = find(client);
  return guest ? fmt::format("client {} (pid {})", client, guest->credentials().process.pid)
               : fmt::format("client {}", client);
}

Guest& Guests::add(ClientId client, Gatekeeper::Seat seat) {
  Guest& guest = guests_.try_emplace(client, core_.guests().at(client), std::move(seat)).first->second;
  by_id_[client] = &guest;
  return guest;
}

void Guests::accept(PortId port, UniqueFd socket) {
  const auto credentials = socket ? credentials_of_peer(socket.get()) : std::nullopt;
  if (!credentials) return gatekeeper_.refuse_for_lack_of_descriptors();

  ClientId client = kNoClient;
  const auto away = away_.lower_bound({credentials->process, port, kNoClient});
  if (away != away_.end() && std::get<0>(*away) == credentials->process && std::get<1>(*away) == port) {
    client = std::get<2>(*away);
  } else if (auto seat = gatekeeper_.admit(*credentials)) {
    client = core_.add_guest(port, *credentials, monotonic_now());
    add(client, std::move(*seat));
  } else {
    return;
  }
  fd_store_.keep(client_fd_name(client), socket.get());
  attach(client, guests_.at(client), std::move(socket));
}

void Guests::attach(ClientId client, Guest& guest, UniqueFd socket) {
  away_.erase({guest.credentials().process, guest.record.port, client});
  core_.router().set_away(client, false);
  try {
    guest.link.emplace(loop_, drains_, client, std::move(socket),
                       [this, client](int events) { serve(client, events); });
    mark_ready(client, guest);
  } catch (const std::system_error&) {
    gatekeeper_.refuse_for_lack_of_descriptors();
    remove(client);
  }
}

bool Guests::remove(ClientId client) {
  Guest* guest = lookup(client);
  if (!guest) return false;
  for (; !guest->inbox.empty(); guest->inbox.pop(), --queued_mads_) {
    core_.router().count_drop(guest->record.port, Origin::Daemon, client, Reason::ClientGone,
                              guest->inbox.front());
  }
  // systemd may hold a copy, which would keep the socket open.
  if (guest->link) ::shutdown(guest->link->socket(), SHUT_RDWR);
  fd_store_.forget(client_fd_name(client));
  set_wake(client, *guest, Instant::max());
  away_.erase({guest->credentials().process, guest->record.port, client});
  by_id_.erase(client);
  guests_.erase(client);
  core_.remove_guest(client, monotonic_now());
  return true;
}

GuestSocket::Options Guests::link_options() const {
  return {core_.router().limits().queued_mads, fd_store_.has_systemd()};
}

void Guests::serve(ClientId client, int events) {
  Guest& guest = *by_id_.at(client);
  if (!guest.link) return;
  size_t frames = 0;
  const auto on_frame = [&](const QemuFrame& frame) {
    ++frames;
    return handle(client, guest, frame);
  };
  if (guest.link->serve(events, link_options(), std::cref(on_frame))) {
    if (frames > 0) brake_if_bulk(client, guest, frames);
    served_.push_back(client);
    return;
  }
  if (guest.link->has_partial_frame()) refuse_frame(client, guest, Reason::BadFrame, {});
  remove(client);
}

void Guests::answer() {
  const GuestSocket::Options options = link_options();
  for (const ClientId client : served_) {
    Guest* guest = lookup(client);
    if (!guest || !guest->link) continue;
    guest->link->answer(options);
    if (!guest->inbox.empty()) mark_ready(client, *guest);
  }
  served_.clear();
}

void Guests::brake_if_bulk(ClientId client, Guest& guest, size_t frames) {
  const Instant now = monotonic_now();
  const Instant next_read = brake_.note_read(guest.bulk, frames == GuestSocket::kFramesPerTurn, now);
  if (next_read == now) return;
  guest.link->pause_reading(true);
  braked_.emplace(next_read, client);
}

Refusal Guests::refuse_frame(ClientId client, const Guest& guest, Reason reason, const Gid& source) {
  core_.router().count_drop(guest.record.port, Origin::Client, client, reason, {.source = source});
  return reason;
}

FrameError Guests::handle(ClientId client, Guest& guest, const QemuFrame& frame) {
  Router& router = core_.router();
  const Instant now = monotonic_now();
  if (frame.type != FrameType::Request)
    return error_for(refuse_frame(client, guest, Reason::BadFrame, frame.guest_gid));
  switch (frame.op) {
    case FrameOp::Register: {
      const ClientId owner = router.owner_of(guest.record.port, frame.guest_gid);
      // QEMU never asks twice, so a VM's successor cannot wait for the next look at the absentees.
      if (const Guest* holder = find(owner);
          holder && !holder->link && !is_running(holder->credentials().process))
        remove(owner);
      // A repeat is what a guest that has rebooted sends, and its buffers are gone as well.
      const bool repeat = owner == client;
      if (repeat || !std::exchange(guest.has_registered, true)) guest.credit.hold(now);
      return error_for(
          gatekeeper_.register_gid(client, guest.record.port, guest.credentials(), frame.guest_gid));
    }
    case FrameOp::Unregister: {
      const bool has_owner = router.owner_of(guest.record.port, frame.guest_gid) != kNoClient;
      const Refusal refusal = router.unregister_gid(client, frame.guest_gid, now);
      // A driver that gives up its last GID is being unloaded, and its next REG starts anew.
      if (!refusal && router.gid_count(client) == 0) guest.has_registered = false;
      if (!refusal) return FrameError::Ok;
      log_.note(*refusal, client, [&] {
        return fmt::format("{} may not unregister {}", describe(client), frame.guest_gid.to_string());
      });
      return has_owner ? FrameError::Access : FrameError::NotFound;
    }
    case FrameOp::Mad:
      ++guest.mads_sent;
      guest.credit.guest_sent(kind_of(frame.mad), now);
      if (frame.mad_length != kMadSize)
        return error_for(refuse_frame(client, guest, Reason::BadLength, frame.guest_gid));
      return error_for(
          router.send(client, guest.record.port, {.source = frame.guest_gid, .mad = frame.mad}, now));
  }
  return error_for(refuse_frame(client, guest, Reason::BadFrame, frame.guest_gid));
}

Refusal Guests::deliver(ClientId receiver, const Envelope& envelope, ClientId sender) {
  Guest* guest = lookup(receiver);
  if (!guest) return Reason::ClientGone;
  const size_t limit = core_.router().limits().queued_mads;
  if (!has_room_in_queue(guest->inbox.size(), limit, queued_mads_) ||
      !guest->inbox.push(envelope, sender, limit))
    return Reason::ClientQueueFull;
  ++queued_mads_;
  // Otherwise something is being waited for already.
  if (guest->inbox.size() == 1 || guest->wake_at != Instant::max()) mark_ready(receiver, *guest);
  return {};
}

void Guests::mark_ready(ClientId client, Guest& guest) {
  if (!std::exchange(guest.ready, true)) ready_.push_back(client);
}

void Guests::set_wake(ClientId client, Guest& guest, Instant at) {
  if (guest.wake_at == at) return;
  wakes_.erase({std::exchange(guest.wake_at, at), client});
  if (at != Instant::max()) wakes_.emplace(at, client);
}

void Guests::write_next(ClientId client, Guest& guest, Instant now) {
  if (!guest.link) return;
  if (guest.inbox.empty()) guest.link->nothing_to_write();
  Instant wake = Instant::max();
  // Twice at most: a guest that has read the first already gets its next turn with the others.
  for (int turn = 0; !guest.inbox.empty(); ++turn) {
    const Envelope& envelope = guest.inbox.front();
    if (core_.router().owner_of(guest.record.port, envelope.destination) != client) {
      core_.router().count_drop(guest.record.port, Origin::Daemon, client, Reason::ClientGone, envelope);
    } else {
      const Kind kind = known_kind(envelope.mad);
      wake = turn < 2 ? guest.credit.earliest(kind) : now;
      if (wake > now || turn >= 2) break;
      const GuestSocket::Write outcome = guest.link->write_mad(envelope);
      wake = outcome == GuestSocket::Write::Unwatched ? now + 10ms : Instant::max();
      if (outcome != GuestSocket::Write::Done) break;
      guest.credit.spend(kind, now);
      ++guest.mads_received;
    }
    guest.inbox.pop();
    --queued_mads_;
  }
  set_wake(client, guest, wake);
}

Instant Guests::advance(Instant now, Instant read_until) {
  if (read_until >= next_away_check_) give_up_on_absentees(read_until);
  for (; !braked_.empty() && braked_.begin()->first <= now; braked_.erase(braked_.begin())) {
    Guest* guest = lookup(braked_.begin()->second);
    if (guest && guest->link) guest->link->pause_reading(false);
  }
  for (auto wake = wakes_.begin(); wake != wakes_.end() && wake->first <= now; ++wake) {
    mark_ready(wake->second, *by_id_.at(wake->second));
  }
  for (const ClientId client : ready_) {
    if (Guest* guest = lookup(client)) {
      guest->ready = false;
      write_next(client, *guest, now);
    }
  }
  ready_.clear();
  return std::min({next_away_check_, wakes_.empty() ? Instant::max() : wakes_.begin()->first,
                   braked_.empty() ? Instant::max() : braked_.begin()->first});
}

void Guests::give_up_on_absentees(Instant now) {
  std::vector<ClientId> lost;
  std::optional<ProcessId> last;
  bool running = false, explained_unknown = false;
  for (const auto& [process, port, client] : away_) {
    if (last != process) running = is_running(process);
    last = process;
    if (running && now < away_deadline_) continue;
    if (running) {
      log_warning(
          "{} did not come back within {} s of the restart, so its connections are closed; give QEMU's "
          "chardev reconnect=1",
          describe(client), settings_.return_timeout.count());
    }
    if (!process.is_known() && core_.router().gid_count(client) > 0 &&
        !std::exchange(explained_unknown, true)) {
      log_warning(
          "guests whose process the daemon cannot see are not recognised after a restart, so their "
          "connections are closed; run madmuxd in the host's pid namespace, with /proc not hidden");
    }
    lost.push_back(client);
  }
  for (const ClientId client : lost) remove(client);
  next_away_check_ = away_.empty() ? Instant::max() : std::min(away_deadline_, now + kAwayCheckInterval);
}

void Guests::await_restored(Instant now) {
  for (const auto& [client, record] : std::map(core_.guests())) {
    away_.emplace(record.credentials.process, record.port, client);
    Guest& guest = add(client, {gatekeeper_, record.credentials});
    guest.has_registered = true;
    if (UniqueFd socket = fd_store_.inherited(client_fd_name(client)))
      attach(client, guest, std::move(socket));
  }
  away_deadline_ = now + settings_.return_timeout;
  give_up_on_absentees(now);
}

}  // namespace madmux
