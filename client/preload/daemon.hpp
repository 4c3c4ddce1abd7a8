#pragma once

#include <map>

#include "client/link.hpp"
#include "client/preload/device_lock.hpp"

namespace madmux::preload {

// The process's one socket for calls. Events come on the event channels' own sockets, so nothing waits here
// that a program could be waiting for. Methods are called with the lock, and give 0 or an enum madmux_error.
//
// The daemon answers in microseconds, and a wait keeps the lock for that long. One that takes longer lets go
// of it, so that other threads and signal handlers can run.
class DaemonLink {
 public:
  struct Answer {
    int error = 0;
    madmux_id new_id = 0;
    library::Details details{};
    uint64_t call = 0;
  };
  enum class Wait {
    ForResult,
    ToEnd,  // something: not for a daemon that is away, which finds the call when it is back
  };

  explicit DaemonLink(DeviceLock& lock) : lock_(lock) {}

  // With a hand-off, to the daemon that it came from. It lets go of the lock.
  int link(int hand_off = -1, const library::Ticket& ticket = {});
  // Differs after each link(), and is 0 while there is none. IDs and channels mean nothing in another.
  uint64_t epoch() const { return socket_ ? epoch_ : 0; }

  // Queues a call, and gives its number. It allocates only if the daemon has been away for many calls.
  template <typename Body>
  uint64_t post(const Body& body, uint8_t flags = library::RecordHeader::kQuiet) {
    library::append_record(unsent_, body, flags);
    is_urgent_ = is_urgent_ || Body::kType != library::Op::Take;
    return ++last_;
  }
  // A failure shows in the ID's next answer.
  int post_create(library::Create create, uint8_t flags, madmux_id& id);
  bool is_sure_to_create() const { return sure_creates_ > 0; }  // as the daemon said last
  void hurry() { is_urgent_ = true; }                           // or Takes wait for another call
  // Once this has succeeded, what is urgent is in the socket, and so outlives the process.
  int flush();

  int await(uint64_t call, Answer& answer, Wait wait = Wait::ForResult);  // one that was posted without flags
  // `descriptor` goes along.
  template <typename Body>
  int ask(const Body& body, Answer& answer, Wait wait = Wait::ForResult, int descriptor = -1) {
    if (descriptor >= 0) descriptors_[last_ + 1] = descriptor;
    return await(post(body, 0), answer, wait);
  }
  template <typename Body>
  int ask(const Body& body, Wait wait = Wait::ForResult) {
    Answer unused;
    return ask(body, unused, wait);
  }
  auto without_lock(auto wait) { return lock_.without(wait); }  // for something else than the daemon
  uint64_t last_call() const { return last_; }

  uint64_t forks() const { return forks_; }
  void before_fork();
  void after_fork_in_child();

 private:
  int open_context(int hand_off, const library::Ticket& ticket, std::unique_ptr<madmux_context>& opened);
  template <typename IsDone>
  int wait_until(Wait wait, IsDone is_done);
  bool send_some();
  bool receive();
  void unlink();

  DeviceLock& lock_;
  client::PrivateFd socket_;
  uint64_t epoch_ = 0, forks_ = 0;
  client::SocketPath dialled_path_{}, daemons_path_{};
  // For children of fork() that lose the right to dial: one of this process's making, or of an ancestor's.
  std::shared_ptr<client::PrivateFd> door_;
  bool door_is_own_ = false;
  client::IdRanges ids_;

  library::Bytes unsent_, datagram_;
  size_t unsent_from_ = 0;
  uint64_t last_ = 0, last_sent_ = 0, last_read_at_ = 0;
  std::map<uint64_t, int> descriptors_;  // by call
  bool is_urgent_ = false;
  bool is_away_ = false;  // a wait has timed out, and nothing has come since

  std::array<uint8_t, library::kDatagramBytesMax> incoming_;
  std::map<uint64_t, std::optional<Answer>> awaited_;
  uint64_t last_create_ = 0;
  int last_create_error_ = 0;
  bool is_create_noted_ = false;  // Its failure is then an event, and not the next call's.
  uint32_t sure_creates_ = 0;
};

}  // namespace madmux::preload
