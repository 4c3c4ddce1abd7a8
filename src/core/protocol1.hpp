#pragma once

#include "src/core/programs/programs.hpp"
#include "src/core/raw_endpoints.hpp"

namespace madmux {

// Carries out the requests of library protocol 1, other than Hello and Close. They may be hostile.
class Protocol1 {
 public:
  Protocol1(cm::Programs& programs, RawEndpoints& raw, const PortTable& ports)
      : programs_(programs), raw_(raw), ports_(ports) {}

  library::Reply call(ClientId context, const library::Request& request);

 private:
  cm::Status dispatch(const cm::Context& context, const library::Request& request, library::Reply& reply);
  cm::Status dispatch_on(const cm::Endpoint& end, const library::Request& request, library::Reply& reply);
  cm::Status answer_again(ClientId context, const library::Request& request, library::Reply& reply) const;
  cm::Status describe_qp(const cm::Endpoint& end, const library::Request& request,
                         library::Reply& reply) const;

  cm::Programs& programs_;
  RawEndpoints& raw_;
  const PortTable& ports_;
};

}  // namespace madmux
