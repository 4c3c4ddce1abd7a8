#pragma once

#include "src/core/kernel/claims.hpp"
#include "src/core/kernel/handshake.hpp"
#include "src/core/kernel/paths.hpp"
#include "src/core/programs/programs.hpp"

namespace madmux::kernel {

// All that programs have in the kernel's CM. It takes the kernel's events and answers to where they belong,
// and lends no program the daemon's rights. Whatever changes something comes within a transaction.
class BackEnd {
 public:
  using CountRefusal = std::function<void(Reason)>;

  BackEnd(SavedTables& tables, const PortTable& ports, const Limits& limits, cm::Numbers& numbers,
          cm::Programs& programs, CountRefusal count_refusal, CountHandshake count_handshake,
          const Instant& now);

  // After a restart, and before start().
  void check(Flaws& flaws);
  void link();
  void resume(const PreviousRun& remains);
  void start(Device& device);
  void submit_ready();  // after each transaction

  void answered(const Answer& answer);
  void receive(const CmEvent& event);
  void advance();
  Instant next_deadline() const { return std::min(claims_.next_deadline(), handshake_.next_deadline()); }

  cm::Status reserve(const cm::Endpoint& end, const cm::Reservation& wanted);
  void owner_changed(const cm::Endpoint& end);
  cm::Status check_room(const cm::Endpoint& end);
  PortId port_at(uint32_t device_index, uint8_t number) const;  // kNoPort if it is not known

  KernelHandshake& handshake() { return handshake_; }
  const KernelHandshake& handshake() const { return handshake_; }
  Paths& paths() { return paths_; }
  Claims& claims() { return claims_; }
  const Claims& claims() const { return claims_; }
  const Commands& commands() const { return commands_; }
  bool has_ids() const;

 private:
  struct Progress {
    uint64_t last_event = 0;
    static void members(auto& io, auto& self) { io(self.last_event); }
  };

  bool covers(const cm::Endpoint& end, const cm::Reservation& wanted) const;
  std::optional<cm::Reservation> reservation_of(const cm::Endpoint& end) const;
  void take_request(const Command& inspection, const Answer& answer);
  const cm::Endpoint* open_request(const Command& inspection, const Facts& facts);
  bool is_behind(const cm::Endpoint& end) const;
  void lose(Key key);

  const PortTable& ports_;
  const Limits& limits_;
  cm::Numbers& numbers_;
  cm::Programs& programs_;
  cm::HandshakeEvents& events_;
  CountRefusal count_refusal_;
  const Instant& now_;
  Device* device_ = nullptr;
  SavedMap<Progress> progress_;
  Commands commands_;
  Claims claims_;
  KernelHandshake handshake_;
  Paths paths_{now_};
};

}  // namespace madmux::kernel
