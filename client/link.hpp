#pragma once

#include "client/call_queue.hpp"
#include "client/readiness.hpp"
#include "client/socket.hpp"

namespace madmux::client {

// Carries calls to one daemon, and its answers and events back. After a restart of the daemon it redials, and
// sends the unanswered calls again. It never waits, and has no lock.
class Link {
 public:
  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual void opened(int error) = 0;  // once
    virtual void event_arrived(const library::EventRecord& event,
                               std::shared_ptr<const Attachment> details) = 0;
    virtual void event_withdrawn(uint64_t number) = 0;
    virtual void link_dropped() = 0;  // the events that were not taken will come again, or never
  };

  struct Target {
    DaemonAddress daemon{};
    library::Hello hello{};
    bool await_restart = false;  // a daemon that is not there at first is no error
  };

  Link(Readiness& readiness, Receiver& receiver, const Target& target)
      : readiness_(readiness), receiver_(receiver), target_(target) {}

  CallQueue& calls() { return calls_; }
  const CallQueue& calls() const { return calls_; }
  // Sends the calls that have been added, now or as soon as it can.
  void flush();
  // Redials if that is due, reads this many datagrams at most, and sends what has room now.
  void advance(size_t datagrams = SIZE_MAX);
  void fail(int error);
  void stop_redialling() { redials_ = false; }

  madmux_id next_id() const {
    return ranges_.empty() ? 0 : ranges_.front().first;
  }  // 0 if none is left for now
  void use_id();
  uint32_t sure_creates() const { return sure_creates_; }

  bool is_up() const { return state_ == State::Up; }
  bool has_failed() const { return state_ == State::Failed; }
  bool was_opened() const { return welcome_.key.context != 0; }
  int obstacle() const;  // why there is no answer; sets errno for MADMUX_E_SYSTEM
  Deadline away_since() const { return away_since_; }
  DaemonAddress daemon() const {
    return was_opened() ? DaemonAddress{target_.daemon.path, welcome_.key_socket} : target_.daemon;
  }
  const library::Welcome& welcome() const { return welcome_; }

  // For a thread that waits: what to poll, and a count that rises whenever it should look again.
  int socket() const { return socket_.get(); }
  bool awaits_room() const { return awaits_room_; }
  // `action` may give the socket another number.
  void renumber(const std::function<void()>& action);
  uint64_t progress() const { return progress_; }

 private:
  enum class State { Away, Greeting, Up, Failed };

  void dial();
  void drop_socket();
  void hung_up();
  void send_calls();
  bool receive();
  int decode(std::span<const uint8_t> datagram, const std::shared_ptr<PrivateFd>& passed);
  int welcomed(const library::Welcome& welcome);

  Readiness& readiness_;
  Receiver& receiver_;
  const Target target_;
  library::Welcome welcome_{};

  State state_ = State::Away;
  PrivateFd socket_;
  bool redials_ = true, awaits_room_ = false;
  int obstacle_ = MADMUX_E_NO_DAEMON, obstacle_errno_ = 0;
  unsigned hang_ups_ = 0;
  Deadline away_since_ = Clock::now(), next_dial_{};
  uint64_t progress_ = 0;

  CallQueue calls_;
  uint64_t flush_to_ = 0;
  std::deque<library::Range> ranges_;
  madmux_id ranges_end_ = 0;
  uint32_t sure_creates_ = 0;
  library::Bytes outgoing_;
  std::array<uint8_t, library::kDatagramBytesMax> incoming_;
};

}  // namespace madmux::client
