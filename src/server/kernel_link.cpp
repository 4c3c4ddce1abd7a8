#include "src/server/kernel_link.hpp"

#include "src/base/process.hpp"

namespace madmux {
namespace {

constexpr size_t kKernelThreadsMax = 256, kEventsPerTurn = 64;
// Past this, requests wait in the kernel, which bounds them by its backlog.
constexpr size_t kUnownedRequestsMax = 256;
constexpr Duration kTimeToSeeAPort = std::chrono::seconds(3);

// A QP that has never left RESET is on no port. It has no connection to harm, but on iWARP it would get one.
bool names_foreign_qp(const kernel::Command& command, kernel::RdmaNetlink& netlink) {
  using enum kernel::RdmaNetlink::QpOwner::Kind;
  if (command.namer.user == 0) return false;
  kernel::RdmaNetlink::QpOwner owner{NotOnThisPort};
  for (uint32_t number = 1; owner.kind == NotOnThisPort && number <= UINT8_MAX; ++number)
    owner = netlink.owner_of(command.device_index, number, command.params.qp_num);
  if (owner.kind == NoSuchQp || owner.kind == NoSuchPort) return command.is_iwarp;
  if (owner.kind != Process) return owner.kind == Kernel;
  // The kernel names the thread that made the QP, which may have ended, or be hidden from us.
  const std::string status = fmt::format("/proc/{}/status", owner.pid);
  return owner.pid != command.namer.pid && user_of_process(owner.pid) != command.namer.user &&
         ::access(status.c_str(), R_OK) == 0;
}

// The earlier channels close when the worker lets go of them, and the last command that uses them has ended.
kernel::CommandPool::CarryOut carrier_for(const KernelFiles& files) {
  return
      [receipts = files.receipts, channel = files.channel, netlink = files.netlink,
       earlier = std::weak_ptr(files.earlier)](uint64_t serial, const kernel::Command& command, size_t slot) {
        if (names_foreign_qp(command, *netlink)) return kernel::Answer{.error = kernel::kForeignQp};
        const auto held = command.verb <= kernel::Verb::Inspect ? earlier.lock() : nullptr;
        return channel->carry_out(command, receipts->expect_receipt(slot, serial),
                                  held ? std::span(*held) : std::span<const UniqueFd>{});
      };
}

}  // namespace

KernelLink::KernelLink(EventLoop& loop, Mailbox& mailbox, Core& core, const KernelFiles& files,
                       const std::chrono::seconds& return_timeout, const KernelTap& tap,
                       std::function<void()> on_adopted)
    : core_(core),
      files_(files),
      return_timeout_(return_timeout),
      tap_(tap),
      on_adopted_(std::move(on_adopted)),
      pool_(kernel::Receipts::kSlots, kKernelThreadsMax, carrier_for(files),
            [this, &mailbox] { mailbox.post([this] { take_answers(); }); }),
      watch_(loop, files.channel->fd(), [this](int) { read_events(); }) {
  core_.in_kernel(monotonic_now(), [this](kernel::BackEnd& kernel) { kernel.start(*this); });
}

void KernelLink::submit(uint64_t serial, const kernel::Command& command) {
  if (tap_) tap_(step_for(core_, command));
  pool_.submit(serial, command);
}

bool KernelLink::has_room_for_events() const {
  return core_.kernel().commands().unowned() < kUnownedRequestsMax;
}

void KernelLink::read_events() {
  const Instant now = monotonic_now();
  for (size_t count = 0; count < kEventsPerTurn && has_room_for_events(); ++count) {
    if (!files_.channel->read_event(files_.receipts->expect_event())) {
      if (!files_.earlier || core_.kernel().commands().is_adopting()) return;
      files_.earlier.reset();
      return on_adopted_();
    }
    const kernel::CmEvent event = kernel::event_of(*files_.receipts->last_event());
    if (tap_) tap_(step_for(core_, event));
    core_.in_kernel(now, [&](kernel::BackEnd& kernel) { kernel.receive(event); });
  }
}

bool KernelLink::is_on_known_port(const kernel::Answer& answer) const {
  return core_.kernel().port_at(answer.facts.device_index, answer.facts.port_number) != cm::kNoPort;
}

void KernelLink::pass_on(const kernel::Answer& answer, Instant now) {
  if (const auto* failed =
          tap_ && answer.error != 0 ? core_.kernel().commands().find(answer.serial) : nullptr)
    tap_(step_for(core_, *failed, answer.error));
  core_.in_kernel(now, [&](kernel::BackEnd& kernel) { kernel.answered(answer); });
}

void KernelLink::take_answers() {
  const auto answers = pool_.take_finished();
  // A command fails when the peer has ended the connection, and its event has the better reason.
  if (std::ranges::any_of(answers, [](const auto& done) { return done.answer.error != 0; })) read_events();
  const Instant now = monotonic_now();
  for (const auto& [slot, verb, answer] : answers) {
    const bool must_wait = verb == kernel::Verb::Inspect && answer.error == 0 && !is_on_known_port(answer);
    must_wait ? parked_.push_back({answer, now + kTimeToSeeAPort}) : pass_on(answer, now);
    pool_.release(slot);
  }
}

Instant KernelLink::advance(Instant now) {
  parked_.remove_if([&](const Parked& request) {
    const bool is_due = request.deadline <= now || is_on_known_port(request.answer);
    if (is_due) pass_on(request.answer, now);
    return is_due;
  });
  if (files_.earlier && !core_.kernel().commands().is_adopting()) read_events();
  watch_.watch(has_room_for_events() ? FdWatch::kReadable : 0);
  return std::min(note_programs(now), parked_.empty() ? Instant::max() : parked_.front().deadline);
}

// For the keeper, which waits for at least the return timeout, and so needs the newest only after a while.
Instant KernelLink::note_programs(Instant now) {
  const auto& contexts = core_.programs().contexts.all();
  const std::pair latest(contexts.size(), contexts.empty() ? kNoClient : contexts.rbegin()->first);
  if (noted_ == latest) return Instant::max();
  if (now < next_note_) return next_note_;
  next_note_ = now + std::chrono::milliseconds(250);
  noted_ = latest;
  std::vector<ProcessId> programs;
  programs.reserve(contexts.size());
  for (const auto& [id, context] : contexts) programs.push_back(context.credentials.process);
  files_.receipts->set_programs(programs, return_timeout_);
  return Instant::max();
}

}  // namespace madmux
