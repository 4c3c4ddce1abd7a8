#pragma once

#include <functional>
#include <memory>

#include "src/core/kernel/device.hpp"

namespace madmux::kernel {

// Threads that carry out commands. Most take microseconds, and one thread is the fastest way through those.
// A few wait for minutes, as an iWARP connect to a dead host does, so when the queue stops moving, another
// thread joins. The Schedule says whose turn it is.
class CommandPool {
 public:
  struct Finished {
    size_t slot;
    Verb verb;
    Answer answer;
  };
  // Both are called on the pool's threads, and the first may go on after the pool is destroyed. No two
  // commands have the same slot until the first's has been released.
  using CarryOut = std::function<Answer(uint64_t serial, const Command& command, size_t slot)>;
  using OnFinished = std::function<void()>;

  CommandPool(size_t slots, size_t threads_max, CarryOut carry_out, OnFinished on_finished);
  CommandPool(const CommandPool&) = delete;
  ~CommandPool();  // waits for no command

  void submit(uint64_t serial, const Command& command);
  Instant advance(Instant now);  // starts what was submitted, and returns when it must run again
  std::vector<Finished> take_finished();
  void release(size_t slot);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace madmux::kernel
