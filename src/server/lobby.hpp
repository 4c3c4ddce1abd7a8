#pragma once

#include <map>
#include <memory>

#include "src/server/program_socket.hpp"

namespace madmux {

// Sockets that have not said hello yet. When it is full, the one that has waited longest goes.
class Lobby {
 public:
  using OnHello = std::function<void(std::unique_ptr<ProgramSocket> socket, ByteView hello, bool is_invited)>;

  Lobby(EventLoop& loop, OnHello on_hello, std::function<void()> on_refusal);
  Lobby(const Lobby&) = delete;

  void add(UniqueFd socket, bool is_invited);  // an empty one counts as refused

 private:
  void greet(uint64_t number, bool is_invited);

  EventLoop& loop_;
  OnHello on_hello_;
  std::function<void()> on_refusal_;
  std::map<uint64_t, std::unique_ptr<ProgramSocket>> waiting_;  // oldest first
  uint64_t added_ = 0;
  std::vector<uint8_t> buffer_;
};

}  // namespace madmux
