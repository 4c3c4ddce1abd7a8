// The daemon's side of programs: the real core, with its sockets played on virtual time.

#include "tests/faults/host.hpp"

namespace madmux::faults {

void Host::cm_turn(const std::function<void()>& turn) {
  checker_.begin_cm_turn(router());
  turn();
  checker_.end_cm_turn(router());
}

// No kill falls inside the hello: a program that got no welcome simply starts again.
void Host::attach(Program& program) {
  ClientId context = kNoClient;
  const unsigned records_left = std::exchange(records_left_, 0);
  cm_turn([&] {
    context = core->open_context({.uid = program.user}, world_.now());
    core->welcome(context, {}, world_.now());
  });
  records_left_ = records_left;
  programs_[context] = &program;
  due_.insert(context);
  end_step();
  program.begin(context);
}

void Host::detach(Program& program) {
  program.alive = false;
  programs_.erase(program.context);
  unconsumed_.erase(program.context);
  close_context(program.context);
}

void Host::close_context(ClientId context) {
  hung_up_.insert(context);
  if (!up_) return;
  cm_turn([&] { core->close_context(context, world_.now()); });
  end_step();
}

Program* Host::any_program() { return programs_.empty() ? nullptr : world_.random.pick(programs_).second; }

void Host::resume_programs() {
  for (const ClientId context : hung_up_) core->close_context(context, world_.now());
  for (const auto& [context, program] : programs_) core->welcome(context, {}, world_.now());
  for (const auto& [id, context] : core->programs().contexts.all()) due_.insert(id);
  // Other clients may be served before a datagram that has been answered already is read again.
  for (const auto& [program, datagram] : unconsumed_) {
    world_.after(world_.random.up_to(1s), [this, context = program] {
      if (up_ && unconsumed_.contains(context)) serve(context);
    });
  }
}

void Host::maybe_die() {
  if (records_left_ > 0 && world_.random.percent(20)) up_ = false;
}

// A bind or listen waits for the kernel. That takes no time here, as it does not depend on any peer.
library::Verdict Host::call(ClientId program, const library::Passed& passed) {
  for (;;) {
    const library::Verdict verdict = core->call(program, unconsumed_.at(program).bytes, passed, world_.now());
    if (!must_come_again(verdict) || !up_) return verdict;
    const bool wants_port = verdict == library::Verdict::PortEnding;
    while (up_ && !(wants_port ? core->take_freed_port() : core->take_verdicts()))
      require(kernel_->work() || !up_, "service: a call of program {} waits for others' peers", program);
  }
}

// The daemon peeks, carries out, saves, keeps the passed socket, writes the answers and consumes. It may be
// killed between any two. False if that was before the answers.
bool Host::serve(ClientId program) {
  const Datagram& datagram = unconsumed_.at(program);
  ClientId adopted = kNoClient;
  library::Passed passed{datagram.cookie};
  if (passed.cookie != 0) {
    passed.adopt = [&](const cm::Context& context) {
      adopted = context.id;
      return 0;
    };
  }
  cm_turn([&] {
    require(call(program, passed) == library::Verdict::GoOn || !up_,
            "ownership: a batch of program {} was refused", program);
  });
  maybe_die();
  if (up_ && adopted != kNoClient) kept_.insert(adopted);
  due_.insert(program);
  const bool answered = up_;
  if (answered) write_to_sockets();
  maybe_die();
  if (up_) unconsumed_.erase(program);
  if (!up_)
    ++world_.tally[answered ? "programs: answered datagrams read again"
                            : "programs: unanswered datagrams read again"];
  end_step();
  return answered;
}

// The restart takes no time here.
void Host::send(ClientId program, Datagram datagram) {
  const auto serve_once = [&] {
    if (!up_) start();
    return serve(program);
  };
  while (unconsumed_.contains(program)) serve_once();
  unconsumed_[program] = std::move(datagram);
  while (!serve_once()) continue;
}

// An event channel waits until its opener's calls have been carried out.
void Host::write_to_sockets() {
  for (const ClientId id : std::exchange(due_, {})) {
    const cm::Context* context = core->programs().contexts.find(id);
    if (!context) continue;
    if (context->is_dependent() && unconsumed_.contains(context->opener)) {
      due_.insert(id);
      continue;
    }
    for (library::Bytes& datagram : core->collect(id)) {
      written_[id].push_back(std::move(datagram));
      programs_.at(context->client())->notify();
    }
  }
}

bool Host::has_connection(uint32_t qpn) const {
  const RouteTable& routes = router().routes();
  for (RouteId id = 0; id < routes.end_id(); ++id) {
    const Route* route = routes.find(id);
    if (route && route->client_qpn == qpn && routes.lease(route->lease).client == kHostClient) return true;
  }
  return kernel_ && kernel_->is_established(qpn);
}

uint64_t Host::peer_guid_in_kernel(madmux_id id) const {
  const auto& connections = core->kernel().handshake().all();
  return connections.contains(id) ? kernel_->peer_guid_of(connections.at(id).number) : 0;
}

void Host::check_listeners() const {
  for (const auto& [id, listener] : core->programs().listeners.all()) {
    const cm::Endpoint& end = core->programs().ids.at(id);
    for (const Gid& gid : own_gids_) {
      require(!kernel_ || (!end.local.gid.is_zero() && end.local.gid != gid) ||
                  kernel_->listener_for(end.service_id, gid),
              "service: listener {} gets no requests from the kernel", id);
    }
  }
}

void Host::find_neighbour(const Gid& neighbour) {
  cm_turn([&] { core->neighbour_found(0, neighbour, world_.now()); });
  end_step();
}

void Host::begin_batch() {
  in_batch_ = true;
  if (disk_) disk_->journal().begin_batch();
}

void Host::end_batch() {
  if (disk_ && up_) disk_->journal().end_batch();
  in_batch_ = false;
  for (auto& [name, value] : std::exchange(batch_, {})) {
    if (up_) store(name, std::move(value));
  }
}

}  // namespace madmux::faults
