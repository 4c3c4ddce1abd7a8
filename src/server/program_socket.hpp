#pragma once

#include <sys/socket.h>

#include <list>
#include <optional>

#include "proto/bytes.hpp"
#include "src/base/event_loop.hpp"
#include "src/server/passed_fd.hpp"

namespace madmux {

// The daemon's end of a context's socket. What does not fit into it waits here, and nothing is read
// meanwhile: so a program that does not read its answers holds up only itself, and costs no more than the
// answers to one datagram.
class ProgramSocket {
 public:
  struct Datagram {
    ByteView bytes;  // empty once the program has hung up; one that is longer than the buffer fills it
    PassedFd descriptor{};
    ucred sender{};  // only with SO_PASSCRED
  };

  // `on_ready` may destroy the socket.
  ProgramSocket(EventLoop& loop, UniqueFd fd, std::function<void()> on_ready);
  ProgramSocket(const ProgramSocket&) = delete;

  int fd() const { return fd_.get(); }
  void set_reader(std::function<void()> on_ready) { on_ready_ = std::move(on_ready); }
  void set_paused(bool paused);  // nothing is read meanwhile
  void pause_until_farewell();
  // Whether that pause has ended because the program has died or is closing its context.
  bool has_said_farewell() const { return has_said_farewell_; }
  // For a socket that is never read: from now on it is ready only after a hang-up, or when it has room again.
  void stop_reading();
  bool has_hung_up() const;

  // Nothing if none waits.
  std::optional<Datagram> receive(std::span<uint8_t> buffer);
  // The same, joined with the datagrams that wait behind it as far as one could hold their calls. They stay
  // in the socket, and so outlive a kill, until they are consumed and all that was sent before that has left.
  std::optional<Datagram> peek(std::span<uint8_t> buffer);
  void consume();
  uint64_t bytes_consumed() const { return consumed_; }
  uint64_t bytes_arrived() const;

  void send(ByteView datagram);
  bool check_room();  // whether three quarters of it are free; if not, it is ready once they are
  bool is_full() const { return !waiting_.empty(); }

 private:
  std::optional<Datagram> read(std::span<uint8_t> buffer, std::span<mmsghdr> messages, int flags);
  void on_events(int events);
  void watch();
  bool try_to_send(ByteView datagram);

  UniqueFd fd_;
  std::function<void()> on_ready_;
  int interest_ = FdWatch::kReadable;
  bool paused_ = false, must_consume_ = false, awaits_room_ = false;
  bool awaits_farewell_ = false, has_said_farewell_ = false;
  unsigned peeked_ = 0;      // how many datagrams consume() takes
  bool must_rewind_ = true;  // SO_PEEK_OFF may be past the first datagram, also from the last run
  bool has_peeked_further_ = false;
  uint64_t consumed_ = 0;
  FdWatch watch_;
  std::list<std::vector<uint8_t>> waiting_;
};

}  // namespace madmux
