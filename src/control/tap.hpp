#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "src/control/request.hpp"
#include "src/control/rows.hpp"

namespace madmux {

// Carries observed MADs, and steps of the kernel's CM, from the worker to one reader. What does not fit is
// counted, never waited for.
class Tap {
 public:
  static constexpr size_t kCapacity = 4096;
  struct Batch {
    std::vector<TraceRow> rows;
    uint64_t missed_after = 0;
  };

  // `on_rows` is called on the worker thread, once after each take() that found nothing.
  Tap(Filter filter, std::function<void()> on_rows)
      : filter_(std::move(filter)), on_rows_(std::move(on_rows)) {}

  void offer(const Observation& observation, const PortInfo& port);
  void offer(const KernelStep& step, const PortInfo* port);
  Batch take();

 private:
  void add(TraceRow row);

  const Filter filter_;
  const std::function<void()> on_rows_;
  std::mutex mutex_;
  std::deque<TraceRow> rows_;
  uint64_t missed_ = 0;
  bool reader_waits_ = false;
};

}  // namespace madmux
