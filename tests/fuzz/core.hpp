#pragma once

#include <memory>

#include "src/cm/cm.hpp"
#include "tests/fuzz/input.hpp"
#include "tools/sim/end.hpp"

namespace madmux::fuzz {

// What the parsers feed: the real router and CM on virtual time, with two guests, two programs of different
// users and a parcel. At its end everybody leaves, and all tables must drain.
class Core : private RouterOutputs, private cm::Outputs {
 public:
  static constexpr ClientId kGuest = kFirstClientId, kProgram = kGuest + 2, kParcel = kProgram + 2;

  Core();
  ~Core() override;

  // One of a few ends: of the guests, of the host, or of two peers. Each learns from the MADs that it gets.
  sim::End& pick_end(Input& input) { return ends_[input.below(ends_.size())]; }
  static Gid pick_gid(Input& input);
  // A damaged MAD from a guest or the fabric.
  void play_mad(Input& input);
  void pass_time(Duration time);
  library::Reply call(ClientId context, const library::Request& request);

  Router& router() { return router_; }
  Instant now() const { return now_; }

 private:
  Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId sender) override;
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  Admission admit(PortId port, const Envelope& request) override { return cm_.admit(port, request); }
  void events_waiting(ClientId /*context*/) override {}
  void context_removed(ClientId /*context*/) override {}
  ClientId new_client_id() override { return ++last_client_; }
  Refusal register_gid(ClientId client, PortId /*port*/, const Credentials& /*who*/,
                       const Gid& gid) override {
    return router_.register_gid(client, gid);
  }
  void refused(Reason /*reason*/, const cm::Context& /*context*/) override {}
  void teach_ends(const Envelope& envelope);

  Instant now_{std::chrono::hours(1)};
  Router router_;
  cm::Cm cm_;
  ClientId last_client_ = kParcel;
  std::vector<sim::End> ends_;
};

}  // namespace madmux::fuzz
