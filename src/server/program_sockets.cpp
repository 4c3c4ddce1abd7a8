#include "src/server/program_sockets.hpp"

#include <sys/socket.h>

#include <filesystem>

#include "src/base/unix_socket.hpp"

namespace madmux {
namespace {

using library::ContextRole;
using library::Op;
using library::Reply;
using library::Request;

constexpr size_t kBeforeHelloMax = 64;
constexpr size_t kReviewsPerTurn = 64;
constexpr Duration kReviewInterval = std::chrono::milliseconds(100);

std::optional<Request> as_request(std::span<const uint8_t> message) {
  const auto request = value_of<Request>(message);
  const bool fits = message.size() == sizeof request && request.preamble == library::Preamble{};
  return fits ? std::optional(request) : std::nullopt;
}

std::optional<library::Hello> as_hello(std::span<const uint8_t> message) {
  auto reader = library::Reader::of(message);
  const auto record = reader && reader->count == 1 ? reader->next() : std::nullopt;
  if (!record || record->header.type != static_cast<uint8_t>(library::Op::Hello)) return std::nullopt;
  return record->as<library::Hello>();
}

bool are_different(const ProcessId& one, const ProcessId& other) {
  return one.is_known() && (other.is_known() ? one != other : one.pid != other.pid);
}

cm::Status status_of_refusal(Reason why) {
  return why == Reason::UserForbidden ? MADMUX_E_DENIED : MADMUX_E_LIMIT;
}

bool holds_device(const PortTable& ports, std::string_view device) {
  return device.empty() ||
         std::ranges::any_of(ports, [&](const auto& port) { return port.second.device == device; });
}

}  // namespace

// Policy waits for the hello, because a returning program has its place already.
std::unique_ptr<Lobby> ProgramSockets::make_lobby(UniqueFd listener, bool needs_key) {
  return std::make_unique<Lobby>(
      loop_, std::move(listener), needs_key ? kBeforeHelloMax / 4 : kBeforeHelloMax,
      [this, needs_key](std::unique_ptr<ProgramSocket> socket, Message hello) {
        greet(std::move(socket), hello, needs_key);
      },
      [this] { gatekeeper_.refuse_for_lack_of_descriptors(); });
}

void ProgramSockets::listen(UniqueFd listener) {
  // Not the listener's, which systemd may have made in another.
  if (!own_namespace_) own_namespace_ = own_network_namespace();
  lobby_ = make_lobby(std::move(listener), false);
}

void ProgramSockets::listen_for_keys(UniqueFd listener, const library::KeySocket& address) {
  key_socket_ = address;
  if (listener) key_lobby_ = make_lobby(std::move(listener), true);
}

void ProgramSockets::greet(std::unique_ptr<ProgramSocket> socket, Message message, bool needs_key) {
  const auto who = credentials_of_peer(socket->fd());
  if (!who) return;
  if (const auto hello = as_hello(message)) return greet2(std::move(socket), *hello, *who, needs_key);
  const auto hello = as_request(message);
  if (hello && hello->op == Op::Hello && !needs_key) return greet1(std::move(socket), *hello, *who);
  socket->send(bytes_of(Reply{.error = MADMUX_E_VERSION}));  // its preamble is the same for every version
  refuse_message(socket->fd());
}

// A context's rights are those of the process that opens it, at that moment, and serve that process alone:
// its children have the key in their memory, and may have the socket.
cm::Status ProgramSockets::open_context(ContextRole role, ProgramSocket& socket, Credentials who,
                                        bool has_batches, library::Key& key) {
  if (role > ContextRole::Returning) return MADMUX_E_INVALID;
  who.is_elsewhere =
      settings_.kernel_cm && (!own_namespace_ || namespace_of_socket(socket.fd()) != own_namespace_);
  if (role == ContextRole::Returning) {
    const cm::Context* context = contexts().find(key, ContextRole::Program);
    if (!context || are_different(context->credentials.process, who.process)) return MADMUX_E_LOST;
    core_.set_elsewhere(key.context, who.is_elsewhere, monotonic_now());
    who = context->credentials;
  } else if (role == ContextRole::Program && who.uid != 0) {
    who.lowest_port = lowest_port_for(who, settings_.kernel_cm);
  }
  if (has_batches || who.lowest_port == 0)
    socket.hear_only(who.process.pid, [this, fd = socket.fd()] { refuse_message(fd); });
  if (role == ContextRole::Returning) return 0;
  auto ticket = gatekeeper_.admit(who);
  if (!ticket) return status_of_refusal(ticket.error());
  key = core_.open_context(role, std::move(who), {random_word(), random_word()}, monotonic_now());
  links_.emplace(key.context, Link{std::move(*ticket)});
  return 0;
}

void ProgramSockets::attach(ClientId context, std::unique_ptr<ProgramSocket> socket, bool has_batches) {
  Link& link = links_.at(context);
  socket->set_reader([this, context] { serve(context); });
  link.socket = std::move(socket);
  link.has_batches = has_batches;
  away_.erase(context);
  held_back_.erase(context);
}

Reply ProgramSockets::welcome_for(const library::Key& key, ContextRole role) const {
  Reply reply;
  library::Welcome& welcome = reply.body.welcome;
  welcome.key = key;
  welcome.role = role;
  if (role == ContextRole::HandOff) welcome.key_socket = key_socket_;
  std::error_code unknown;
  std::filesystem::absolute(settings_.runtime_file("cm"), unknown)
      .string()
      .copy(welcome.socket_path, sizeof welcome.socket_path - 1);
  return reply;
}

// One message for each turn of the loop, so that no program can hold it.
void ProgramSockets::serve(ClientId context) {
  const Link& link = links_.at(context);
  const auto message = link.socket->receive(buffer_);
  if (!message) return;
  if (message->empty()) return void(kick(context));
  link.has_batches ? serve2(context, *message) : serve1(context, *message);
}

void ProgramSockets::hold_back(ClientId context, Message message) {
  held_back_[context].assign(message.begin(), message.end());
  links_.at(context).socket->set_paused(true);
}

void ProgramSockets::go_on() {
  for (const auto& [context, message] : std::exchange(held_back_, {})) {
    const auto link = links_.find(context);
    if (link == links_.end()) continue;
    link->second.socket->set_paused(false);
    link->second.has_batches ? serve2(context, message) : serve1(context, message);
  }
}

void ProgramSockets::refuse_message(int socket) {
  core_.router().count_refusal(Reason::BadFrame);
  const Credentials who = credentials_of_peer(socket).value_or(Credentials{});
  log_.note(Reason::BadFrame, who.uid, [&] {
    return fmt::format(
        "refused a message on the socket of pid {}: it is another process's, or not of version 1 or 2 of the "
        "protocol",
        who.process.pid);
  });
}

void ProgramSockets::greet1(std::unique_ptr<ProgramSocket> socket, const Request& hello, Credentials who) {
  library::Key key = hello.body.key;
  if (const cm::Status status =
          open_context(static_cast<ContextRole>(hello.small), *socket, std::move(who), false, key))
    return socket->send(bytes_of(Reply{.error = status, .sequence = hello.sequence}));
  Reply reply = welcome_for(key, contexts().at(key.context).role);
  reply.sequence = hello.sequence;
  reply.has_events = core_.programs().events.has_events(key.context);
  attach(key.context, std::move(socket), false);
  answer(key.context, reply);
}

void ProgramSockets::serve1(ClientId context, Message message) {
  const auto request = as_request(message);
  if (!request) {
    answer(context, {.error = MADMUX_E_VERSION});
    refuse_message(socket_of(context));
  }
  if (!request || request->op == Op::Close) return void(kick(context));
  calling_ = context;
  const Reply reply = core_.call(context, *request, monotonic_now());
  calling_ = kNoClient;
  send_events();
  reply.error == cm::kLater ? hold_back(context, message) : answer(context, reply);
}

void ProgramSockets::answer(ClientId context, const Reply& reply) {
  Link& link = links_.at(context);
  link.knows_of_events = reply.has_events != 0;
  link.socket->send(bytes_of(reply));
}

cm::Status ProgramSockets::check_sponsor(const library::Key& sponsor, Credentials& who) {
  const cm::Context* parent = contexts().find_heritable(sponsor);
  who.is_invited = !parent || parent->credentials.is_invited;
  if (parent || contexts().find(sponsor, ContextRole::HandOff)) return 0;
  core_.router().count_refusal(Reason::UserForbidden);
  return MADMUX_E_DENIED;
}

void ProgramSockets::greet2(std::unique_ptr<ProgramSocket> socket, const library::Hello& hello,
                            Credentials who, bool needs_key) {
  const bool is_new = hello.key == library::Key{};
  library::Welcome welcome{.key = hello.key};
  who.is_heritable = hello.is_heritable != 0;
  if (is_new && needs_key) welcome.error = check_sponsor(hello.sponsor, who);
  if (welcome.error == 0 && is_new &&
      !holds_device(core_.router().ports(), library::device_name(hello.device)))
    welcome.error = MADMUX_E_NO_DEVICE;
  if (welcome.error == 0)
    welcome.error = open_context(is_new ? ContextRole::Program : ContextRole::Returning, *socket,
                                 std::move(who), true, welcome.key);
  if (welcome.error != 0) return socket->send(library::datagram_of(welcome));
  if (hello.closing) return void(kick(welcome.key.context));
  std::ranges::copy(welcome_for({}, {}).body.welcome.socket_path, welcome.socket_path);
  welcome.key_socket = key_socket_;
  attach(welcome.key.context, std::move(socket), true);
  core_.welcome(welcome, hello.events_after, monotonic_now());
  send_batches(welcome.key.context);
}

// Others hear of a call's effects before its caller does, who may tell them in turn.
void ProgramSockets::serve2(ClientId context, Message message) {
  const library::Verdict verdict =
      core_.call(context, message, std::bind_front(&ProgramSockets::admit_hand_off, this), monotonic_now());
  with_events_.erase(context);
  send_events();
  send_batches(context);
  if (verdict == library::Verdict::Waiting) return hold_back(context, message);
  if (verdict == library::Verdict::Malformed) refuse_message(socket_of(context));
  if (verdict != library::Verdict::GoOn) kick(context);
}

cm::Status ProgramSockets::admit_hand_off(const Credentials& who, library::Key& key) {
  auto ticket = gatekeeper_.admit(who);
  if (!ticket) return status_of_refusal(ticket.error());
  key.token = {random_word(), random_word()};
  links_.emplace(key.context, Link{std::move(*ticket)});
  if (make_hand_off_socket(key)) return 0;
  links_.erase(key.context);
  return MADMUX_E_LIMIT;
}

// The giver need not dial for it, which it may have lost the right to do.
bool ProgramSockets::make_hand_off_socket(const library::Key& key) {
  int ends[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) != 0) {
    gatekeeper_.refuse_for_lack_of_descriptors();
    return false;
  }
  links_.at(key.context).far_end.reset(ends[1]);
  attach(key.context, std::make_unique<ProgramSocket>(loop_, UniqueFd(ends[0]), nullptr), false);
  answer(key.context, welcome_for(key, ContextRole::HandOff));
  return true;
}

