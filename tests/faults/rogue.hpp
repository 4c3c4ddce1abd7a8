#pragma once

#include "tests/faults/actor.hpp"

namespace madmux::faults {

// A guest or machine that keeps to no protocol. It answers at random, guesses IDs, and claims what is not its
// own.
class Rogue : public Actor {
 public:
  using Actor::Actor;

  void act() override;
  void flood(const Gid& victim);  // with requests that it never finishes
  void read(const Letter& letter) override;
  bool is_honest() const override { return false; }

 private:
  static constexpr uint32_t kFirstFloodId = 0xf00000;

  uint32_t guess_id();
  void send_damaged(Envelope envelope);

  std::array<uint32_t, 8> seen_ids_{};
  uint32_t next_flood_id_ = kFirstFloodId;
};

}  // namespace madmux::faults
