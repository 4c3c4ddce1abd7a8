// How a socket becomes a context's: dialled, passed in on another, or kept from the last run.

#include <filesystem>

#include "src/base/unix_socket.hpp"
#include "src/server/program_sockets.hpp"

namespace madmux {
namespace {

using cm::Role;

constexpr size_t kDependentsPerProgramMax = 4096;
constexpr size_t kReviewsPerTurn = 64;
constexpr Duration kReviewInterval = std::chrono::milliseconds(100);
constexpr Duration kLongestCatchUp = std::chrono::seconds(5);  // for a program that does not read its answers

cm::Status status_of_refusal(Reason why) {
  return why == Reason::UserForbidden ? MADMUX_E_DENIED : MADMUX_E_LIMIT;
}

bool holds_device(const PortTable& ports, std::string_view device) {
  return device.empty() ||
         std::ranges::any_of(ports, [&](const auto& port) { return port.second.device == device; });
}

// The preload of version 2, coming back after an upgrade. An error would make it tell its program that the
// device is gone, and so end connections whose QPs are well.
bool is_running_old_preload(ByteView hello) {
  constexpr size_t kKeyOffset = 28, kSizeIfFromPreload = 164;
  return hello.size() == kSizeIfFromPreload && value_of<library::Preamble>(hello).version == 2 &&
         value_of<uint64_t>(hello.subspan(kKeyOffset)) != 0;
}

}  // namespace

ProgramSockets::ProgramSockets(EventLoop& loop, Mailbox& mailbox, Core& core, Gatekeeper& gatekeeper,
                               RefusalLog& log, FdStore& fd_store, const Settings& settings)
    : loop_(loop),
      mailbox_(mailbox),
      core_(core),
      gatekeeper_(gatekeeper),
      log_(log),
      fd_store_(fd_store),
      settings_(settings),
      lobby_(loop, std::bind_front(&ProgramSockets::greet, this),
             [this] { gatekeeper_.refuse_for_lack_of_descriptors(); }),
      own_namespace_(own_network_namespace()) {
  std::error_code unknown;
  std::filesystem::absolute(settings_.runtime_file("cm"), unknown)
      .string()
      .copy(path_.data(), path_.size() - 1);
}

void ProgramSockets::listen(UniqueFd listener) {
  acceptor_.emplace(loop_, std::move(listener),
                    [this](UniqueFd socket) { lobby_.add(std::move(socket), false); });
}

// A context's rights are those of the process that made its socket, at that moment.
void ProgramSockets::greet(std::unique_ptr<ProgramSocket> socket, ByteView message, bool is_invited) {
  auto who = credentials_of_peer(socket->fd());
  if (!who || is_running_old_preload(message)) return;
  const auto refuse = [&](cm::Status error) { socket->send(library::datagram_of(library::Welcome{error})); };
  const auto hello = library::first_record<library::Hello>(message);
  if (!hello) {
    refuse(MADMUX_E_VERSION);  // its preamble tells a library of any version so
    return refuse_message(socket->fd());
  }
  if (!holds_device(core_.router().ports(), library::device_name(hello->device)))
    return refuse(MADMUX_E_NO_DEVICE);
  who->is_invited = is_invited;
  who->in_other_netns =
      settings_.kernel_cm && (!own_namespace_ || namespace_of_socket(socket->fd()) != own_namespace_);
  who->low_ports = low_ports_for(*who, settings_.kernel_cm);
  auto seat = gatekeeper_.admit(*who);
  if (!seat) return refuse(status_of_refusal(seat.error()));
  const ClientId program = core_.open_context(*std::move(who), monotonic_now());
  links_.emplace(program, Link{std::move(*seat)});
  attach(contexts().at(program), std::move(socket));
  core_.welcome(program, {.socket_path = path_}, monotonic_now());
  have_kept(program, program, [=, this] { send_due(program); });
}

// For a process that cannot reach the listening socket. Holding a hand-off lets it import, and no more.
void ProgramSockets::answer_knock(ClientId context) {
  auto knock = links_.at(context).socket->receive(buffer_);
  if (!knock) return;
  if (!library::first_record<library::Knock>(knock->bytes)) {
    if (!knock->bytes.empty()) refuse_message(socket_of(context));
    return void(kick(context));
  }
  UniqueFd socket = knock->descriptor.as_pair_end();
  // Or else a socket pair that a privileged process has left behind would give its rights.
  const auto maker = socket ? credentials_of_peer(socket.get()) : std::nullopt;
  if (maker && (maker->process.pid != knock->sender.pid || maker->uid != knock->sender.uid))
    return refuse_message(socket_of(context));
  const cm::Context& entrance = contexts().at(context);
  lobby_.add(std::move(socket), entrance.role == Role::HandOff || entrance.credentials.is_invited);
}

// Inside the core's turn.
cm::Status ProgramSockets::adopt(const cm::Context& context, PassedFd& passed) {
  if (const auto known = links_.find(context.id); known != links_.end() && known->second.socket)
    return MADMUX_E_ALREADY;
  if (!passed) {  // the kernel drops one that the daemon has no room for
    gatekeeper_.refuse_for_lack_of_descriptors();
    return MADMUX_E_LIMIT;
  }
  UniqueFd socket = passed.as_pair_end();
  if (!socket) return MADMUX_E_INVALID;
  if (!links_.contains(context.id)) {
    const bool has_room = contexts().dependents_of(context.opener).size() < kDependentsPerProgramMax;
    auto seat = context.is_dependent() ? gatekeeper_.admit_dependent(context.credentials, has_room)
                                       : gatekeeper_.admit(context.credentials);
    if (!seat) return status_of_refusal(seat.error());
    links_.emplace(context.id, Link{std::move(*seat)});
  }
  auto adopted = std::make_unique<ProgramSocket>(loop_, std::move(socket), nullptr);
  if (context.role == Role::HandOff) adopted->send(library::datagram_of(library::Ticket{context.id, path_}));
  attach(context, std::move(adopted));
  return 0;
}

void ProgramSockets::attach(const cm::Context& context, std::unique_ptr<ProgramSocket> socket) {
  auto reader = &ProgramSockets::serve;
  if (context.role == Role::EventChannel) {
    reader = &ProgramSockets::watch_event_channel;
    socket->stop_reading();
  } else if (const int on = 1; context.role != Role::Program) {
    reader = &ProgramSockets::answer_knock;
    ::setsockopt(socket->fd(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on);
  }
  socket->set_reader(std::bind_front(reader, this, context.id));
  links_.at(context.id).socket = std::move(socket);
}

// The program `waiting` hears of the context only once a kill can no longer close its socket.
void ProgramSockets::have_kept(ClientId context, ClientId waiting, Action then) {
  const auto set_waiting = [this, waiting](bool waits) {
    const auto link = links_.find(waiting);
    if (link == links_.end()) return false;
    link->second.is_muted = waits;
    link->second.socket->set_paused(waits);
    return true;
  };
  set_waiting(true);
  fd_store_.hold(client_fd_name(context), socket_of(context), [=, this, action = std::move(then)] {
    mailbox_.post([=] {
      if (set_waiting(false)) action();
    });
  });
}

void ProgramSockets::take_over_restored(Instant now) {
  restarted_ = now;
  quiet_turns_due_ = kQuietTurns;
  for (const auto& [id, context] : contexts().all()) {
    Link& link =
        links_.emplace(id, Link{{gatekeeper_, context.credentials, context.is_dependent()}}).first->second;
    link.is_muted = context.role != Role::Program;
    UniqueFd socket = fd_store_.inherited(client_fd_name(id));
    if (socket) {
      fd_store_.hold(client_fd_name(id), socket.get());
      attach(context, std::make_unique<ProgramSocket>(loop_, std::move(socket), nullptr));
    }
    if (context.closing) {  // its holder may be waiting for the hang-up
      retire(id);
      continue;
    }
    if (context.role == Role::Program) after_calls_of(id, [] {});  // a mark for catch_up()
    // Among its opener's waiting calls may be the one with its socket, and the Takes of its events.
    after_calls_of(context.opener, [this, restored = id] { resume(restored); });
  }
  // These are closed, but the kernel still holds their ports.
  for (const auto& [id, count] : core_.kernel().commands().releases()) {
    UniqueFd socket = fd_store_.inherited(client_fd_name(id));
    if (!socket) continue;
    fd_store_.hold(client_fd_name(id), socket.get());
    ended_.emplace_back(id, std::make_unique<ProgramSocket>(loop_, std::move(socket), nullptr));
    ended_.back().second->set_paused(true);
    releasing_.emplace(id, std::nullopt);
  }
}

void ProgramSockets::resume(ClientId context) {
  const cm::Context* restored = contexts().find(context);
  if (!restored) return;
  Link& link = links_.at(context);
  link.is_muted = false;
  if (!link.socket) {
    if (!restored->is_migrated && restored->role != Role::HandOff)
      core_.abandon_context(context, monotonic_now());
    socketless_.insert(context);
  } else if (restored->role == Role::Program) {
    core_.welcome(context, {.socket_path = path_}, monotonic_now());
    link.is_muted = true;
    due_.emplace_back([=, this] { answer_again(context); });
  }
  send_due(context);
}

// The last run may have carried out the first datagram and not answered it. Those results come before the
// events that the calls have caused.
void ProgramSockets::answer_again(ClientId program) {
  if (!links_.contains(program)) return;
  links_.at(program).is_muted = false;
  serve(program);
  send_due(program);
}

// A program that ends an ID does not wait for a daemon that is away, and may tell another that its port is
// free.
Instant ProgramSockets::catch_up(Instant now) {
  if (quiet_turns_due_ == 0) return Instant::max();
  const bool is_quiet = !contexts().has_closing() && std::ranges::all_of(links_, [this](const auto& link) {
    // One that waits for a connection to end goes on by itself, and may yet give up a port.
    return link.second.after_bytes.empty() ||
           value_in(awaiting_port_, link.first) == library::Verdict::PortTaken;
  });
  catch_up_until_ = std::min(catch_up_until_, now + kLongestCatchUp);
  quiet_turns_due_ = now >= catch_up_until_ ? 0 : is_quiet ? quiet_turns_due_ - 1 : kQuietTurns;
  if (quiet_turns_due_ > 0) return now + std::chrono::milliseconds(1);
  go_on_with_ports();
  return Instant::max();
}

// Nothing shows any more who holds these. Their QPs may be busy for days, so the IDs last while the process
// that opened the context lives.
void ProgramSockets::review_socketless(Instant now) {
  next_review_ = now + kReviewInterval;
  const bool overdue = now - restarted_ >= settings_.return_timeout;
  for (size_t left = std::min(kReviewsPerTurn, socketless_.size()); left > 0 && !socketless_.empty();
       --left) {
    const auto next = socketless_.upper_bound(last_reviewed_);
    last_reviewed_ = next == socketless_.end() ? *socketless_.begin() : *next;
    const cm::Context& context = contexts().at(last_reviewed_);
    const ProcessId& process = context.credentials.process;
    const bool can_be_watched = context.role != Role::HandOff && process.is_known();
    const bool is_empty = !context.is_migrated && core_.programs().ids.owned_by(context.id).empty();
    if (contexts().dependents_of(context.id).empty() &&
        (is_empty || (can_be_watched ? !is_running(process) : overdue)))
      kick(context.id);
  }
}

Instant ProgramSockets::advance(Instant read_until) {
  run_due();
  if (!socketless_.empty() && read_until >= next_review_) review_socketless(read_until);
  return std::min(catch_up(monotonic_now()), socketless_.empty() ? Instant::max() : next_review_);
}

}  // namespace madmux