void ProgramSockets::send_batches(ClientId context) {
  for (const library::Batch& batch : core_.collect(context)) {
    UniqueFd passed;
    if (const auto hand_off = links_.find(batch.hand_off); hand_off != links_.end()) {
      if (!hand_off->second.far_end) make_hand_off_socket(contexts().at(batch.hand_off).key);  // for a repeat
      passed = std::move(hand_off->second.far_end);
    }
    links_.at(context).socket->send(batch.datagram, std::move(passed));
  }
}

void ProgramSockets::send_events() {
  for (const ClientId context : std::exchange(with_events_, {})) {
    if (links_.at(context).has_batches) send_batches(context);
  }
}

bool ProgramSockets::kick(ClientId context) {
  if (!links_.contains(context)) return false;
  core_.close_context(context, monotonic_now());
  return true;
}

int ProgramSockets::socket_of(ClientId context) const {
  const auto& socket = links_.at(context).socket;
  return socket ? socket->fd() : -1;
}

Instant ProgramSockets::advance(Instant read_until) {
  if (!away_.empty() && read_until >= next_review_) review_away(read_until);
  return away_.empty() ? Instant::max() : next_review_;
}

void ProgramSockets::await_restored(Instant now) {
  restarted_ = now;
  for (const auto& [id, context] : contexts().all()) {
    if (context.closing) continue;
    links_.emplace(id, Link{Gatekeeper::Ticket(gatekeeper_, context.credentials)});
    away_.insert(id);
  }
}

