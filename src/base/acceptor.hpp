#pragma once

#include "src/base/descriptors.hpp"
#include "src/base/event_loop.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// Accepts from a listening socket. With no descriptor left for `user` it turns callers away instead of
// spinning.
class Acceptor {
 public:
  // Sockets come non-blocking. An empty one stands for a caller that was turned away.
  Acceptor(EventLoop& loop, UniqueFd listener, std::function<void(UniqueFd)> on_accept,
           DescriptorUser user = DescriptorUser::Caller);

 private:
  void accept_some();

  UniqueFd listener_;
  DescriptorUser user_;
  UniqueFd spare_;
  std::function<void(UniqueFd)> on_accept_;
  FdWatch watch_;
  Timer pause_;
};

}  // namespace madmux
