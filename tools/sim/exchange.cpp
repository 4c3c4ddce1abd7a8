#include "tools/sim/exchange.hpp"

#include <fmt/format.h>

#include <set>

#include "proto/describe.hpp"
#include "tools/sim/capture.hpp"
#include "tools/sim/fields.hpp"

namespace madmux::sim {
namespace {

constexpr uint64_t kCountMax = 1 << 20;

size_t take_count(Statement& statement) {
  const size_t count = parse_number(statement.take("count").value_or("1"), kCountMax);
  if (count == 0) throw std::invalid_argument("count must be at least 1");
  return count;
}

// Moves the named options to a statement of their own.
Statement split_off(Statement& statement, std::initializer_list<const char*> names) {
  Statement part{statement.place, statement.text};
  for (const char* name : names) part.options.insert(statement.options.extract(name));
  return part;
}

std::optional<Outgoing> take_model(Statement& statement, Kind kind) {
  const auto like = statement.take("like");
  if (!like) return std::nullopt;
  const size_t colon = like->rfind(':');
  if (colon == std::string::npos) throw std::invalid_argument("write: like=FILE:LINE");
  const size_t line = parse_number(like->substr(colon + 1));
  for (const CapturedMessage& message : read_capture(like->substr(0, colon))) {
    if (message.line == line && kind_of(message.envelope.mad) == kind)
      return Outgoing{message.envelope, message.frame};
  }
  throw std::invalid_argument(fmt::format("{} holds no {}", *like, name_of(kind)));
}

// A requester that has no REP yet withdraws its REQ in a form of its own.
Envelope default_message(const End& end, Kind kind) {
  return kind == Kind::Rej && !end.passive && !end.has_peer_id ? end.make_timeout_rej() : end.make(kind);
}

void check(const Envelope& envelope, Kind kind, Statement wanted) {
  const auto mismatch = [&](std::string_view what) {
    return std::runtime_error(fmt::format("expected {}, and {} sent: {}", what,
                                          envelope.source.to_ip_string(), describe(envelope.mad)));
  };
  if (kind_of(envelope.mad) != kind) throw mismatch(name_of(kind));
  if (const auto from = wanted.take("from"); from && parse_gid(*from) != envelope.source)
    throw mismatch("from=" + *from);
  if (const auto to = wanted.take("to"); to && parse_gid(*to) != envelope.destination)
    throw mismatch("to=" + *to);
  if (const auto unmet = first_unmet_field(envelope.mad, kind, wanted.options)) throw mismatch(*unmet);
}

// So that a mistake is reported as one, and not as a message that never came.
void check_spelling(Kind kind, Statement wanted) {
  for (const char* address : {"from", "to"}) {
    if (const auto text = wanted.take(address)) parse_gid(*text);
  }
  Mad sample = make_message(kind, 0, 0);
  set_fields(sample, kind, wanted.options);
}

Envelope next_stray(Stage& stage, Actor& actor, Kind kind, Clock::time_point deadline) {
  if (!stage.run_until(deadline, [&] { return !actor.inbox.empty(); }))
    throw std::runtime_error(fmt::format("no {} came for {} in time", name_of(kind), actor.name));
  const Envelope envelope = actor.inbox.front();
  actor.inbox.pop_front();
  return envelope;
}

}  // namespace

Gid Group::first_gid() const {
  if (actor_.gids.empty())
    throw std::invalid_argument(fmt::format("'{}' has no GID; give from=GID", actor_.name));
  return actor_.gids.front();
}

void Group::open_for_requests(Kind kind, Statement& statement, const std::optional<Outgoing>& model) {
  const auto to = statement.take("to"), from = statement.take("from"), service = statement.take("service");
  if (!to && !model) throw std::invalid_argument("a request needs to=GID");
  uint64_t service_id = ip_service_id(kind == Kind::Req ? PortSpace::Tcp : PortSpace::Udp, 7471);
  if (model) service_id = model->envelope.mad.get(req::service_id);
  if (service) service_id = parse_service(*service);
  const size_t count = take_count(statement);
  connections_.clear();
  for (const Gid& peer : to ? parse_gid_range(*to) : std::vector{model->envelope.destination}) {
    const auto fitting = std::find_if(actor_.gids.begin(), actor_.gids.end(), [&](const Gid& gid) {
      return gid.is_ipv4() == peer.is_ipv4() && gid.is_link_local() == peer.is_link_local();
    });
    const Gid source = from ? parse_gid(*from) : fitting != actor_.gids.end() ? *fitting : first_gid();
    for (size_t i = 0; i < count; ++i) {
      Connection& connection = stage_.open(actor_, source);
      connection.end.peer_gid = peer;
      connection.end.service_id = service_id;
      connections_.push_back(&connection);
    }
  }
}

void Group::send(Kind kind, Statement statement) {
  const auto model = take_model(statement, kind);
  const FrameError reply = parse_frame_error(statement.take("reply").value_or("ok"));
  const Wait every = parse_seconds(statement.take("every").value_or("0"));
  if (is_request(kind)) open_for_requests(kind, statement, model);
  const auto from = statement.take("from"), to = statement.take("to");
  if (connections_.empty())
    connections_.push_back(&stage_.open(actor_, from ? parse_gid(*from) : first_gid()));
  for (Connection* connection : connections_) {
    End& end = connection->end;
    if (to && end.peer_gid.is_zero()) end.peer_gid = parse_gid(*to);
    Outgoing outgoing{default_message(end, kind), std::nullopt, reply};
    if (model) {
      outgoing.frame = model->frame;
      outgoing.envelope.mad = model->envelope.mad;
      end.address(outgoing.envelope.mad);
    }
    if (from) outgoing.envelope.source = parse_gid(*from);
    if (to) outgoing.envelope.destination = parse_gid(*to);
    set_fields(outgoing.envelope.mad, kind, statement.options);
    stage_.send(*connection, outgoing, every);
  }
}

void Group::resend(Statement statement) {
  const Wait every = parse_seconds(statement.take("every").value_or("0"));
  statement.expect_no_options();
  if (connections_.empty() || !connections_.front()->last_sent)
    throw std::invalid_argument("nothing was sent yet");
  for (Connection* connection : connections_)
    stage_.send(*connection, Outgoing(*connection->last_sent), every);
}

// Makes a connection for each of the next `count` new requests, and leaves the request in its inbox.
void Group::adopt_requests(Kind kind, size_t count, Clock::time_point deadline) {
  connections_.clear();
  while (connections_.size() < count) {
    const Envelope request = next_stray(stage_, actor_, kind, deadline);
    check(request, kind, {});
    const uint32_t peer_id = request.mad.get32(header::local_id);
    const auto [first, last] = actor_.by_peer_id.equal_range(peer_id);
    const auto same = std::find_if(first, last, [&](const auto& entry) {
      return entry.second->end.peer_gid == request.source && entry.second->seen.front() == request.mad;
    });
    if (same != last) continue;  // a repeat that came before its original was adopted
    Connection& connection = stage_.open(actor_, request.destination);
    connection.end.learn(request);
    connection.seen.push_back(request.mad);
    connection.inbox.push_back(request);
    actor_.by_peer_id.emplace(peer_id, &connection);
    connections_.push_back(&connection);
  }
}

// Passes over MRAs and repeats, unless they are what is wanted.
Envelope Group::next_for(Connection& connection, Kind kind, Clock::time_point deadline) {
  for (;;) {
    if (connection.inbox.empty() && !stage_.run_until(deadline, [&] { return !connection.inbox.empty(); })) {
      const std::string stray =
          actor_.inbox.empty() ? ""
                               : "; for none of its connections came: " + describe(actor_.inbox.back().mad);
      throw std::runtime_error(fmt::format("no {} came for {} from {} in time{}", name_of(kind), actor_.name,
                                           connection.end.peer_gid.to_ip_string(), stray));
    }
    const Envelope envelope = connection.inbox.front();
    connection.inbox.pop_front();
    const bool repeat = std::count(connection.seen.begin(), connection.seen.end(), envelope.mad) > 0;
    if (!repeat) connection.seen.push_back(envelope.mad);
    const auto got = kind_of(envelope.mad);
    if (got == kind || (!repeat && got != Kind::Mra)) return envelope;
  }
}

void Group::expect_stray(Kind kind, const Statement& statement, Clock::time_point deadline) {
  const Envelope envelope = next_stray(stage_, actor_, kind, deadline);
  check(envelope, kind, statement);
}

void Group::expect(Kind kind, Statement statement) {
  const auto within = statement.take("within");
  const auto deadline = Clock::now() + (within ? parse_seconds(*within) : stage_.timeout());
  const bool again = statement.words.size() > 3;
  const size_t new_requests = is_request(kind) && !again ? take_count(statement) : 0;
  check_spelling(kind, statement);
  if (new_requests > 0) adopt_requests(kind, new_requests, deadline);
  if (connections_.empty()) return expect_stray(kind, statement, deadline);
  for (Connection* connection : connections_) {
    const Envelope envelope = next_for(*connection, kind, deadline);
    check(envelope, kind, statement);
    connection->end.learn(envelope);
  }
}

void Group::expect_nothing(Statement statement) {
  const Wait wait = parse_seconds(statement.take("for").value_or("0.2"));
  statement.expect_no_options();
  stage_.run_until(Clock::now() + wait, [] { return false; });
  const auto check_empty = [](const std::deque<Envelope>& inbox) {
    if (!inbox.empty()) throw std::runtime_error("expected nothing, and got: " + describe(inbox.front().mad));
  };
  check_empty(actor_.inbox);
  for (const Connection* connection : connections_) check_empty(connection->inbox);
}

void Group::connect(Statement statement) {
  const Statement waiting = split_off(statement, {"within"});
  send(Kind::Req, statement);
  expect(Kind::Rep, waiting);
  send(Kind::Rtu, {});
}

void Group::accept(Statement statement) {
  const Statement waiting = split_off(statement, {"within"});
  Statement request = split_off(statement, {"count", "from", "to", "service"});
  request.options.insert(waiting.options.begin(), waiting.options.end());
  // One at a time, since a requester may wait for each connection before it makes the next.
  std::vector<Connection*> accepted;
  for (size_t left = take_count(request); left > 0; --left) {
    expect(Kind::Req, request);
    send(Kind::Rep, statement);
    accepted.push_back(connections_.front());
  }
  connections_ = accepted;
  expect(Kind::Rtu, waiting);
}

void Group::disconnect(Statement statement) {
  if (connections_.empty()) throw std::invalid_argument("there is no connection to end");
  const Statement waiting = split_off(statement, {"within"});
  send(Kind::Dreq, statement);
  expect(Kind::Drep, waiting);
}

void replay(Stage& stage, const std::string& path, const std::vector<std::string>& exchanges) {
  std::set<std::string> unplayed(exchanges.begin(), exchanges.end());
  std::map<std::pair<std::string, Gid>, ReplayedEnd> ends;
  for (const CapturedMessage& message : read_capture(path)) {
    if (!exchanges.empty() && std::count(exchanges.begin(), exchanges.end(), message.exchange) == 0) continue;
    unplayed.erase(message.exchange);
    const Envelope& captured = message.envelope;
    Actor *sender = stage.owner_of(captured.source), *receiver = stage.owner_of(captured.destination);
    const auto kind = kind_of(captured.mad);
    if (!kind || (!sender && !receiver)) {
      throw std::invalid_argument(
          fmt::format("{}:{}: needs a CM message, and a guest or peer that has {} or {}", path, message.line,
                      captured.source.to_ip_string(), captured.destination.to_ip_string()));
    }
    if (sender) {
      Outgoing outgoing{captured, message.frame};
      outgoing.envelope.mad = ends[{message.exchange, captured.source}].outgoing(captured.mad);
      stage.send(*sender, outgoing);
    }
    if (!receiver) continue;
    const Envelope actual = next_stray(stage, *receiver, *kind, Clock::now() + stage.timeout());
    const Options addresses{{"from", captured.source.to_string()}, {"to", captured.destination.to_string()}};
    check(actual, *kind, {.place = {}, .text = {}, .options = addresses});
    const std::string difference =
        ends[{message.exchange, captured.destination}].incoming(captured.mad, actual.mad);
    if (sender && !difference.empty())
      throw std::runtime_error(fmt::format("{}:{} changed on its way: {}", path, message.line, difference));
  }
  if (!unplayed.empty())
    throw std::invalid_argument(fmt::format("{} has no exchange '{}'", path, *unplayed.begin()));
  if (ends.empty()) throw std::invalid_argument(path + " holds no MAD");
}

}  // namespace madmux::sim
