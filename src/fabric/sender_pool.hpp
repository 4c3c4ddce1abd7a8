#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "src/base/deputy.hpp"
#include "src/fabric/port.hpp"
#include "src/fabric/send_queue.hpp"

namespace madmux {

// The threads that write to one port. A thread about to write starts another if none is idle, so a write
// that blocks holds up only its own peer; idle threads retire.
class SenderPool {
 public:
  // Called from a sender thread, with MADs that were accepted and then lost.
  using OnLoss = std::function<void(std::vector<Outbound> lost, Reason reason)>;

  SenderPool(std::shared_ptr<Port> port, OnLoss on_loss);
  // Gives queued MADs a moment to leave, then waits for blocked writes. Not for the worker thread.
  ~SenderPool();

  // Nothing leaves until send_directly() or end_turn().
  Refusal submit(const Outbound& outbound, size_t limit_per_client, Instant now);
  // Writes a few MADs from the calling thread, to peers that answer, which spares waking a sender for them.
  // If one blocks after all, the deputy does that thread's work meanwhile, and may even give up the pool.
  void send_directly(Deputy& deputy);
  void end_turn();  // wakes a sender for what is left
  void heard_from(const Gid& peer, Instant now);
  size_t queued() const { return queued_.load(std::memory_order_relaxed); }

 private:
  using Threads = std::list<std::thread>;
  void start_thread();
  void run(Threads::iterator self);
  bool wait_for_work(std::unique_lock<std::mutex>& lock);
  std::unique_ptr<Transmitter> open_transmitter(std::unique_lock<std::mutex>& lock);
  void open_direct(std::unique_lock<std::mutex>& lock);
  bool may_grow() const;
  void send_next(std::unique_lock<std::mutex>& lock, Transmitter* transmitter);
  void finish(const Outbound& outbound, Refusal result, Instant now);

  std::shared_ptr<Port> port_;
  OnLoss on_loss_;
  std::mutex mutex_;
  std::condition_variable work_, quiet_;
  SendQueue queue_;
  std::atomic<size_t> queued_ = 0;  // its size, which the worker reads in every turn
  Threads threads_;
  std::thread retired_;  // the next to retire joins it
  size_t idle_ = 0;      // including threads that are starting
  size_t transmitters_ = 0;
  Instant next_growth_{};
  bool stopping_ = false;
  std::unique_ptr<Transmitter> direct_;  // for send_directly(). Opening is slow, so a sender does that.
  bool wants_direct_ = false, sending_directly_ = false;
};

}  // namespace madmux
