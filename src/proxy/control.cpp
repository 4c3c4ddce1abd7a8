#include "src/proxy/handshakes.hpp"
#include "src/proxy/threads.hpp"

namespace madmux::proxy {
namespace {

void open_socket(Call& call) {
  if (call.body.size() < sizeof(Endpoints)) raise_error(EPROTO);
  const auto endpoints = value_of<Endpoints>(call.body);
  // librdmacm takes an address's length from its family.
  for (const sa_family_t family : {endpoints.local.any.sa_family, endpoints.peer.any.sa_family}) {
    if (family != AF_UNSPEC && family != AF_INET && family != AF_INET6) raise_error(EAFNOSUPPORT);
  }
  switch (call.op) {
    case Op::Listen: return serve_listener(call, endpoints);
    case Op::Connect: return serve_connect(call, endpoints, ByteView(call.body).subspan(sizeof endpoints));
    default: raise_error(EPROTO);
  }
}

void answer_failure(const Call& call, int error) {
  if (error != 0 && call.replies) send_reply(call.replies.get(), error);
}

}  // namespace

void serve_control(UniqueFd control) {
  for (pollfd input{control.get(), POLLIN, 0}; wait_for({&input, 1});) {
    std::optional<Call> received = receive_call(control.get());
    if (!received) return;
    const auto call = std::make_shared<Call>(std::move(*received));
    const auto serve = [call] { answer_failure(*call, error_of([&] { open_socket(*call); })); };
    if (const int error = error_of([&] { start_thread(serve); })) answer_failure(*call, error);
  }
}

}  // namespace madmux::proxy
