#include "tests/faults/fake_ucma.hpp"

#include <cerrno>

namespace madmux::faults {
namespace {

using kernel::Verb;

bool covers(const cm::Address& bound, const Gid& gid) {
  return bound.gid.is_ipv4() == gid.is_ipv4() && (bound.is_wildcard() || bound.gid == gid);
}

}  // namespace

// As in Linux, it gets the lowest number that is free.
kernel::Number FakeUcma::add(Id id) {
  Number number = 0;
  while (ids_.contains(number)) ++number;
  ids_.emplace(number, std::move(id));
  return number;
}

kernel::Number FakeUcma::create(kernel::Key key, uint16_t port_space, uint8_t qp_type) {
  return add({.uid = key, .port_space = port_space, .qp_type = qp_type, .channel = channel_, .keys = {key}});
}

const FakeUcma::Job& FakeUcma::start_next() {
  const Job job = schedule_.start_next();
  return running_[job.serial] = job;
}

void FakeUcma::carry_out(uint64_t serial, int error) {
  const kernel::Command command = running_.extract(serial).mapped().command;
  require(!ever_done_.contains(serial), "restart: command {} is carried out twice", serial);
  const bool can_fail = command.verb > Verb::Inspect && command.verb != Verb::Destroy;
  kernel::Answer answer{serial};
  answer.error = error != 0 && can_fail ? error : apply(command, answer.facts);
  if (answer.error == 0 && command.verb > Verb::Describe) {
    remains_.done.push_back(serial);
    ever_done_.insert(serial);
  }
  schedule_.finish(command);
  answers_.push_back(answer);
}

// A request has one key while it is inspected, and another once it has an owner.
void FakeUcma::check_key(Id& id, const kernel::Command& command) {
  const bool is_new = ever_used_.insert(command.key).second;
  if (is_new && id.state == State::Connecting && id.uid == 0 && id.keys.size() < 2)
    id.keys.insert(command.key);
  require(id.keys.contains(command.key), "ownership: a command of kind {} has reached another's kernel ID",
          static_cast<int>(command.verb));
}

int FakeUcma::apply(const kernel::Command& command, kernel::Facts& facts) {
  const Number number = command.number;
  require(ids_.contains(number), "ownership: a command of kind {} names a kernel ID that has gone",
          static_cast<int>(command.verb));
  Id& id = ids_.at(number);
  check_key(id, command);
  if (command.verb <= Verb::Inspect) id.channel = channel_;
  require(id.channel == channel_, "restart: a kernel ID is used before it is adopted");
  const auto go_on = [&](State from, State to, int error = 0) {
    if (id.state != from) return EINVAL;
    if (error == 0) id.state = to;
    return error;
  };
  switch (command.verb) {
    case Verb::Adopt: return 0;
    case Verb::Inspect:
    case Verb::Describe: describe(number, facts); return 0;
    case Verb::Bind:
      id.local = command.local;
      id.has_port = go_on(State::Idle, State::Bound, check_port(id, false)) == 0;
      return id.has_port ? 0 : EADDRINUSE;
    case Verb::Listen: return go_on(State::Bound, State::Listening, check_port(id, true));
    case Verb::ResolveAddress: return resolve_address(id, command);
    case Verb::ResolveRoute:
      if (const int error = go_on(State::AddressResolved, State::RouteResolved)) return error;
      post(number, {.type = CmEventType::RouteResolved});
      return 0;
    case Verb::Connect:
      if (const int error = go_on(State::RouteResolved, State::Connecting)) return error;
      return tell_peer(number, command);
    case Verb::Destroy: destroy(number); return 0;
    default: break;
  }
  const int error = id.state == State::Connecting ? tell_peer(number, command) : EINVAL;
  if (error == 0 && command.verb == Verb::Accept) id.uid = command.key;
  return error;
}

// All have REUSEADDR, with which IDs can share a port as long as none of them listens.
int FakeUcma::check_port(const Id& wanted, bool listens) const {
  for (const auto& [number, id] : ids_) {
    const bool overlaps = &id != &wanted && id.has_port && id.port_space == wanted.port_space &&
                          id.local.port == wanted.local.port &&
                          (covers(id.local, wanted.local.gid) || covers(wanted.local, id.local.gid));
    if (overlaps && (listens || id.state == State::Listening)) return EADDRINUSE;
  }
  return 0;
}

int FakeUcma::resolve_address(Id& id, const kernel::Command& command) {
  if (id.state != State::Idle) return EINVAL;
  id.local = command.local;
  id.remote = command.remote;
  const int clash = id.local.port == 0 ? EADDRINUSE : check_port(id, false);
  if (clash != 0 && command.is_bound) return clash;
  if (clash != 0) id.local.port = next_port_ = next_port_ == UINT16_MAX ? 61'000 : next_port_ + 1;
  if (command.has_tos) id.tos = command.tos;
  id.has_port = true;
  id.state = State::AddressResolved;
  post(command.number, {.type = CmEventType::AddressResolved});
  return 0;
}

void FakeUcma::describe(Number number, kernel::Facts& facts) const {
  const Id& id = ids_.at(number);
  facts = {kDeviceIndex, 1, id.local, id.remote};
  std::ranges::copy(id.local.gid.bytes, facts.path.sgid.raw);
  std::ranges::copy(id.remote.gid.bytes, facts.path.dgid.raw);
  facts.path.traffic_class = id.tos;
  for (madmux_qp_attr& attr : facts.qp_attrs) attr.mask = has_peer(number) ? 1 : 0;
}

// A listener takes its unread requests along.
void FakeUcma::destroy(Number number) {
  tell_peer(number, {.verb = Verb::Destroy});
  ids_.erase(number);
  std::vector<Number> requests;
  events_.remove_if([&](const auto& entry) {
    const auto& [owner, event] = entry;
    if (owner == number && event.type == CmEventType::Request) requests.push_back(event.number);
    return owner == number;
  });
  for (const Number request : requests) destroy(request);
}

void FakeUcma::post(Number number, kernel::CmEvent event) {
  event.key = ids_.at(number).uid;
  if (event.key == 0) return;
  if (event.type != CmEventType::Request) event.number = number;
  events_.emplace_back(number, event);
  event_posted();
}

kernel::Number FakeUcma::post_request(Number listener, const cm::Address& local, const cm::Address& remote,
                                      const madmux_conn_params& params) {
  const Id& parent = ids_.at(listener);
  const Number number = add({.port_space = parent.port_space,
                             .qp_type = parent.qp_type,
                             .state = State::Connecting,
                             .channel = parent.channel,
                             .local = local,
                             .remote = remote});
  post(listener, {.type = CmEventType::Request, .number = number, .params = params});
  return number;
}

std::optional<kernel::Number> FakeUcma::listener_for(uint64_t service_id, const Gid& local) const {
  for (const auto& [number, id] : ids_) {
    if (id.state == State::Listening && covers(id.local, local) &&
        ip_service_id(static_cast<PortSpace>(id.port_space), id.local.port) == service_id)
      return number;
  }
  return std::nullopt;
}

bool FakeUcma::read_event(Core& core, Instant now) {
  if (!daemon_runs()) return false;
  const auto next = std::ranges::find_if(
      events_, [this](const auto& entry) { return ids_.at(entry.first).channel == channel_; });
  if (next == events_.end()) {
    if (!has_earlier_channels_ || core.kernel().commands().is_adopting()) return false;
    close_earlier_channels(true);
    return true;
  }
  kernel::CmEvent event = next->second;
  events_.erase(next);
  event.serial = ++event_serials_;
  remains_.event = event;
  core.in_kernel(now, [&](kernel::BackEnd& own) { own.receive(event); });
  return true;
}

bool FakeUcma::take_answers(Core& core, Instant now) {
  const std::vector<kernel::Answer> answers = std::exchange(answers_, {});
  if (std::ranges::any_of(answers, [](const auto& answer) { return answer.error != 0; })) {
    while (read_event(core, now)) continue;
  }
  for (const kernel::Answer& answer : answers)
    core.in_kernel(now, [&](kernel::BackEnd& own) { own.answered(answer); });
  return !answers.empty();
}

// An idle ID was made in a turn that a kill has undone.
void FakeUcma::close_earlier_channels(bool are_adopted) {
  has_earlier_channels_ = false;
  for (const auto& [number, id] : std::map(ids_)) {
    if (id.channel == channel_ || !ids_.contains(number)) continue;
    require(!are_adopted || id.state == State::Idle, "restart: a kernel ID ends with the last run's channel");
    destroy(number);
  }
}

void FakeUcma::resume(Core& core, Instant now, bool keeps_channels) {
  schedule_ = kernel::Schedule(kThreads);
  running_.clear();
  answers_.clear();
  ++channel_;
  if (!keeps_channels) close_earlier_channels(false);
  if (!keeps_channels) remains_ = {};
  // A run that is killed in this turn has opened no channel yet.
  has_earlier_channels_ = remains_.has_ids;
  core.in_kernel(now, [&](kernel::BackEnd& own) { own.resume(remains_); });
  if (!daemon_runs()) return;
  remains_ = {.has_ids = true};
  core.in_kernel(now, [&](kernel::BackEnd& own) { own.start(*this); });
}

}  // namespace madmux::faults
