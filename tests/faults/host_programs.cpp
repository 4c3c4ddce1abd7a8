// The daemon's side of programs: the real core, with its sockets played on virtual time.

#include "tests/faults/host.hpp"

namespace madmux::faults {

void Host::cm_turn(const std::function<void()>& turn) {
  checker_.begin_cm_turn(router());
  turn();
  checker_.end_cm_turn(router());
}

// No kill falls inside this: a program that got no welcome simply starts again.
library::Key Host::open_context(library::ContextRole role, uid_t user) {
  library::Key key{.context = 0, .token = {world_.random.next(), world_.random.next()}};
  const unsigned records_left = std::exchange(records_left_, 0);
  cm_turn([&] { key = core->open_context(role, {.uid = user}, key.token, world_.now()); });
  records_left_ = records_left;
  open_contexts_.insert(key.context);
  end_step();
  return key;
}

void Host::close_context(ClientId context) {
  open_contexts_.erase(context);
  if (!up_) return;
  cm_turn([&] { core->close_context(context, world_.now()); });
  end_step();
}

void Host::attach(Program& program) {
  const library::Key key = open_context(library::ContextRole::Program, program.user);
  program.context = key.context;
  if (world_.random.percent(50)) program.batcher.emplace(world_, *this, key);
  programs_[program.context] = &program;
}

void Host::detach(Program& program) {
  program.alive = false;
  programs_.erase(program.context);
  close_context(program.context);
}

Program* Host::any_program() { return programs_.empty() ? nullptr : world_.random.pick(programs_).second; }

// As the library does, it repeats a request that a kill left without a reply. The restart takes no time here.
library::Reply Host::call(ClientId context, const library::Request& request) {
  for (;;) {
    if (!up_) start();
    library::Reply reply;
    cm_turn([&] { reply = core->call(context, request, world_.now()); });
    if (request.op == library::Op::Create && reply.error == MADMUX_E_LIMIT) checker_.refused(*core, context);
    if (records_left_ > 0 && world_.random.percent(30)) up_ = false;  // all is saved, and the reply is lost
    end_step();
    if (up_) return reply;
    ++world_.tally["programs: calls repeated after a kill"];
  }
}

Host::Answers Host::serve(ClientId context, const std::function<void()>& turn) {
  if (!up_) start();
  cm_turn(turn);
  if (records_left_ > 0 && world_.random.percent(30)) up_ = false;
  end_step();
  return up_ ? Answers(core->collect(context)) : std::nullopt;
}

Host::Answers Host::welcome(const library::Key& key, uint64_t events_after) {
  return serve(key.context, [&] { core->welcome({key}, events_after, world_.now()); });
}

Host::Answers Host::call(ClientId context, const library2::Bytes& batch) {
  const auto admit = [this](const Credentials& /*who*/, library::Key& key) {
    key.token = {world_.random.next(), world_.random.next()};
    open_contexts_.insert(key.context);
    return 0;
  };
  return serve(context, [&] {
    require(core->call(context, batch, admit, world_.now()) == library2::Verdict::GoOn,
            "ownership: a batch of program {} was refused", context);
  });
}

void Host::events_waiting(ClientId context) {
  if (const auto found = programs_.find(context); found != programs_.end()) found->second->notify();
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
