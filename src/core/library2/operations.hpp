#pragma once

#include "proto/library2.hpp"
#include "src/core/programs/programs.hpp"
#include "src/core/raw_endpoints.hpp"

namespace madmux::library2 {

// Carries out the calls of library protocol 2 that change something. They may be hostile.
class Operations {
 public:
  // Makes the context that is to hold an exported ID, if its user may have another.
  using OpenHandOff = std::function<cm::Status(const Credentials& who, library::Key& key)>;

  Operations(cm::Programs& programs, RawEndpoints& raw) : programs_(programs), raw_(raw) {}

  // `made` gets a new ID, or an export's hand-off.
  cm::Status carry_out(ClientId caller, const Record& call, const OpenHandOff& open_hand_off, cm::Id& made);

 private:
  cm::Status carry_out_on(const cm::Endpoint& end, const Record& call, cm::Id& made);
  cm::Status create(ClientId caller, const Create& create, cm::Id& made);
  cm::Status hand_off(const cm::Endpoint& end, const OpenHandOff& open_hand_off, cm::Id& made);

  cm::Programs& programs_;
  RawEndpoints& raw_;
};

// The ID that a call acts on, or 0.
cm::Id subject_of(const Record& call);

}  // namespace madmux::library2
