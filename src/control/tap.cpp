#include "src/control/tap.hpp"

#include <utility>

namespace madmux {
namespace {
constexpr ptrdiff_t kRowsPerBatch = 64;
}  // namespace

void Tap::offer(const Observation& observation, const PortInfo& port) {
  const Envelope& envelope = *observation.envelope;
  if (!filter_.admits_either(envelope.source, envelope.destination) || !filter_.admits_port(port)) return;
  if (!filter_.admits_client(observation.payer) && !filter_.admits_client(observation.receiver)) return;
  TraceRow row{{}, port.name(), observation, envelope};
  row.observation.envelope = nullptr;
  add(std::move(row));
}

void Tap::offer(const KernelStep& step, const PortInfo* port) {
  if (filter_.admits_either(step.local, step.peer) && filter_.admits_client(step.client) &&
      (port ? filter_.admits_port(*port) : filter_.port.empty()))
    add({.port = port ? port->name() : "", .step = step});
}

void Tap::add(TraceRow row) {
  const std::lock_guard lock(mutex_);
  if (rows_.size() == kCapacity) {
    ++missed_;
    return;
  }
  row.time = std::chrono::system_clock::now();
  row.missed_before = std::exchange(missed_, 0);
  rows_.push_back(std::move(row));
  if (std::exchange(reader_waits_, false)) on_rows_();
}

Tap::Batch Tap::take() {
  const std::lock_guard lock(mutex_);
  const auto end = rows_.begin() + std::min(std::ssize(rows_), kRowsPerBatch);
  Batch batch{{std::make_move_iterator(rows_.begin()), std::make_move_iterator(end)}};
  rows_.erase(rows_.begin(), end);
  if (rows_.empty()) batch.missed_after = std::exchange(missed_, 0);
  reader_waits_ = batch.rows.empty();
  return batch;
}

}  // namespace madmux
