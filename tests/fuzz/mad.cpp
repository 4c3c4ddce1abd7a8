// MADs from guests and the fabric, for the router and for a program that accepts everything.

#include "src/core/programs/views.hpp"
#include "tests/fuzz/host.hpp"

namespace madmux::fuzz {
namespace {

using library::Op;

class Acceptor {
 public:
  explicit Acceptor(Host& host) : core_(host) {
    for (const uint32_t space : {MADMUX_PS_TCP, MADMUX_PS_UDP}) {
      library::Request bind{.op = Op::Bind, .id = call({.op = Op::Create, .small = space}).id};
      bind.body.bind.local = cm::to_socket_address(cm::address_of({}, 7471));
      require(call(bind).error == 0 && call({.op = Op::Listen, .id = bind.id}).error == 0, "it listens");
    }
  }

  void read_events() {
    for (library::Reply reply; (reply = call({.op = Op::TakeEvent})).error == 0;) {
      const madmux_event& event = reply.body.event;
      require(event.conn.private_data_len <= sizeof event.conn.private_data &&
                  event.info_len <= sizeof event.info,
              "an event's lengths fit its areas");
      call({.op = Op::Query, .id = event.id});
      for (const uint32_t state : {1, 2, 3}) call({.op = Op::QpAttr, .small = state, .id = event.id});
      call({.op = event.is_final ? Op::Destroy : Op::Accept, .id = event.id});
    }
  }

 private:
  library::Reply call(library::Request request) {
    request.sequence = ++sequence_;
    return core_.call(Host::kProgram, request);
  }

  Host& core_;
  uint64_t sequence_ = 0;
};

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux::fuzz;
  Input input(data, size);
  Host host;
  Acceptor acceptor(host);
  while (input.has_more()) {
    switch (input.below(8)) {
      case 0: host.pass_time(madmux::cm_timeout(input.below(28))); break;
      case 1: acceptor.read_events(); break;
      case 2: host.router().disconnect(input.below(8), host.now()); break;
      default: host.play_mad(input);
    }
  }
  return 0;
}
