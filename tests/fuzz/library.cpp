// The library's requests from two programs, among MADs from their peers.

#include "src/core/programs/views.hpp"
#include "tests/fuzz/host.hpp"

namespace madmux::fuzz {
namespace {

using library::Op;

library::Request make_request(Input& input, Host& host) {
  const auto address = [&] { return cm::to_socket_address(cm::address_of(Host::pick_gid(input), 7471)); };
  library::Request request{.op = static_cast<Op>(input.below(static_cast<unsigned>(Op::Ignore) + 2))};
  request.id = input.below(32);
  request.small = input.below(12);
  request.large = input.below(24);
  auto& body = request.body;
  switch (request.op) {
    case Op::Create: request.small = request.small % 2 == 0 ? MADMUX_PS_TCP : MADMUX_PS_UDP; break;
    case Op::Bind: body.bind.local = address(); break;
    case Op::Resolve:
      body.resolve.destination = address();
      body.resolve.source = address();
      break;
    case Op::Connect:
    case Op::Accept:
    case Op::AddChannel: body.conn.qp_num = input.byte(); break;
    case Op::Export:
    case Op::Import: body.key.context = Host::kHandOff; break;
    case Op::RawRegister:
    case Op::RawUnregister: std::ranges::copy(Host::pick_gid(input).bytes, body.gid.raw); break;
    case Op::RawSend: {
      const Envelope envelope = host.pick_end(input).make(static_cast<Kind>(input.below(kKindCount)));
      std::ranges::copy(envelope.source.bytes, body.datagram.source.raw);
      std::ranges::copy(envelope.mad.bytes, body.datagram.mad);
      break;
    }
    default: break;
  }
  return request;
}

}  // namespace
}  // namespace madmux::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace madmux::fuzz;
  Input input(data, size);
  Host host;
  for (uint64_t sequence = 1; input.has_more(); ++sequence) {
    const unsigned choice = input.below(8);
    if (choice == 7) host.pass_time(madmux::cm_timeout(input.below(28)));
    if (choice == 6) host.play_mad(input);
    if (choice >= 6) continue;
    auto request = make_request(input, host);
    request.sequence = sequence;
    if (choice >= 4) input.damage({reinterpret_cast<uint8_t*>(&request), sizeof request});
    host.call(Host::kProgram + choice % 2, request);
  }
  return 0;
}
