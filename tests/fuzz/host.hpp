#pragma once

#include <memory>

#include "tests/faults/fake_ucma.hpp"
#include "tests/fuzz/input.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tools/sim/end.hpp"

namespace madmux::fuzz {

// What the parsers feed: the real core on virtual time, with two guests, and two programs of different
// users. At its end everybody leaves, and all tables must drain.
class Host : private test::QuietOutputs {
 public:
  static constexpr ClientId kGuest = kFirstClientId, kProgram = kGuest + 2;

  enum class BackEnd { Madmux, Kernel, KernelOnIwarp };

  explicit Host(BackEnd back_end = BackEnd::Madmux);
  ~Host() override;

  // One of a few ends: of the guests, of the host, or of two peers. Each learns from the MADs that it gets.
  sim::End& pick_end(Input& input) { return ends_[input.below(ends_.size())]; }
  static Gid pick_gid(Input& input);
  // A damaged MAD from a guest or the fabric.
  void play_mad(Input& input);
  // One step of a command, or any event for any ID.
  void play_kernel(Input& input);
  void pass_time(Duration time);
  void restart(bool keeps_kernel_ids = true);  // from the saved records, as after a kill
  // `cookie` is that of the descriptor that comes along, or 0.
  library::Verdict call(ClientId program, const library::Bytes& batch, uint64_t cookie = 0);
  void close(ClientId context);
  void find_neighbour(const Gid& neighbour) { core->neighbour_found(0, neighbour, now_); }
  std::vector<library::Bytes> collect(ClientId context) { return core->collect(context); }
  const cm::Programs& programs() const { return core->programs(); }

  Router& router() { return core->router(); }
  Instant now() const { return now_; }

 private:
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  void observe(const Observation& observation) override;
  void start(bool keeps_kernel_ids);
  void post_event(Input& input);
  void work_in_kernel();
  void teach_ends(const Envelope& envelope);

  const BackEnd back_end_;
  faults::FakeUcma kernel_;
  Instant now_{std::chrono::hours(1)};
  test::MemoryRecords records_;
  std::vector<sim::End> ends_;
};

}  // namespace madmux::fuzz
