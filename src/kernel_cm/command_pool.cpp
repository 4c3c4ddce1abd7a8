#include "src/kernel_cm/command_pool.hpp"

#include <condition_variable>
#include <deque>
#include <numeric>
#include <thread>

#include "src/base/event_loop.hpp"
#include "src/base/process.hpp"

namespace madmux::kernel {
namespace {

using namespace std::chrono_literals;

constexpr Duration kStallTime = 2ms, kIdleTime = 10s;

}  // namespace

struct CommandPool::Shared {
  struct User {
    std::deque<std::pair<uint64_t, Command>> queue;
    size_t running = 0;
    uint64_t last_turn = 0;
  };
  using Users = std::map<uid_t, User>;

  Users::iterator next_user();
  void run();
  void carry_out_next(Users::iterator user, std::unique_lock<std::mutex>& lock);

  size_t threads_max = 0;
  CarryOut carry_out;
  OnFinished on_finished;  // empty once the pool is gone

  std::mutex mutex;
  std::condition_variable wanted;
  Users users;
  std::vector<size_t> free_slots;
  std::vector<Finished> finished;
  size_t threads = 0, idle = 0, running = 0;
  uint64_t turns = 0;
  Instant last_start{};  // of a command or a thread
};

CommandPool::Shared::Users::iterator CommandPool::Shared::next_user() {
  auto next = users.end();
  for (auto user = users.begin(); user != users.end() && !free_slots.empty(); ++user) {
    if (user->second.queue.empty() || user->second.running >= threads_max - running) continue;
    if (next == users.end() || user->second.last_turn < next->second.last_turn) next = user;
  }
  return next;
}

void CommandPool::Shared::carry_out_next(Users::iterator user, std::unique_lock<std::mutex>& lock) {
  const auto [serial, command] = user->second.queue.front();
  const size_t slot = free_slots.back();
  user->second.queue.pop_front();
  free_slots.pop_back();
  user->second.last_turn = ++turns;
  ++user->second.running;
  ++running;
  last_start = monotonic_now();
  lock.unlock();
  Finished done{slot, command.verb, carry_out(serial, command, slot)};
  done.answer.serial = serial;
  lock.lock();
  --running;
  if (--user->second.running == 0 && user->second.queue.empty()) users.erase(user);
  finished.push_back(done);
  if (finished.size() == 1 && on_finished) on_finished();
}

void CommandPool::Shared::run() {
  become_helper_thread("madmux-kernel");
  std::unique_lock lock(mutex);
  for (bool is_needed = true; is_needed && on_finished;) {
    if (const auto user = next_user(); user != users.end()) {
      carry_out_next(user, lock);
      continue;
    }
    ++idle;
    is_needed = wanted.wait_for(lock, kIdleTime) == std::cv_status::no_timeout || next_user() != users.end();
    --idle;
  }
  --threads;
}

CommandPool::CommandPool(size_t slots, size_t threads_max, CarryOut carry_out, OnFinished on_finished)
    : shared_(std::make_shared<Shared>()) {
  shared_->threads_max = threads_max;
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
  shared_->users[command.user].queue.emplace_back(serial, command);
}

Instant CommandPool::advance(Instant now) {
  Shared& pool = *shared_;
  std::unique_lock lock(pool.mutex);
  if (pool.next_user() == pool.users.end()) return Instant::max();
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
