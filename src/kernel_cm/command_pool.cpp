#include "src/kernel_cm/command_pool.hpp"

#include <condition_variable>
#include <numeric>
#include <thread>

#include "src/base/event_loop.hpp"
#include "src/base/process.hpp"
#include "src/core/kernel/schedule.hpp"

namespace madmux::kernel {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStallTime = 2ms, kIdleTime = 10s;

}  // namespace

struct CommandPool::Shared {
  explicit Shared(size_t threads_max) : schedule(threads_max) {}

  bool has_work() const { return !free_slots.empty() && schedule.has_next(); }
  void run();
  void carry_out_next(std::unique_lock<std::mutex>& lock);

  CarryOut carry_out;
  OnFinished on_finished;  // empty once the pool is gone

  std::mutex mutex;
  std::condition_variable wanted;
  Schedule schedule;
  std::vector<size_t> free_slots;
  std::vector<Finished> finished;
  size_t threads = 0, idle = 0, running = 0;
  Instant last_start{};  // of a command or a thread
};

void CommandPool::Shared::carry_out_next(std::unique_lock<std::mutex>& lock) {
  const auto [serial, command] = schedule.start_next();
  const size_t slot = free_slots.back();
  free_slots.pop_back();
  ++running;
  last_start = monotonic_now();
  lock.unlock();
  Finished done{slot, command.verb, carry_out(serial, command, slot)};
  done.answer.serial = serial;
  lock.lock();
  --running;
  schedule.finish(command);
  finished.push_back(done);
  if (finished.size() == 1 && on_finished) on_finished();
}

void CommandPool::Shared::run() {
  become_helper_thread("madmux-kernel");
  std::unique_lock lock(mutex);
  for (bool is_needed = true; is_needed && on_finished;) {
    if (has_work()) {
      carry_out_next(lock);
      continue;
    }
    ++idle;
    is_needed = wanted.wait_for(lock, kIdleTime) == std::cv_status::no_timeout || has_work();
    --idle;
  }
  --threads;
}

CommandPool::CommandPool(size_t slots, size_t threads_max, CarryOut carry_out, OnFinished on_finished)
    : shared_(std::make_shared<Shared>(threads_max)) {
  shared_->carry_out = std::move(carry_out);
  shared_->on_finished = std::move(on_finished);
  shared_->free_slots.resize(slots);
  std::iota(shared_->free_slots.rbegin(), shared_->free_slots.rend(), 0);
}

CommandPool::~CommandPool() {
  const std::lock_guard lock(shared_->mutex);
  shared_->on_finished = nullptr;
  shared_->wanted.notify_all();
}

void CommandPool::submit(uint64_t serial, const Command& command) {
  const std::lock_guard lock(shared_->mutex);
  shared_->schedule.add({serial, command});
}

Instant CommandPool::advance(Instant now) {
  Shared& pool = *shared_;
  std::unique_lock lock(pool.mutex);
  if (!pool.has_work()) return Instant::max();
  if (pool.idle < pool.threads && now < pool.last_start + kStallTime) return pool.last_start + kStallTime;
  pool.last_start = now;
  if (pool.idle > 0) {
    lock.unlock();
    pool.wanted.notify_one();
  } else if (pool.threads == pool.running) {  // or else one has yet to get a processor
    try {
      std::thread([shared = shared_] { shared->run(); }).detach();
      ++pool.threads;
    } catch (const std::system_error&) {
      return now + 100ms;  // at the limit on tasks or memory
    }
  }
  return now + kStallTime;
}

std::vector<CommandPool::Finished> CommandPool::take_finished() {
  const std::lock_guard lock(shared_->mutex);
  return std::exchange(shared_->finished, {});
}

void CommandPool::release(size_t slot) {
  const std::lock_guard lock(shared_->mutex);
  shared_->free_slots.push_back(slot);
}

}  // namespace madmux::kernel
