#include "src/fabric/sender_pool.hpp"

#include <utility>

#include "src/base/process.hpp"

namespace madmux {
namespace {

constexpr std::chrono::seconds kIdleLifetime{30};
constexpr std::chrono::milliseconds kDrainTime{200};
constexpr size_t kThreadsKept = 2;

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
  std::unique_lock lock(mutex_);
  if (threads_.empty()) start_thread();
  if (!queue_.push(outbound, limit_per_client, now)) return Reason::SendQueueFull;
  const bool wake = ++submitted_in_turn_ == 1 && queue_.has_work();
  lock.unlock();
  if (wake) work_.notify_one();
  return {};
}

void SenderPool::end_turn() {
  if (std::exchange(submitted_in_turn_, 0) > 1) work_.notify_one();
}

void SenderPool::heard_from(const Gid& peer, Instant now) {
  if (port_->max_transmitters() == 1) return;
  const std::lock_guard lock(mutex_);
  queue_.heard_from(peer, now);
  if (queue_.has_work()) work_.notify_one();
}

size_t SenderPool::queued() const {
  const std::lock_guard lock(mutex_);
  return queue_.size();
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
  while (wait_for_work(lock)) send_next(lock, transmitter);
  --idle_;
  if (stopping_) return lock.unlock();
  std::thread previous = std::exchange(retired_, std::move(*self));
  threads_.erase(self);
  lock.unlock();
  if (previous.joinable()) previous.join();
}

void SenderPool::send_next(std::unique_lock<std::mutex>& lock, std::unique_ptr<Transmitter>& transmitter) {
  const Outbound outbound = queue_.take();
  if (--idle_ == 0 && threads_.size() < port_->max_transmitters()) start_thread();
  const bool more = queue_.has_work();
  lock.unlock();
  if (more) work_.notify_one();

  if (!transmitter) transmitter = port_->open_transmitter();
  const Refusal result = transmitter ? transmitter->send(outbound.envelope) : Reason::PortDown;
  const Instant now = std::chrono::steady_clock::now();

  lock.lock();
  ++idle_;
  std::vector<Outbound> lost = queue_.finish(outbound, result, now);
  if (queue_.size() == 0) quiet_.notify_all();
  if (!result) return;
  lost.insert(lost.begin(), outbound);
  on_loss_(std::move(lost), *result);
}

}  // namespace madmux
