#include "client/client.hpp"

#include <cerrno>

#include "client/ticket.hpp"

namespace madmux::client {
namespace {

using namespace library;

bool destroys(Op op) { return op == Op::Destroy; }
bool takes_id_away(Op op) { return destroys(op) || op == Op::Export; }
bool changes_id(const Call& call) { return call.id != 0 && !only_reads(call.op); }

std::optional<uint64_t> user_data_set_by(const Call& call) {
  if (call.op != Op::SetOption) return std::nullopt;
  const auto body = call.body<SetOption>();
  return body.option == MADMUX_OPT_USER_DATA ? std::optional(body.value) : std::nullopt;
}

}  // namespace

uint64_t Client::submit(Call call, Completion completion) {
  begin(call);
  const bool may_linger = call.op == Op::Create;
  const uint64_t sequence = link_.calls().add(
      std::move(call), [this, then = std::move(completion)](const Call& done, Answer& answer) {
        end(done, answer);
        if (then) then(done, answer);
      });
  if (!may_linger) last_urgent_ = sequence;
  return sequence;
}

void Client::begin(const Call& call) {
  if (!changes_id(call)) return;
  if (call.op == Op::Bind) bound_.try_emplace(call.id, call.body<Bind>().wish.local);
  if (takes_id_away(call.op)) inbox_.hold(call.id, destroys(call.op));
  if (const auto user_data = user_data_set_by(call)) {
    known_.begin_relabel(call.id, *user_data);
  } else {
    known_.begin_change(call.id, link_.calls().last() + 1);
    if (last_result_ && last_result_->first.id == call.id) last_result_.reset();
  }
}

void Client::end(const Call& call, Answer& answer) {
  if (answer.error == 0) answer.descriptor = call.hand_off;
  if (answer.error == MADMUX_E_UNKNOWN_ID && known_.error_of(call.id) != 0) answer_for_dead_id(call, answer);
  if (const auto* details = answer.attached<Details>()) {
    const madmux_id id = call.op == Op::Import ? answer.new_id : call.id;
    known_.learn(id, *details);
    if (details->info.state == MADMUX_STATE_BOUND) bound_[id] = details->info.local;
  }
  if (call.op == Op::Bind && answer.error != 0 && answer.error != MADMUX_E_STATE) bound_.erase(call.id);
  if (!changes_id(call)) return;
  if (const auto user_data = user_data_set_by(call)) {
    answer.error == 0 ? inbox_.set_user_data(call.id, *user_data) : known_.forget_details(call.id);
  }
  if (takes_id_away(call.op)) {
    const bool is_gone = answer.error == 0 || (destroys(call.op) && link_.has_failed());
    forget(inbox_.release(call.id, destroys(call.op), is_gone));
    if (is_gone) known_.remove(call.id);
    if (is_gone) bound_.erase(call.id);
  }
  known_.end_change(call.id);
}

// As far as can be, an ID that only the program has behaves like one that has ended.
void Client::answer_for_dead_id(const Call& call, Answer& answer) {
  const Details* details = known_.details(call.id);
  answer.error = destroys(call.op) ? 0 : known_.error_of(call.id);
  if (!details) return;
  answer.user_data = details->info.user_data;
  if (call.op == Op::SetOption || call.op == Op::Disconnect || call.op == Op::Query) answer.error = 0;
  if (call.op == Op::Query) answer.attachment = std::make_shared<Attachment>(*details);
  if (call.op == Op::Export) {
    answer.descriptor = call.hand_off;
    answer.error = make_expired_hand_off(link_.daemons_path(), *answer.descriptor);
  }
}

void Client::report(const Call& call, const Answer& answer) {
  WaitingEvent result{.answer = answer, .call = call};
  result.call.passed = result.call.hand_off = nullptr;
  result.event.type = MADMUX_EVENT_RESULT;
  result.event.id = call.id;
  result.event.user_data = answer.user_data;
  inbox_.add(std::move(result));
}

madmux_id Client::create(Create create) {
  create.id = link_.ids().next();
  if (create.id == 0) return 0;
  Call call = Call::of(create);
  call.make_quiet();
  submit(std::move(call), [this](const Call& done, const Answer& answer) {
    --unanswered_creates_;
    if (answer.error != 0) known_.mark_dead(done.id, answer.error, nullptr);
  });
  link_.ids().use_next();
  ++unanswered_creates_;
  return create.id;
}

std::optional<Answer> Client::recall(const Call& call) const {
  if (!only_reads(call.op)) return std::nullopt;
  if (const Details* details = call.op == Op::Query ? known_.details(call.id) : nullptr)
    return Answer{.attachment = std::make_shared<Attachment>(*details)};
  if (last_result_ && last_result_->first.record == call.record) return last_result_->second;
  return std::nullopt;
}

std::optional<WaitingEvent> Client::take_event() {
  last_result_.reset();
  const WaitingEvent* next = inbox_.peek();
  if (!next) return std::nullopt;
  if (next->number != 0) {
    Call take = Call::of(Take{next->number});
    take.make_quiet();
    std::shared_ptr<WaitingEvent> request;
    if (next->event.type == MADMUX_EVENT_REQUEST) {
      request = std::make_shared<WaitingEvent>(*next);
      last_urgent_ = link_.calls().last() + 1;  // until the daemon knows, it counts against the backlog
    }
    taken_.insert(next->number);
    link_.calls().add(std::move(take), [this, request](const Call& done, const Answer& answer) {
      taken_.erase(done.body<Take>().event);
      if (request && answer.error == MADMUX_E_UNKNOWN_ID) request_vanished(*request);
    });
  }
  WaitingEvent taken = inbox_.pop();
  taken.event.user_data = known_.new_user_data(taken.event.id).value_or(taken.event.user_data);
  if (never_waits_ && taken.answer.attached<Details>()) {
    last_result_.emplace(Call::of(Query{taken.event.id}), taken.answer);
  } else if (taken.is_result() && only_reads(taken.call.op)) {
    last_result_.emplace(taken.call, taken.answer);
  }
  return taken;
}

// The daemon has dropped it as unread, so its final event has to come from here.
void Client::request_vanished(const WaitingEvent& request) {
  known_.mark_dead(request.event.id, MADMUX_E_STATE, request.answer.attached<Details>());
  WaitingEvent ending;
  madmux_event& event = ending.event;
  event.id = request.event.id;
  event.user_data = request.event.user_data;
  event.type = MADMUX_EVENT_UNREACHABLE;
  event.status = ETIMEDOUT;
  event.is_final = 1;
  event.port_num = request.event.port_num;
  std::memcpy(event.device, request.event.device, sizeof event.device);
  inbox_.add(std::move(ending));
}

bool Client::should_flush() const {
  const CallQueue& calls = link_.calls();
  return last_urgent_ > calls.last_sent() || calls.unsent() >= kCallsPerDatagramMax / 2;
}

void Client::opened(int error) {
  if (never_waits_) report({Op::Hello}, {.error = error});
}

void Client::event_arrived(const EventRecord& event, std::shared_ptr<const Attachment> details) {
  if (taken_.contains(event.number)) return;
  const auto* attached = std::get_if<Details>(details.get());
  attached ? known_.learn(event.event.id, *attached) : known_.forget_details(event.event.id);
  inbox_.add({event.number, event.session, event.event, {.attachment = std::move(details)}});
}

void Client::event_withdrawn(uint64_t number) { forget(inbox_.withdraw(number)); }
void Client::all_events_withdrawn() { forget(inbox_.withdraw_all()); }

void Client::forget(const EventInbox::List& events) {
  for (const WaitingEvent& gone : events) known_.forget_details(gone.event.id);
}

}  // namespace madmux::client
