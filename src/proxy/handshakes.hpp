#pragma once

// The lives of listeners and connections. Each of these is the whole work of a thread.

#include "src/proxy/owner_socket.hpp"

namespace madmux::proxy {

// Takes Listen and Connect from one holder of the proxy's own descriptor.
void serve_control(UniqueFd control);

// These throw only while `call` is still unanswered.
void serve_listener(Call& call, const Endpoints& endpoints);
void serve_connect(Call& call, const Endpoints& endpoints, ByteView data);

}  // namespace madmux::proxy
