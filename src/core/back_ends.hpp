#pragma once

#include "src/core/handshake/mad_handshake.hpp"
#include "src/core/kernel/back_end.hpp"

namespace madmux {

// Checks each of a program's calls against the rules, and gives it to the CM that serves its port: the
// daemon's own, or the kernel's.
class BackEnds : public cm::Handshake, public cm::Network {
 public:
  using Endpoint = cm::Endpoint;
  using Status = cm::Status;

  // The last two are not used before the first call.
  BackEnds(Router& router, cm::MadHandshake& own, kernel::BackEnd& kernel)
      : router_(router), own_(own), kernel_(kernel) {}

  void check(Flaws& flaws, cm::Ids& ids);  // after a restart

  PortId port_with_address(const Gid& gid, uint32_t netdev) const override;
  Status resolve(const Endpoint& end, const library::ResolveBody& wish, cm::Resolution& found) override;
  Status choose_class(const Endpoint& end, uint8_t tos, cm::Resolution& way) override;
  Status reserve(const Endpoint& end, const cm::Reservation& wanted) override {
    return kernel_.reserve(end, wanted);
  }
  void withdraw(const Endpoint& end) override { kernel_.claims().withdraw(end.id); }
  bool is_in_kernel(const Endpoint& end) const override;

  Status prepare(const Endpoint& end, const ConnParams& params) override;
  void connect(const Endpoint& end) override { of(end).connect(end); }
  Status accept(const Endpoint& end, const ConnParams& params) override;
  Status reject(const Endpoint& end, const RejectParams& params) override;
  void delay(const Endpoint& end) override { of(end).delay(end); }
  Status establish(const Endpoint& end) override;
  Status disconnect(const Endpoint& end) override;
  void close(const Endpoint& end) override { of(end).close(end); }
  void forget(const Endpoint& end) override { of(end).forget(end); }
  void owner_changed(const Endpoint& end) override { of(end).owner_changed(end); }
  cm::Traits traits(const Endpoint& end) const override { return of(end).traits(end); }
  cm::State state(const Endpoint& end) const override { return of(end).state(end); }
  void describe(const Endpoint& end, madmux_info& info) const override { of(end).describe(end, info); }
  MoreConnData more_from_peer(const Endpoint& end) const override { return of(end).more_from_peer(end); }
  Status qp_attr(const Endpoint& end, uint32_t qp_state, madmux_qp_attr& attr) const override {
    return of(end).qp_attr(end, qp_state, attr);
  }

 private:
  bool takes(const Endpoint& end, library::Op call) const;
  bool is_kernels(const Endpoint& end) const;
  cm::Handshake& of(const Endpoint& end) const {
    return is_kernels(end) ? static_cast<cm::Handshake&>(kernel_.handshake()) : own_;
  }

  Router& router_;
  cm::MadHandshake& own_;
  kernel::BackEnd& kernel_;
};

}  // namespace madmux
