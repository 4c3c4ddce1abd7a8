#include "src/server/program_sockets.hpp"

#include <sys/socket.h>

#include <filesystem>

namespace madmux {
namespace {

using library::ContextRole;
using library::Op;
using library::Reply;
using library::Request;

constexpr size_t kBeforeHelloMax = 64;
constexpr size_t kReviewsPerTurn = 64;
constexpr Duration kReviewInterval = std::chrono::milliseconds(100);

bool send_reply(int socket, const Reply& reply) {
  return ::send(socket, &reply, sizeof reply, MSG_DONTWAIT | MSG_NOSIGNAL) == sizeof reply;
}

enum class Received { Nothing, Request, Nonsense, End };

Received receive_request(int socket, Request& request) {
  const ssize_t size = ::recv(socket, &request, sizeof request, MSG_DONTWAIT | MSG_TRUNC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return Received::Nothing;
  if (size <= 0) return Received::End;
  const bool fits = size == sizeof request && request.preamble == library::Preamble{};
  return fits ? Received::Request : Received::Nonsense;
}

}  // namespace

std::unique_ptr<ProgramSockets::Socket> ProgramSockets::watch(UniqueFd fd,
                                                              std::function<void()> on_readable) {
  auto socket = std::make_unique<Socket>(Socket{std::move(fd)});
  socket->watch = std::make_unique<FdWatch>(loop_, socket->fd.get(),
                                            [act = std::move(on_readable)](int /*events*/) { act(); });
  return socket;
}

void ProgramSockets::listen(UniqueFd listener) {
  acceptor_ = std::make_unique<Acceptor>(loop_, std::move(listener), [this](UniqueFd socket) {
    socket ? accept(std::move(socket)) : gatekeeper_.refuse_for_lack_of_descriptors();
  });
}

// Policy waits for the hello, because a returning program has its place already.
void ProgramSockets::accept(UniqueFd socket) {
  if (before_hello_.size() >= kBeforeHelloMax) {
    before_hello_.erase(before_hello_.begin());
    gatekeeper_.refuse_for_lack_of_descriptors();
  }
  const uint64_t number = accepted_++;
  before_hello_[number] = watch(std::move(socket), [this, number] { greet(number); });
  greet(number);
}

void ProgramSockets::greet(uint64_t number) {
  Request hello;
  const Received received = receive_request(before_hello_.at(number)->fd.get(), hello);
  if (received == Received::Nothing) return;
  const std::unique_ptr<Socket> socket = std::move(before_hello_.extract(number).mapped());
  if (received == Received::End) return;
  if (received == Received::Nonsense || hello.op != Op::Hello) return refuse_message(socket->fd.get());

  ClientId id = kNoClient;
  Reply reply{.sequence = hello.sequence};
  reply.error = open_context(hello, socket->fd.get(), id);
  if (reply.error != 0) {
    send_reply(socket->fd.get(), reply);
    return;
  }
  const cm::Context& context = contexts().at(id);
  library::Welcome& welcome = reply.body.welcome;
  welcome.key = context.key;
  welcome.role = context.role;
  std::error_code unknown;
  std::filesystem::absolute(settings_.runtime_file("cm"), unknown)
      .string()
      .copy(welcome.socket_path, sizeof welcome.socket_path - 1);
  reply.has_events = core_.programs().events.has_events(id);

  socket->watch.reset();
  links_.at(id).socket = watch(std::move(socket->fd), [this, id] { serve(id); });
  away_.erase(id);
  if (!answer(id, reply) && hello.small != static_cast<uint32_t>(ContextRole::Returning)) kick(id);
}

cm::Status ProgramSockets::open_context(const Request& hello, int socket, ClientId& context) {
  const auto who = credentials_of_peer(socket);
  const auto role = static_cast<ContextRole>(hello.small);
  if (!who || role > ContextRole::Returning) return MADMUX_E_INVALID;
  if (role == ContextRole::Returning) {
    context = hello.body.key.context;
    return contexts().find(hello.body.key, ContextRole::Program) ? 0 : MADMUX_E_LOST;
  }
  Refusal why;
  auto ticket = gatekeeper_.admit(*who, &why);
  if (!ticket) return why == Reason::UserForbidden ? MADMUX_E_DENIED : MADMUX_E_LIMIT;
  context = core_.open_context(role, *who, {random_word(), random_word()}, monotonic_now()).context;
  links_.emplace(context, Link{std::move(*ticket)});
  return 0;
}

// One call for each turn of the loop, so that no program can hold it.
void ProgramSockets::serve(ClientId context) {
  const int socket = links_.at(context).socket->fd.get();
  Request request;
  const Received received = receive_request(socket, request);
  if (received == Received::Nothing) return;
  if (received == Received::Nonsense) refuse_message(socket);
  if (received != Received::Request || request.op == Op::Close) {
    kick(context);
    return;
  }
  calling_ = context;
  const Reply reply = core_.call(context, request, monotonic_now());
  calling_ = kNoClient;
  // The library reads each reply before it asks again, so a full socket is not the library's.
  if (answer(context, reply)) return;
  if (errno == EAGAIN) {
    core_.router().count_refusal(Reason::ClientQueueFull);
    log_refusal(Reason::ClientQueueFull, contexts().at(context));
  }
  kick(context);
}

bool ProgramSockets::answer(ClientId context, const Reply& reply) {
  Link& link = links_.at(context);
  link.knows_of_events = reply.has_events != 0;
  return send_reply(link.socket->fd.get(), reply);
}

// The reply's preamble tells a library of another version which one this is.
void ProgramSockets::refuse_message(int socket) {
  send_reply(socket, {.error = MADMUX_E_VERSION});
  core_.router().count_refusal(Reason::BadFrame);
  const Credentials who = credentials_of_peer(socket).value_or(Credentials{});
  log_.note(Reason::BadFrame, who.uid, [&] {
    return fmt::format("closed a program's socket (pid {}), which does not speak version {} of the protocol",
                       who.process.pid, library::Preamble{}.version);
  });
}

bool ProgramSockets::kick(ClientId context) {
  if (!links_.contains(context)) return false;
  core_.close_context(context, monotonic_now());
  return true;
}

int ProgramSockets::socket_of(ClientId context) const {
  const auto& socket = links_.at(context).socket;
  return socket ? socket->fd.get() : -1;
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
  if (link == links_.end() || !link->second.socket || link->second.knows_of_events || context == calling_ ||
      contexts().at(context).role != ContextRole::Program) {
    return;
  }
  answer(context, {.has_events = 1, .sequence = library::kNotificationSequence});
}

void ProgramSockets::forget(ClientId context) {
  links_.erase(context);
  away_.erase(context);
}

void ProgramSockets::log_refusal(Reason reason, const cm::Context& context) {
  log_.note(reason, context.key.context, [&] {
    return fmt::format("refused a call of client {} (pid {}, uid {})", context.key.context,
                       context.credentials.process.pid, context.credentials.uid);
  });
}

}  // namespace madmux
