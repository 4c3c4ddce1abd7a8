#include "src/server/programs.hpp"

#include <sys/socket.h>

#include <filesystem>
#include <random>

#include "src/server/worker.hpp"

namespace madmux {
namespace {

using library::ContextRole;
using library::Op;
using library::Reply;
using library::Request;

constexpr size_t kStrangersMax = 64;
constexpr size_t kReviewsPerTurn = 64;
constexpr Duration kReviewInterval = std::chrono::milliseconds(100);

uint64_t random_word() {
  std::random_device source;
  return uint64_t{source()} << 32 | source();
}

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

std::unique_ptr<HostService> make_host_service(Worker& worker) { return std::make_unique<Programs>(worker); }

Programs::Programs(Worker& worker) : worker_(worker), cm_(worker.router(), *this, random_word()) {}

std::unique_ptr<Programs::Socket> Programs::watch(UniqueFd fd, std::function<void()> on_readable) {
  auto socket = std::make_unique<Socket>(Socket{std::move(fd)});
  socket->watch = std::make_unique<FdWatch>(worker_.loop(), socket->fd.get(),
                                            [act = std::move(on_readable)](int /*events*/) { act(); });
  return socket;
}

// Policy waits for the hello, because a returning program has its place already.
void Programs::accept(UniqueFd socket) {
  if (strangers_.size() >= kStrangersMax) {
    strangers_.erase(strangers_.begin());
    worker_.gatekeeper().refuse_for_lack_of_descriptors();
  }
  const uint64_t stranger = next_stranger_++;
  strangers_[stranger] = watch(std::move(socket), [this, stranger] { greet(stranger); });
  greet(stranger);
}

void Programs::greet(uint64_t stranger) {
  Request hello;
  const Received received = receive_request(strangers_.at(stranger)->fd.get(), hello);
  if (received == Received::Nothing) return;
  const std::unique_ptr<Socket> socket = std::move(strangers_.extract(stranger).mapped());
  if (received == Received::End) return;
  if (received == Received::Nonsense || hello.op != Op::Hello) return refuse_message(socket->fd.get());

  ClientId id = kNoClient;
  Reply reply{.sequence = hello.sequence};
  reply.error = open_context(hello, socket->fd.get(), id);
  if (reply.error != 0) {
    send_reply(socket->fd.get(), reply);
    return;
  }
  const cm::Context& context = *cm_.find_context(id);
  library::Welcome& welcome = reply.body.welcome;
  welcome.key = context.key;
  welcome.role = context.role;
  std::error_code unknown;
  std::filesystem::absolute(worker_.settings().runtime_file("cm"), unknown)
      .string()
      .copy(welcome.socket_path, sizeof welcome.socket_path - 1);
  reply.has_events = !context.events.empty();

  socket->watch.reset();
  links_.at(id).socket = watch(std::move(socket->fd), [this, id] { serve(id); });
  away_.erase(id);
  if (!answer(id, reply) && hello.small != static_cast<uint32_t>(ContextRole::Returning)) kick(id);
}

cm::Error Programs::open_context(const Request& hello, int socket, ClientId& context) {
  const auto who = credentials_of_peer(socket);
  const auto role = static_cast<ContextRole>(hello.small);
  if (!who || role > ContextRole::Returning) return MADMUX_E_INVALID;
  if (role == ContextRole::Returning) {
    const cm::Context* known = cm_.find_context(hello.body.key.context);
    if (!known || known->key != hello.body.key || known->role != ContextRole::Program) return MADMUX_E_LOST;
    context = known->key.context;
    return 0;
  }
  Refusal why;
  auto ticket = worker_.gatekeeper().admit(*who, &why);
  if (!ticket) return why == Reason::UserForbidden ? MADMUX_E_DENIED : MADMUX_E_LIMIT;
  context = new_client_id();
  links_.emplace(context, Link{std::move(*ticket)});
  cm_.open_context({context, {random_word(), random_word()}}, role, *who, Worker::now());
  return 0;
}

// One call for each turn of the loop, so that no program can hold it.
void Programs::serve(ClientId context) {
  const int socket = links_.at(context).socket->fd.get();
  Request request;
  const Received received = receive_request(socket, request);
  if (received == Received::Nothing) return;
  if (received == Received::Nonsense) refuse_message(socket);
  if (received != Received::Request || request.op == Op::Close) {
    kick(context);
    return;
  }
  apply_limits();
  calling_ = context;
  const Reply reply = cm_.call(context, request, Worker::now());
  calling_ = kNoClient;
  // The library reads each reply before it asks again, so a full socket is not the library's.
  if (answer(context, reply)) return;
  if (errno == EAGAIN) {
    worker_.router().count_refusal(Reason::ClientQueueFull);
    refused(Reason::ClientQueueFull, *cm_.find_context(context));
  }
  kick(context);
}

bool Programs::answer(ClientId context, const Reply& reply) {
  Link& link = links_.at(context);
  link.knows_of_events = reply.has_events != 0;
  return send_reply(link.socket->fd.get(), reply);
}

// The reply's preamble tells a library of another version which one this is.
void Programs::refuse_message(int socket) {
  send_reply(socket, {.error = MADMUX_E_VERSION});
  worker_.router().count_refusal(Reason::BadFrame);
  const Credentials who = credentials_of_peer(socket).value_or(Credentials{});
  worker_.refusal_log().note(Reason::BadFrame, who.uid, [&] {
    return fmt::format("closed a program's socket (pid {}), which does not speak version {} of the protocol",
                       who.process.pid, library::Preamble{}.version);
  });
}

ClientId Programs::context_of(ClientId client) const {
  const auto raw = cm_.raw_clients().find(client);
  return raw == cm_.raw_clients().end() ? client : cm_.endpoints().at(raw->second).owner;
}

bool Programs::kick(ClientId client) {
  const ClientId context = context_of(client);
  if (!cm_.find_context(context)) return false;
  cm_.close_context(context, Worker::now());
  return true;
}

void Programs::apply_limits() {
  const Limits& limits = worker_.settings().limits;
  cm_.set_limits({limits.connections_per_client, limits.connections, limits.queued_mads});
}

Instant Programs::advance(Instant now) {
  if (!away_.empty() && now >= next_review_) review_away(now);
  apply_limits();
  cm_.advance(now);
  return std::min(cm_.next_deadline(), away_.empty() ? Instant::max() : next_review_);
}

void Programs::finish_restore(Instant now) {
  restarted_ = now;
  for (const auto& [id, context] : cm_.contexts()) {
    if (context.closing) continue;
    links_.emplace(id, Link{Gatekeeper::Ticket(worker_.gatekeeper(), context.credentials)});
    away_.insert(id);
  }
  cm_.finish_restore(now);
}

// A program that is busy moving data may not call for days, so it is kept for as long as it lives.
void Programs::review_away(Instant now) {
  next_review_ = now + kReviewInterval;
  const bool overdue = now - restarted_ >= worker_.settings().return_timeout;
  for (size_t left = std::min(kReviewsPerTurn, away_.size()); left > 0; --left) {
    const auto next = away_.upper_bound(last_reviewed_);
    last_reviewed_ = next == away_.end() ? *away_.begin() : *next;
    const cm::Context& context = *cm_.find_context(last_reviewed_);
    const ProcessId& process = context.credentials.process;
    const bool can_be_watched = context.role == ContextRole::Program && process.is_known();
    if (can_be_watched ? !is_running(process) : overdue) kick(last_reviewed_);
  }
}

// A program hears of an event only once a kill cannot lose it.
void Programs::events_waiting(ClientId context) {
  if (context == calling_) return;
  in_batch_ ? bells_.push_back(context) : ring(context);
}

void Programs::ring(ClientId context) {
  const auto found = links_.find(context);
  if (found == links_.end()) return;
  Link& link = found->second;
  if (!link.socket || link.knows_of_events || cm_.contexts().at(context).role != ContextRole::Program) return;
  answer(context, {.has_events = 1, .sequence = library::kNotificationSequence});
}

void Programs::context_removed(ClientId context) {
  links_.erase(context);
  away_.erase(context);
}

ClientId Programs::new_client_id() { return worker_.new_client_id(); }

Refusal Programs::register_gid(ClientId client, PortId port, const Credentials& who, const Gid& gid) {
  return worker_.gatekeeper().register_gid(client, port, who, gid);
}

void Programs::refused(Reason reason, const cm::Context& context) {
  worker_.refusal_log().note(reason, context.key.context, [&] {
    return fmt::format("refused a call of client {} (pid {}, uid {})", context.key.context,
                       context.credentials.process.pid, context.credentials.uid);
  });
}

void Programs::begin_batch() {
  worker_.journal().begin_batch();
  in_batch_ = true;
}

void Programs::end_batch() {
  worker_.journal().end_batch();
  in_batch_ = false;
  for (const ClientId context : bells_) ring(context);
  bells_.clear();
}

void Programs::erase(Table table, uint64_t key) { worker_.journal().erase(table, key); }
void Programs::put(Table table, uint64_t key, std::span<const uint8_t> value) {
  worker_.journal().put(table, key, value);
}

}  // namespace madmux
