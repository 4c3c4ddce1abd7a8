#pragma once

// A Scene on a port that the kernel's CM serves. The words in lower case before the events are its commands.

#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {

using kernel::Verb;

class KernelScene : public Scene {
 public:
  explicit KernelScene(bool restarts, bool is_iwarp = false, HostLimits limits = {})
      : Scene(restarts, limits), kernel(host.use_kernel()) {
    host.set_port(
        {.device = "rxe0",
         .by_kernel = true,
         .is_iwarp = is_iwarp,
         .active = true,
         .device_index = 7,
         .gids = {{kHost, 0, RoceVersion::V2, "eth0", 1500}, {kSecondAddress, 1, RoceVersion::V2}}});
    kernel.facts = {7, 1, {kHost, 0, kPort, AF_INET}, {kPeer, 0, 4000, AF_INET}};
    for (madmux_qp_attr& attr : kernel.facts.qp_attrs) {
      attr.mask = 1;
      attr.dest_qp_num = 0x77;
    }
  }

  kernel::CmEvent event(CmEventType type, int status = 0) { return {++serial_, type, id, 0, status}; }
  std::string hears(CmEventType type, int status = 0) {
    host.from_kernel(event(type, status));
    return news();
  }
  kernel::CmEvent new_request() {
    return {++serial_, CmEventType::Request, kernel.last.at(Verb::Listen).key, kernel.new_id()};
  }
  void take_request() {
    host.from_kernel(new_request());
    id = take_event().id;
    news();
  }
  void connect(std::optional<uint16_t> bound_port = {}) {
    id = create();
    if (bound_port) must(bind_to(id, kHost, *bound_port));
    must(resolve_to(id));
    must(with_qp(Connect{id}));
    hears(CmEventType::AddressResolved);
    hears(CmEventType::RouteResolved);
  }
  void establish() {
    connect();
    hears(CmEventType::Response);
    after(Establish{id});
  }

  FakeKernel& kernel;

 private:
  uint64_t serial_ = 0;
};

}  // namespace madmux::cm_test
