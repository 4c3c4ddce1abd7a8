#pragma once

#include <memory>

#include "tests/fuzz/input.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tools/sim/end.hpp"

namespace madmux::fuzz {

// What the parsers feed: the real core on virtual time, with two guests, two programs of different
// users and a hand-off. At its end everybody leaves, and all tables must drain.
class Host : private test::QuietOutputs {
 public:
  static constexpr ClientId kGuest = kFirstClientId, kProgram = kGuest + 2, kHandOff = kProgram + 2;

  Host();
  ~Host() override;

  // One of a few ends: of the guests, of the host, or of two peers. Each learns from the MADs that it gets.
  sim::End& pick_end(Input& input) { return ends_[input.below(ends_.size())]; }
  static Gid pick_gid(Input& input);
  // A damaged MAD from a guest or the fabric.
  void play_mad(Input& input);
  void pass_time(Duration time);
  library::Reply call(ClientId context, const library::Request& request);
  // Protocol 2. A call gives false if the daemon would hang up.
  void greet(ClientId context) { core->welcome({{context, {}}}, 0, now_); }
  bool call(ClientId context, const library2::Bytes& batch);
  std::vector<library2::Batch> collect(ClientId context) { return core->collect(context); }
  ClientId owner_of(madmux_id id) const { return core->programs().ids.at(id).owner; }

  Router& router() { return core->router(); }
  Instant now() const { return now_; }

 private:
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  void observe(const Observation& observation) override;
  void teach_ends(const Envelope& envelope);

  Instant now_{std::chrono::hours(1)};
  test::MemoryRecords records_;
  std::vector<sim::End> ends_;
};

}  // namespace madmux::fuzz
