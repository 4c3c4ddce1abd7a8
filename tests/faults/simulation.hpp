#pragma once

#include "tests/faults/host.hpp"
#include "tests/faults/model_cm.hpp"

namespace madmux::faults {

// One seed's story: daemons, guests, programs and bare machines live through a storm of faults. Then the
// faults stop, and all must still work, and drain to empty.
class Simulation {
 public:
  // With `by_kernel`, the first daemon and half of the others go through the kernel's CM.
  Simulation(World& world, bool by_kernel);
  void run();  // throws a Violation

 private:
  // A pair of addresses, which one guest after another takes.
  struct Seat {
    Host* host = nullptr;
    std::vector<Gid> gids{};
    bool honest = true;
    uint32_t occupants = 0;
    Actor* actor = nullptr;
  };

  void add_node(uint8_t number, bool has_daemon, bool by_kernel);
  void fill(Seat& seat);
  void vacate(Seat& seat);
  void act_as_program();
  void storm();
  void inject_fault();
  void trouble_kernel(Host& host);
  void settle();
  std::vector<ModelCm*> survivors() const;
  void check_established_survived();
  bool is_connected_to(const Program& program, const Program::Story& story) const;
  void check_programs_survived();
  void end_programs();
  void check_only_unheard_routes_remain() const;
  void check_all_can_connect();
  void check_ends_agree_without_rtus();

  World& world_;
  Random& random_;
  const bool by_kernel_;
  std::vector<std::unique_ptr<Host>> hosts_;
  std::vector<std::unique_ptr<Actor>> actors_;
  std::vector<Seat> seats_;
  std::vector<std::unique_ptr<Program>> programs_;
  std::vector<Program*> running_;
};

}  // namespace madmux::faults
