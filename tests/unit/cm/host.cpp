#include "tests/unit/cm/host.hpp"

#include <stdexcept>

#include "tests/support/core_in_memory.hpp"

namespace madmux::cm_test {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

size_t reason_named(std::string_view name) {
  for (size_t reason = 0; reason < kReasonCount; ++reason) {
    if (name_of(static_cast<Reason>(reason)) == name) return reason;
  }
  throw std::logic_error("no such reason");
}

}  // namespace

struct Host::Parts : test::QuietOutputs {
  explicit Parts(HostLimits host_limits) : limits(host_limits) { start(); }

  void start() {
    core = std::make_unique<Core>(*this, records, ++secret, "boot");
    require(records.restore(*core, now), "the core refuses its own records");
    router().set_limits({.connections_per_client = limits.ids_per_context,
                         .connections = limits.ids,
                         .queued_mads = limits.queued_mads});
    core->set_port(core->port_named({port.device}), port);
    for (const auto& [uid, quota] : quotas) router().accounts().quota(uid).limit = quota;
    for (const auto& [guest, record] : core->guests()) router().set_away(guest, false);
    for (auto& [context, socket] : sockets) socket.events.clear();  // each must come again
    for (const auto& [id, context] : core->programs().contexts.all()) {
      if (context.role == cm::Role::Program && !context.closing) core->welcome(id, {}, now);
      due.insert(id);
    }
    if (!kernel) return;
    kernel->queue.clear();
    core->in_kernel(now, [&](auto& own) { own.resume(std::exchange(kernel->remains, {.has_ids = true})); });
    core->in_kernel(now, [&](auto& own) { own.start(*kernel); });
  }

