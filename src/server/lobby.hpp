#pragma once

#include <map>
#include <memory>

#include "src/base/acceptor.hpp"
#include "src/server/program_socket.hpp"

namespace madmux {

// One listening socket, and those that came through it and have not said hello yet. When it is full, the one
// that has waited longest goes.
class Lobby {
 public:
  using OnHello = std::function<void(std::unique_ptr<ProgramSocket> socket, std::span<const uint8_t> hello)>;

  Lobby(EventLoop& loop, UniqueFd listener, size_t room, OnHello on_hello, std::function<void()> on_refusal);
  Lobby(const Lobby&) = delete;

 private:
  void accept(UniqueFd socket);
  void greet(uint64_t number);

  EventLoop& loop_;
  const size_t room_;
  OnHello on_hello_;
  std::function<void()> on_refusal_;
  std::map<uint64_t, std::unique_ptr<ProgramSocket>> waiting_;  // oldest first
  uint64_t accepted_ = 0;
  std::vector<uint8_t> buffer_;
  Acceptor acceptor_;
};

}  // namespace madmux
