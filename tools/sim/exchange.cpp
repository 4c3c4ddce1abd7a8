#include "tools/sim/exchange.hpp"

#include <fmt/format.h>

#include "proto/describe.hpp"

namespace madmux::sim {
namespace {

using namespace std::chrono_literals;

// The daemon hands a guest only so many MADs until the guest sends some, and a kernel has only so many
// receive buffers. So requests go out a window at a time, which grows while no answer comes.
constexpr size_t kFirstWindow = 64;
constexpr Wait kLongestWindowWait = 100ms;

TimedMessage take_from(Inbox& inbox, Inbox::iterator place) {
  const TimedMessage message = *place;
  inbox.erase(place);
  return message;
}

// The answer to a message that was sent under a comm ID other than its connection's.
Inbox::iterator find_answer_to_other_id(const Connection& connection) {
  Inbox& strays = connection.actor->inbox;
  const uint32_t id =
      connection.sent.empty() ? 0 : connection.sent.back().envelope.mad.get32(header::local_id);
  if (id == 0 || id == connection.end.id || connection.last_sent(Kind::SidrRep)) return strays.end();
  return std::ranges::find_if(strays, [&](const TimedMessage& stray) {
    return stray.envelope.source == connection.end.peer_gid &&
           stray.envelope.mad.get(header::remote_id) == id;
  });
}

bool has_mail(const Connection& connection) {
  return !connection.inbox.empty() || find_answer_to_other_id(connection) != connection.actor->inbox.end();
}

}  // namespace

// A requester that has no REP yet withdraws its REQ in a form of its own.
Envelope default_message(const End& end, Kind kind) {
  return kind == Kind::Rej && !end.passive && !end.has_peer_id ? end.make_timeout_rej() : end.make(kind);
}

TimedMessage next_stray(Stage& stage, Actor& actor, Kind kind, Clock::time_point deadline) {
  if (!stage.run_until(deadline, [&] { return !actor.inbox.empty(); }))
    throw std::runtime_error(fmt::format("no {} came for {} in time", name_of(kind), actor.name));
  return take_from(actor.inbox, actor.inbox.begin());
}

Gid Group::first_gid() const {
  if (actor_.gids.empty())
    throw std::invalid_argument(fmt::format("'{}' has no GID; give from=GID", actor_.name));
  return actor_.gids.front();
}

void Group::open_for_requests(const SendPlan& plan) {
  connections_.clear();
  for (size_t index = 0; index < plan.to.count; ++index) {
    const Gid peer = plan.to.at(index);
    const auto fitting = std::find_if(actor_.gids.begin(), actor_.gids.end(), [&](const Gid& gid) {
      return gid.is_ipv4() == peer.is_ipv4() && gid.is_link_local() == peer.is_link_local();
    });
    const Gid source = plan.from ? *plan.from : fitting != actor_.gids.end() ? *fitting : first_gid();
    for (size_t i = 0; i < plan.count; ++i) {
      Connection& connection = stage_.open(actor_, source);
      connection.end.peer_gid = peer;
      connection.end.service_id = plan.service_id;
      connections_.push_back(&connection);
    }
  }
}

TimedMessage Group::send_on(Connection& connection, const SendPlan& plan) {
  End& end = connection.end;
  const bool redirected = !is_request(plan.kind) && plan.to.count > 0;
  if (redirected && end.peer_gid.is_zero()) end.peer_gid = plan.to.first;
  Outgoing outgoing{default_message(end, plan.kind), nullptr, plan.reply};
  Envelope& envelope = outgoing.envelope;
  if (plan.model) {
    outgoing.frame = plan.model->frame;
    envelope.mad = plan.model->envelope.mad;
    end.address(envelope.mad);
  }
  if (plan.from) envelope.source = *plan.from;
  if (redirected) envelope.destination = plan.to.first;
  envelope.path = connection.path;
  plan.fields.apply(envelope.mad);
  const auto now = Clock::now();
  stage_.send(connection, outgoing, plan.every);
  return {envelope, now};
}

// Each of these works on a copy of the list, since another branch may use the label meanwhile.
TimedMessage Group::send(const SendPlan& plan) {
  if (is_request(plan.kind)) open_for_requests(plan);
  if (connections_.empty())
    connections_.push_back(&stage_.open(actor_, plan.from ? *plan.from : first_gid()));
  TimedMessage last;
  for (Connection* connection : std::vector(connections_)) last = send_on(*connection, plan);
  return last;
}

TimedMessage Group::resend(std::optional<Kind> kind, Wait every) {
  if (connections_.empty()) throw std::invalid_argument("nothing was sent yet");
  TimedMessage last;
  for (Connection* connection : std::vector(connections_)) {
    const auto& sent = connection->sent;
    const Outgoing* old = kind ? connection->last_sent(*kind) : sent.empty() ? nullptr : &sent.back();
    if (!old)
      throw std::invalid_argument(kind ? fmt::format("no {} was sent yet", name_of(*kind))
                                       : "nothing was sent yet");
    last = {old->envelope, Clock::now()};
    stage_.send(*connection, Outgoing(*old), every);
  }
  return last;
}

// Makes a connection for each of the next new requests, and leaves the request in its inbox.
void Group::adopt_requests(const ExpectPlan& plan, Clock::time_point deadline) {
  std::vector<Connection*> adopted;
  while (adopted.size() < plan.new_requests) {
    const TimedMessage message = next_stray(stage_, actor_, plan.kind, deadline);
    const Envelope& request = message.envelope;
    if (kind_of(request.mad) != plan.kind) plan.check(request);
    const uint32_t peer_id = request.mad.get32(header::local_id);
    const auto [first, last] = actor_.by_peer_id.equal_range(peer_id);
    const auto same = std::find_if(first, last, [&](const auto& entry) {
      return entry.second->end.peer_gid == request.source &&
             is_repeat(entry.second->seen.front(), request.mad);
    });
    if (same != last) {  // a repeat that came before its original was adopted
      same->second->inbox.push_back(message);
      continue;
    }
    Connection& connection = stage_.open(actor_, request.destination);
    connection.end.learn(request);
    connection.path = {.roce = request.path.roce, .netdev = request.path.netdev};
    connection.seen.push_back(request.mad);
    connection.inbox.push_back(message);
    actor_.by_peer_id.emplace(peer_id, &connection);
    adopted.push_back(&connection);
  }
  connections_ = std::move(adopted);
}

// Passes over MRAs and repeats, unless they are what is wanted.
std::optional<TimedMessage> Group::take_next(Connection& connection, Kind kind) {
  while (has_mail(connection)) {
    const TimedMessage message = connection.inbox.empty()
                                     ? take_from(actor_.inbox, find_answer_to_other_id(connection))
                                     : take_from(connection.inbox, connection.inbox.begin());
    const bool repeat = connection.has_seen(message.envelope.mad);
    if (!repeat) connection.seen.push_back(message.envelope.mad);
    const auto got = kind_of(message.envelope.mad);
    if (got == kind || (!repeat && got != Kind::Mra)) return message;
  }
  return std::nullopt;
}

TimedMessage Group::await_next(Connection& connection, Kind kind, Clock::time_point deadline) {
  while (stage_.run_until(deadline, [&] { return has_mail(connection); })) {
    if (const auto message = take_next(connection, kind)) return *message;
  }
  const std::string stray = actor_.inbox.empty() ? ""
                                                 : "; for none of its connections came: " +
                                                       describe(actor_.inbox.back().envelope.mad);
  throw std::runtime_error(fmt::format("no {} came for {} from {} in time{}", name_of(kind), actor_.name,
                                       connection.end.peer_gid.to_ip_string(), stray));
}

TimedMessage Group::take(Connection& connection, const TimedMessage& message, const ExpectPlan& plan) {
  plan.check(message.envelope);
  plan.timing.check(name_of(plan.kind), message.time, connection.last_message);
  connection.end.learn(message.envelope);
  actor_.last_message = connection.last_message = message.time;
  return message;
}

// Returns the longest interval.
Wait Group::await_repeats(Connection& connection, const TimedMessage& first, const ExpectPlan& plan) {
  Timing timing{plan.timing.within};
  if (plan.interval) timing = {.after = plan.interval->least, .before = plan.interval->most};
  const Inbox& inbox = connection.inbox;
  Wait longest{};
  for (size_t count = 0; count < plan.repeats; ++count) {
    const auto previous = connection.last_message;
    if (!stage_.run_until(timing.deadline(stage_.deadline({}), previous), [&] { return !inbox.empty(); }) ||
        !is_repeat(inbox.front().envelope.mad, first.envelope.mad)) {
      throw std::runtime_error(fmt::format(
          "expected {} repeats of the {}, and after {} came {}", *plan.repeats, name_of(plan.kind), count,
          inbox.empty() ? "none in time" : describe(inbox.front().envelope.mad)));
    }
    connection.last_message = take_from(connection.inbox, connection.inbox.begin()).time;
    timing.check(fmt::format("repeat {}", count + 1), connection.last_message, previous);
    longest = std::max(longest, connection.last_message - previous);
  }
  return longest;
}

TimedMessage Group::expect(const ExpectPlan& plan) {
  const auto usual = stage_.deadline({}), previous = actor_.last_message;
  const auto deadline = plan.timing.deadline(usual, previous);
  if (plan.new_requests > 0) adopt_requests(plan, deadline);
  TimedMessage last;
  if (connections_.empty()) {
    if (plan.repeats) throw std::invalid_argument("repeats= needs a connection");
    last = next_stray(stage_, actor_, plan.kind, deadline);
    plan.check(last.envelope);
    plan.timing.check(name_of(plan.kind), last.time, previous);
    return last;
  }
  std::vector<std::pair<const Connection*, Mad>> repeated;
  Wait longest{};
  const bool may_be_early =
      plan.kind == Kind::Rej || (is_request(plan.kind) && (plan.new_requests == 0 || plan.repeats));
  for (Connection* connection : std::vector(connections_)) {
    if (may_be_early && connection->end.passive) claim_early_mail(*connection);
    const bool relative = plan.timing.after || plan.timing.before;
    const auto own_deadline = relative ? plan.timing.deadline(usual, connection->last_message) : deadline;
    last = take(*connection, await_next(*connection, plan.kind, own_deadline), plan);
    if (!plan.repeats) continue;
    longest = std::max(longest, await_repeats(*connection, last, plan));
    repeated.emplace_back(connection, last.envelope.mad);
  }
  if (plan.repeats) stage_.pause(plan.silence.value_or(2 * longest + 200ms));
  for (const auto& entry : repeated) {
    const auto more = std::ranges::count_if(entry.first->inbox, [&](const TimedMessage& message) {
      return is_repeat(message.envelope.mad, entry.second);
    });
    if (more == 0) continue;
    throw std::runtime_error(fmt::format("expected {} repeats of the {}, and {} more came", *plan.repeats,
                                         name_of(plan.kind), more));
  }
  return last;
}

void Group::expect_nothing(Wait wait, Kinds except) {
  stage_.pause(wait);
  for (Connection* connection : connections_) {
    if (connection->end.passive) claim_early_mail(*connection);
  }
  const auto check_empty = [&](Inbox& inbox) {
    std::erase_if(inbox, [&](const TimedMessage& message) {
      const auto kind = kind_of(message.envelope.mad);
      return kind && except[static_cast<size_t>(*kind)];
    });
    if (!inbox.empty())
      throw std::runtime_error("expected nothing, and got: " + describe(inbox.front().envelope.mad));
  };
  check_empty(actor_.inbox);
  for (Connection* connection : connections_) check_empty(connection->inbox);
}

void Group::ask_each(const SendPlan& request, const ExpectPlan& answer,
                     const std::optional<SendPlan>& confirmation) {
  const std::vector<Connection*> all = connections_;
  std::list<Connection*> asked;
  const auto finish = [&](Connection& connection, const TimedMessage& message) {
    take(connection, message, answer);
    if (confirmation) send_on(connection, *confirmation);
  };
  size_t window = kFirstWindow;
  for (Connection* next : all) {
    while (asked.size() >= window) {
      Connection& oldest = *asked.front();
      if (!stage_.run_until(Clock::now() + kLongestWindowWait, [&] { return has_mail(oldest); })) {
        window += kFirstWindow;
      } else if (const auto message = take_next(oldest, answer.kind)) {
        finish(oldest, *message);
        asked.pop_front();
        window = kFirstWindow;
      }
    }
    send_on(*next, request);
    asked.push_back(next);
  }
  const auto deadline = stage_.deadline(answer.timing.within);
  for (Connection* connection : asked) finish(*connection, await_next(*connection, answer.kind, deadline));
}

void Group::connect(const SendPlan& request, std::optional<Wait> within) {
  open_for_requests(request);
  ask_each(request, {.kind = Kind::Rep, .timing = {within}}, SendPlan{Kind::Rtu});
}

// One at a time, since a requester may wait for each connection before it makes the next.
void Group::accept(ExpectPlan request, const SendPlan& reply) {
  std::vector<Connection*> accepted;
  for (size_t left = std::exchange(request.new_requests, 1); left > 0; --left) {
    expect(request);
    accepted.push_back(connections_.front());
    send_on(*accepted.back(), reply);
  }
  connections_ = std::move(accepted);
  expect({.kind = Kind::Rtu, .timing = {request.timing.within}});
}

void Group::disconnect(const SendPlan& request, std::optional<Wait> within) {
  if (connections_.empty()) throw std::invalid_argument("there is no connection to end");
  ask_each(request, {.kind = Kind::Drep, .timing = {within}}, std::nullopt);
}

}  // namespace madmux::sim
