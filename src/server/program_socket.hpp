#pragma once

#include <list>
#include <optional>
#include <span>

#include "src/base/event_loop.hpp"
#include "src/base/unique_fd.hpp"

namespace madmux {

// A program's socket. What does not fit into it waits here, and nothing is read meanwhile: so a program that
// does not read its answers holds up only itself, and costs no more than the answers to one message.
class ProgramSocket {
 public:
  // `on_readable` may destroy the socket.
  ProgramSocket(EventLoop& loop, UniqueFd fd, std::function<void()> on_readable);
  ProgramSocket(const ProgramSocket&) = delete;

  int fd() const { return fd_.get(); }
  void set_reader(std::function<void()> on_readable) { on_readable_ = std::move(on_readable); }

  void set_paused(bool paused);  // nothing is read meanwhile
  // From now on, what another process sends is dropped: a child may hold the socket. So is a message that
  // waits already, unless it names its sender.
  void hear_only(pid_t process, std::function<void()> on_other_sender);
  // Nothing if no message waits, and an empty one once the program has hung up. One that is longer than the
  // buffer fills it.
  std::optional<std::span<const uint8_t>> receive(std::span<uint8_t> buffer);
  void send(std::span<const uint8_t> message, UniqueFd passed = {});

 private:
  struct Waiting {
    std::vector<uint8_t> message;
    UniqueFd passed;
  };
  void on_ready(int events);
  void watch();
  bool try_to_send(std::span<const uint8_t> message, const UniqueFd& passed);

  UniqueFd fd_;
  std::function<void()> on_readable_;
  bool paused_ = false;
  pid_t speaker_ = 0;
  std::function<void()> on_other_sender_;
  FdWatch watch_;
  std::list<Waiting> waiting_;
};

}  // namespace madmux
