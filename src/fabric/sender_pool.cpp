#include "src/fabric/sender_pool.hpp"

#include <utility>

#include "src/base/descriptors.hpp"
#include "src/base/memory.hpp"
#include "src/base/process.hpp"

namespace madmux {
namespace {

constexpr std::chrono::seconds kIdleLifetime{30};
constexpr std::chrono::milliseconds kDrainTime{200};
constexpr std::chrono::seconds kGrowthPause{1};
constexpr size_t kThreadsKept = 2;
constexpr size_t kDirectMadsMax = 64;

}  // namespace

SenderPool::SenderPool(std::shared_ptr<Port> port, OnLoss on_loss)
    : port_(std::move(port)), on_loss_(std::move(on_loss)), queue_(port_->max_transmitters()) {
  const std::lock_guard lock(mutex_);
  start_thread();
}

SenderPool::~SenderPool() {
  end_turn();
  std::unique_lock lock(mutex_);
  quiet_.wait_for(lock, kDrainTime, [this] { return queue_.size() == 0; });
  stopping_ = true;
  lock.unlock();
  work_.notify_all();
  port_->interrupt_transmitters();
  lock.lock();
  quiet_.wait(lock, [this] { return !sending_directly_; });
  lock.unlock();
  for (std::thread& thread : threads_) thread.join();
  if (retired_.joinable()) retired_.join();

  std::vector<Outbound> lost;
  while (queue_.has_work()) {
    lost.push_back(queue_.take());
    queue_.finish(lost.back(), Reason::PortDown, {});
  }
  if (!lost.empty()) on_loss_(std::move(lost), Reason::PortDown);
}

Refusal SenderPool::submit(const Outbound& outbound, size_t limit_per_client, Instant now) {
  const std::lock_guard lock(mutex_);
  if (threads_.empty()) start_thread();
  if (!queue_.push(outbound, limit_per_client, now)) return Reason::SendQueueFull;
  queued_.store(queue_.size(), std::memory_order_relaxed);
  return {};
}

void SenderPool::send_directly(Deputy& deputy) {
  if (queued() == 0) return;
  std::unique_lock lock(mutex_);
  wants_direct_ = !direct_;
  Instant now = std::chrono::steady_clock::now();
  for (size_t sent = 0; sent < kDirectMadsMax && direct_ && queue_.has_prompt_work(); ++sent) {
    const Outbound outbound = queue_.take_prompt();
    sending_directly_ = true;
    lock.unlock();
    deputy.leave(now);
    const std::optional<Refusal> result = direct_->try_send(outbound.envelope);
    const bool was_missed = deputy.come_back();
    now = std::chrono::steady_clock::now();
    lock.lock();
    sending_directly_ = false;
    result ? finish(outbound, *result, now) : queue_.put_back(outbound, now);
    if (was_missed) return quiet_.notify_all();  // the pool may be waiting to end
    if (!result) return;
  }
}

void SenderPool::end_turn() {
  if (queued() == 0) return;
  std::unique_lock lock(mutex_);
  queue_.line_up_prompt(std::chrono::steady_clock::now());
  const bool has_work = queue_.has_work();
  lock.unlock();
  if (has_work) work_.notify_one();
}

void SenderPool::heard_from(const Gid& peer, Instant now) {
  if (port_->max_transmitters() == 1) return;
  const std::lock_guard lock(mutex_);
  queue_.heard_from(peer, now);
}

void SenderPool::start_thread() {
  const auto place = threads_.emplace(threads_.end());
  try {
    *place = std::thread([this, place] { run(place); });
    ++idle_;
  } catch (const std::system_error&) {
    threads_.erase(place);  // at the limit of threads, those that there are do the work
  }
}

bool SenderPool::wait_for_work(std::unique_lock<std::mutex>& lock) {
  const auto ready = [this] { return stopping_ || queue_.has_work(); };
  while (threads_.size() <= kThreadsKept && !ready()) work_.wait(lock);
  while (!work_.wait_for(lock, kIdleLifetime, ready)) {
    if (threads_.size() > kThreadsKept && idle_ > 1) return false;
  }
  return !stopping_;
}

void SenderPool::run(Threads::iterator self) {
  become_helper_thread("madmux-sender");
  std::unique_ptr<Transmitter> transmitter;
  std::unique_lock lock(mutex_);
  while (wait_for_work(lock)) {
    if (!transmitter) transmitter = open_transmitter(lock);
    // Rather than lose a MAD, leave it to a thread that can send.
    if (!transmitter && transmitters_ > 0) break;
    if (!stopping_ && queue_.has_work()) send_next(lock, transmitter.get());
    if (wants_direct_ && transmitter) open_direct(lock);
  }
  --idle_;
  if (transmitter) --transmitters_;
  if (stopping_) return lock.unlock();
  work_.notify_one();
  std::thread previous = std::exchange(retired_, std::move(*self));
  threads_.erase(self);
  lock.unlock();
  if (previous.joinable()) previous.join();
}

// The thread counts as idle meanwhile, so no other starts, and they take descriptors one at a time.
std::unique_ptr<Transmitter> SenderPool::open_transmitter(std::unique_lock<std::mutex>& lock) {
  const bool is_first = transmitters_ == 0;
  lock.unlock();
  auto transmitter =
      is_first || has_free_descriptor(DescriptorUser::Sender) ? port_->open_transmitter() : nullptr;
  lock.lock();
  if (transmitter) ++transmitters_;
  if (!transmitter) next_growth_ = std::chrono::steady_clock::now() + kGrowthPause;
  return transmitter;
}

void SenderPool::open_direct(std::unique_lock<std::mutex>& lock) {
  wants_direct_ = false;
  if (direct_ || std::chrono::steady_clock::now() < next_growth_) return;
  auto transmitter = open_transmitter(lock);
  if (transmitter) --transmitters_;  // no sender can use it
  if (!direct_) direct_ = std::move(transmitter);
}

bool SenderPool::may_grow() const {
  return threads_.size() < port_->max_transmitters() && !memory_reserve_is_spent() &&
         std::chrono::steady_clock::now() >= next_growth_;
}

void SenderPool::send_next(std::unique_lock<std::mutex>& lock, Transmitter* transmitter) {
  const Outbound outbound = queue_.take();
  if (--idle_ == 0 && may_grow()) start_thread();
  const bool more = queue_.has_work();
  lock.unlock();
  if (more) work_.notify_one();

  const Refusal result = transmitter ? transmitter->send(outbound.envelope) : Reason::PortDown;
  const Instant now = std::chrono::steady_clock::now();

  lock.lock();
  ++idle_;
  finish(outbound, result, now);
}

void SenderPool::finish(const Outbound& outbound, Refusal result, Instant now) {
  std::vector<Outbound> lost = queue_.finish(outbound, result, now);
  queued_.store(queue_.size(), std::memory_order_relaxed);
  if (queue_.size() == 0) quiet_.notify_all();
  if (!result) return;
  lost.insert(lost.begin(), outbound);
  on_loss_(std::move(lost), *result);
}

}  // namespace madmux