  void settle() {
    for (int turn = 0; !reading; ++turn) {
      require(turn < 100'000, "a timer spins");
      if (kernel && kernel->has_next()) {
        core->in_kernel(now, [&](auto& own) { own.answered(kernel->carry_out_next()); });
      } else if (core->next_deadline() <= now) {
        core->advance(now);
      } else {
        return write_to_sockets();
      }
    }
  }

  void write_to_sockets() {
    for (const ClientId context : std::exchange(due, {})) {
      for (const library::Bytes& datagram : core->collect(context)) sockets[context].hear(datagram);
    }
  }

  Reply read_last_datagram(ClientId context,
                           library::IfPortTaken if_taken = library::IfPortTaken::StopIfEnding) {
    if (closed.contains(context)) return {{}, MADMUX_E_LOST};
    test::Speaker& socket = sockets.at(context);
    library::Passed passed{cookies[context]};
    if (passed.cookie != 0) {
      passed.adopt = [this](const cm::Context& opened) {
        if (socket_error == 0) adoptions.push_back(opened.id);
        return std::exchange(socket_error, 0);
      };
    }
    socket.replies.clear();
    library::Verdict verdict{};
    do {
      if (path_for) core->paths().start();
      verdict = core->call(context, socket.last_datagram, passed, now, if_taken);
      for (const kernel::PathQuery& query : core->paths().take_queries())
        core->path_found(query, path_for(query), now);
      answer_joins();
      due.insert(context);
      settle();
    } while (verdict == library::Verdict::Waiting && core->take_verdicts());
    if (verdict == library::Verdict::Waiting && kernel && (kernel->is_stalled || kernel->slow != 0))
      return {{}, kWaitsForKernel};
    if (verdict == library::Verdict::PortEnding) return {{}, kWaitsForPort};
    require(verdict != library::Verdict::Waiting, "a call waits for nothing");
    if (verdict == library::Verdict::Malformed) return {{}, MADMUX_E_PROTOCOL};
    return socket.replies.at(socket.sequence);
  }

  void answer_joins() {
    for (const uint64_t key : core->take_group_changes(now)) {
      if (!join_for || !core->programs().memberships.find(key)) continue;
      const int answer = join_for();
      madmux_group way{};
      way.ah_attr.dlid = static_cast<uint16_t>(std::max(-answer, 0));
      core->group_answered(*groups.insert(key).first, std::max(answer, 0), way, now);
    }
  }

  std::function<kernel::PathAnswer(const kernel::PathQuery&)> path_for;
  std::function<int()> join_for;
  std::set<uint64_t> groups;

  Router& router() { return core->router(); }
  Refusal deliver(ClientId guest, const Envelope& envelope, ClientId /*sender*/) override {
    outputs.push_back({guest, envelope});
    return {};
  }
  Refusal transmit(PortId /*port*/, const Envelope& envelope, ClientId /*sender*/) override {
    if (!port.open) return Reason::PortDown;
    outputs.push_back({kFabric, envelope});
    return {};
  }
  void events_waiting(ClientId context) override { due.insert(context); }
  void context_closed(ClientId context) override {
    closed.insert(context);
    sockets[context].events.clear();
  }

  HostLimits limits;
  std::unique_ptr<FakeKernel> kernel;
  bool reading = false;
  PortInfo port{.device = "rxe0", .node_guid = kHostGuid};
  Instant now{std::chrono::hours(1)};
  uint64_t secret = 0;
  std::map<uint32_t, size_t> quotas;
  std::map<ClientId, test::Speaker> sockets;
  std::map<ClientId, uint64_t> cookies;  // of what was passed with each context's last datagram
  std::set<ClientId> due, closed;
  std::vector<uint64_t> adoptions;
  int socket_error = 0;
  std::vector<Output> outputs;
  test::MemoryRecords records;
  Counters earlier;  // of the runs before this one
};

Host::Host(HostLimits limits) : parts_(std::make_unique<Parts>(limits)) {}
Host::~Host() = default;

void Host::set_port(bool open, const std::vector<Gid>& addresses) {
  PortInfo& port = parts_->port;
  port.open = port.active = open;
  port.gids.clear();
  for (const Gid& gid : addresses)
    port.gids.push_back({gid, static_cast<uint8_t>(port.gids.size()), RoceVersion::V2, "eth0", 1500});
  set_port(port);
}

void Host::set_port(const PortInfo& port) {
  parts_->core->set_port(0, parts_->port = port);
  parts_->settle();
}

void Host::set_quota(uint32_t uid, size_t connections) {
  parts_->quotas[uid] = connections;
  parts_->router().accounts().quota(uid).limit = connections;
}

uint64_t Host::open_context(uint32_t uid) {
  const ClientId context = parts_->core->open_context({.uid = uid}, parts_->now);
  parts_->core->welcome(context, {}, parts_->now);
  parts_->due.insert(context);
  parts_->settle();
  return context;
}

void Host::begin_to_close(uint64_t context) { parts_->core->close_context(context, parts_->now); }

void Host::close_context(uint64_t context) {
  begin_to_close(context);
  parts_->settle();
}

void Host::abandon_context(uint64_t context) {
  parts_->core->abandon_context(context, parts_->now);
  parts_->settle();
}

bool Host::is_open(uint64_t context) const { return !parts_->closed.contains(context); }

Reply Host::call(uint64_t context, const std::vector<Call>& calls) {
  socket(context).say(calls);
  parts_->cookies[context] = calls.at(0).cookie;
  return parts_->read_last_datagram(context);
}

Reply Host::repeat(uint64_t context) { return parts_->read_last_datagram(context); }

Reply Host::repeat_after_farewell(uint64_t context) {
  return parts_->read_last_datagram(context, library::IfPortTaken::Refuse);
}

bool Host::take_freed_port() { return parts_->core->take_freed_port(); }

test::Speaker& Host::socket(uint64_t context) { return parts_->sockets[context]; }

std::vector<uint64_t> Host::take_adoptions() { return std::exchange(parts_->adoptions, {}); }

void Host::refuse_next_socket(int error) { parts_->socket_error = error; }

void Host::neighbour_found(uint32_t netdev, const Gid& neighbour) {
  parts_->core->neighbour_found(netdev, neighbour, parts_->now);
  parts_->settle();
}

void Host::set_port(const PortInfo& port, const std::string& other_device) {
  parts_->core->set_port(parts_->core->port_named({other_device, 1}), port);
}

void Host::answer_paths(std::function<kernel::PathAnswer(const kernel::PathQuery&)> answer) {
  parts_->path_for = std::move(answer);
}

void Host::answer_joins(std::function<int()> answer) { parts_->join_for = std::move(answer); }

void Host::lose_groups() {
  for (const uint64_t key : std::exchange(parts_->groups, {}))
    parts_->core->group_answered(key, ENETRESET, {}, parts_->now);
  parts_->answer_joins();
  parts_->settle();
}

void Host::neighbour_moved(const Gid& neighbour, uint64_t from, uint64_t to, Time ago) {
  Core::Moves moves;
  for (const auto& [id, end] : parts_->core->programs().ids.all())
    moves[{end.netdev, neighbour}] = {from, to, parts_->now - ago};
  parts_->core->neighbours_moved(moves, parts_->now);
  parts_->settle();
}

FakeKernel& Host::use_kernel() {
  parts_->kernel = std::make_unique<FakeKernel>();
  restart();
  return *parts_->kernel;
}

void Host::from_kernel(const kernel::CmEvent& event) {
  parts_->core->in_kernel(parts_->now, [&](auto& own) { own.receive(event); });
  parts_->settle();
}

std::string Host::take_kernel_commands() {
  return parts_->kernel ? std::exchange(parts_->kernel->words, {}) : "";
}

uint64_t Host::add_guest(uint32_t uid) { return parts_->core->add_guest(0, {.uid = uid}, parts_->now); }

bool Host::register_gid(uint64_t guest, const Gid& gid) { return !parts_->router().register_gid(guest, gid); }

void Host::remove_guest(uint64_t guest) {
  parts_->core->remove_guest(guest, parts_->now);
  parts_->settle();
}

void Host::send(uint64_t sender, const Envelope& envelope) {
  if (sender == kFabric) parts_->router().receive(0, envelope, parts_->now);
  if (sender != kFabric) parts_->router().send(sender, 0, envelope, parts_->now);
  parts_->settle();
}

void Host::send_together(const std::function<void()>& sends) {
  parts_->reading = true;
  sends();
  parts_->reading = false;
  parts_->settle();
}

void Host::stall(Time time) {
  parts_->now += time;
  parts_->settle();
}

size_t Host::routes() const { return parts_->router().routes().size(); }

std::vector<Output> Host::take_outputs() { return std::exchange(parts_->outputs, {}); }

Time Host::now() const { return parts_->now.time_since_epoch(); }

bool Host::step(Time limit) {
  const Instant next = parts_->core->next_deadline();
  parts_->now = std::clamp(next, parts_->now, Instant(limit));
  parts_->settle();
  return next <= Instant(limit);
}

void Host::restart(Time down) {
  parts_->now += down;
  for (size_t reason = 0; reason < kReasonCount; ++reason) {
    parts_->earlier.dropped[reason] += parts_->router().counters().dropped[reason];
    parts_->earlier.refused[reason] += parts_->router().counters().refused[reason];
  }
  parts_->start();
  parts_->settle();
}

bool Host::has_orphans() const {
  const RouteTable& routes = parts_->router().routes();
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    if (routes.find(id) && routes[id].orphan) return true;
  }
  return false;
}

uint64_t Host::drops(std::string_view reason) const {
  const size_t index = reason_named(reason);
  return parts_->earlier.dropped[index] + parts_->router().counters().dropped[index];
}

uint64_t Host::refusals(std::string_view reason) const {
  const size_t index = reason_named(reason);
  return parts_->earlier.refused[index] + parts_->router().counters().refused[index];
}

bool Host::is_empty() const {
  return parts_->records.is_drained(*parts_->core) && (!parts_->kernel || parts_->kernel->ids.empty());
}

}  // namespace madmux::cm_test
