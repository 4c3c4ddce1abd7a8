#pragma once

#include "tests/faults/fake_ucma.hpp"
#include "tests/faults/model_cm.hpp"

namespace madmux::faults {

// The kernel of a host whose daemon holds no device: the fake ucma on top of a model CM, which meets its
// peers on the fabric. Commands take time and fail, and there are events that no command has asked for.
class ModelKernel : public ModelCm, public FakeUcma {
 public:
  ModelKernel(World& world, Host& daemon, std::vector<Gid> its_gids);

  void read(const Letter& letter) override;
  void act() override;  // gives a stray event

  void restart();
  void lose_channels() { keeps_channels_ = false; }  // at the next restart
  void wake();                                       // there may be work for the daemon's threads
  bool work();  // does a step of it that takes no time; false if there is none

  bool is_established(uint32_t qpn) const;
  uint64_t peer_guid_of(Number number) const;

 private:
  bool daemon_runs() const override;
  bool has_peer(Number number) const override { return wires_.contains(number) || sidrs_.contains(number); }
  int tell_peer(Number number, const kernel::Command& command) override;
  void event_posted() override { wake(); }

  void await_decision(Connection& connection, const Mad& mad) override;
  void establish(Connection& connection) override;
  void ended(const Connection& connection, const Mad* cause) override;

  void start_command();
  std::optional<Number> open_request(const Envelope& envelope, Kind kind);
  void send_request(Number number, const madmux_conn_params& params);
  int answer_sidr(Number number, const kernel::Command& command);
  void drop(Number number);
  void begin_timewait(Number number);

  Host& daemon_;
  std::map<Number, uint32_t> wires_;  // comm IDs, and the reverse
  std::map<uint32_t, Number> numbers_;
  std::map<Number, Letter> sidrs_;           // requests that wait for an answer
  std::map<Number, uint64_t> disconnected_;  // each with a serial, since numbers are reused
  unsigned run_ = 0;
  bool is_awake_ = false, keeps_channels_ = true;
};

}  // namespace madmux::faults
