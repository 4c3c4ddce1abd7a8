// MADs from guests and the fabric, for the router and for a program that accepts everything.

#include "src/core/programs/views.hpp"
#include "tests/fuzz/host.hpp"
#include "tests/support/speaker.hpp"

namespace madmux::fuzz {
namespace {

class Acceptor {
 public:
  explicit Acceptor(Host& host) : core_(host) {
    for (const uint16_t space : {MADMUX_PS_TCP, MADMUX_PS_UDP}) {
      library::Bind bind{call(library::Create{.port_space = space}).id};
      bind.wish.local = cm::to_socket_address(cm::address_of({}, 7471));
      require(call(bind).error == 0 && call(library::Listen{bind.id}).error == 0, "it listens");
    }
  }

  void read_events() {
    for (listen(); !speaker_.events.empty();) {
      const test::HeardEvent heard = speaker_.events.front();
      speaker_.events.pop_front();
      const madmux_event& event = heard.event;
      require(event.conn.private_data_len <= sizeof event.conn.private_data &&
                  event.info_len <= sizeof event.info,
              "an event's lengths fit its areas");
      require(call(library::Take{heard.number}).error == 0, "an event that is not withdrawn can be taken");
      call(library::Query{event.id});
      event.is_final ? call(library::Destroy{event.id}) : call(library::Accept{event.id});
    }
  }

 private:
  void listen() {
    for (const library::Bytes& datagram : core_.collect(Host::kProgram)) speaker_.hear(datagram);
  }
  test::Reply call(const test::Call& call) {
    speaker_.replies.clear();
    require(core_.call(Host::kProgram, speaker_.say({call})) != library::Verdict::Malformed,
            "a call is well formed");
    listen();
    require(speaker_.replies.contains(speaker_.sequence), "a call gets its own reply");
    return speaker_.replies.at(speaker_.sequence);
  }

  Host& core_;
  test::Speaker speaker_;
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