// A program that is busy moving data may not call for days, so it is kept for as long as it lives.
void ProgramSockets::review_away(Instant now) {
  next_review_ = now + kReviewInterval;
  const bool overdue = now - restarted_ >= settings_.return_timeout;
  for (size_t left = std::min(kReviewsPerTurn, away_.size()); left > 0; --left) {
    const auto next = away_.upper_bound(last_reviewed_);
    last_reviewed_ = next == away_.end() ? *away_.begin() : *next;
    const cm::Context& context = contexts().at(last_reviewed_);
    const ProcessId& process = context.credentials.process;
    const bool can_be_watched = context.role == ContextRole::Program && process.is_known();
    if (can_be_watched ? !is_running(process) : overdue) kick(last_reviewed_);
  }
}

void ProgramSockets::notify(ClientId context) {
  const auto link = links_.find(context);
  if (link != links_.end() && link->second.has_batches) return void(with_events_.insert(context));
  if (link == links_.end() || !link->second.socket || link->second.knows_of_events || context == calling_ ||
      contexts().at(context).role != ContextRole::Program) {
    return;
  }
  answer(context, {.has_events = 1, .sequence = library::kNotificationSequence});
}

void ProgramSockets::forget(ClientId context) {
  links_.erase(context);
  with_events_.erase(context);
  held_back_.erase(context);
  away_.erase(context);
}

void ProgramSockets::log_refusal(Reason reason, const cm::Context& context) {
  log_.note(reason, context.key.context, [&] {
    return fmt::format("refused a call of client {} (pid {}, uid {})", context.key.context,
                       context.credentials.process.pid, context.credentials.uid);
  });
}

}  // namespace madmux
