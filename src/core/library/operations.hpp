#pragma once

#include "proto/library.hpp"
#include "src/core/programs/programs.hpp"
#include "src/core/raw_endpoints.hpp"

namespace madmux::library {

// The descriptor that came with a datagram. It is for the first call.
struct Passed {
  uint64_t cookie = 0;  // its SO_COOKIE; 0 if none came
  // Makes it the socket of that context, unless the context has one, or gives the reason why it cannot.
  // It may not call back.
  std::function<cm::Status(const cm::Context& context)> adopt{};
};

// Carries out the calls that change something. They may be hostile.
class Operations {
 public:
  Operations(cm::Programs& programs, RawEndpoints& raw, std::function<ClientId()> new_client_id,
             const Instant& now)
      : programs_(programs), raw_(raw), new_client_id_(std::move(new_client_id)), now_(now) {}

  // `made` gets a new ID or context.
  cm::Status carry_out(ClientId caller, const Record& call, const Passed& passed, cm::Id& made);

 private:
  cm::Status carry_out_on(const cm::Endpoint& end, const Record& call, cm::Id& made);
  cm::Status create(ClientId caller, const Create& create, cm::Id& made);
  cm::Status open(ClientId caller, cm::Role role, uint64_t cookie, const Passed& passed, ClientId& made);

  cm::Programs& programs_;
  RawEndpoints& raw_;
  std::function<ClientId()> new_client_id_;
  const Instant& now_;
};

// The ID that a call acts on, or 0.
cm::Id subject_of(const Record& call);

}  // namespace madmux::library
