#pragma once

#include "client/call_queue.hpp"
#include "client/denial.hpp"
#include "client/readiness.hpp"
#include "client/socket.hpp"

namespace madmux::client {

// The numbers that the daemon has set aside for a context's new IDs. It allocates nothing.
class IdRanges {
 public:
  void add(const library::Range& range);
  madmux_id next() const { return now_.first < now_.end ? now_.first : 0; }  // 0 if none is left for now
  void use_next();

 private:
  library::Range now_{}, spare_{};
  madmux_id known_end_ = 0;
};

// Carries calls to one daemon, and its answers and events back. The socket outlives a restart of the daemon,
// so nothing is ever sent twice; but the next run may repeat answers and events. It never waits, and has no
// lock.
class Link {
 public:
  class Receiver {
   public:
    virtual ~Receiver() = default;
    virtual void opened(int error) = 0;  // once
    virtual void event_arrived(const library::EventRecord& event,
                               std::shared_ptr<const Attachment> details) = 0;
    virtual void event_withdrawn(uint64_t number) = 0;
    virtual void all_events_withdrawn() = 0;  // those that were not taken will come again, or never
  };

  struct Target {
    SocketPath path{};
    library::Hello hello{};
    std::shared_ptr<PrivateFd> entrance{};  // to knock at, if the path is out of reach
  };

  Link(Readiness& readiness, Receiver& receiver, Target target)
      : readiness_(readiness), receiver_(receiver), target_(std::move(target)) {}

  void dial();
  CallQueue& calls() { return calls_; }
  const CallQueue& calls() const { return calls_; }
  // Sends the calls that have been added, now or as soon as it can.
  void flush();
  // Reads this many datagrams at most, and sends what has room now.
  void advance(size_t datagrams = SIZE_MAX);
  void fail(int error);
  void give_socket_to(PrivateFd& heir);  // and fail

  IdRanges& ids() { return ids_; }
  uint32_t sure_creates() const { return sure_creates_; }

  bool is_up() const { return was_opened_ && !has_failed(); }
  bool has_failed() const { return failure_ != 0; }
  bool was_opened() const { return was_opened_; }
  int obstacle() const;  // why there is no answer; sets errno for MADMUX_E_SYSTEM
  const SocketPath& dialled_path() const { return target_.path; }
  const SocketPath& daemons_path() const { return daemons_path_; }  // as the daemon sees it

  // For a thread that waits: what to poll, and a count that rises whenever it should look again.
  int socket() const { return socket_.get(); }
  bool awaits_room() const { return awaits_room_; }
  uint64_t progress() const { return progress_; }

 private:
  void drop_socket();
  void hung_up();
  void send_calls();
  bool receive();
  int decode(ByteView datagram);
  int welcomed(const library::Welcome& welcome);

  Readiness& readiness_;
  Receiver& receiver_;
  Target target_;
  SocketPath daemons_path_{};

  PrivateFd socket_;
  bool was_opened_ = false, awaits_room_ = false;
  bool found_no_daemon_ = false;  // at the path, and so it has knocked
  int failure_ = 0, failure_errno_ = 0;
  Denial denial_ = Denial::Policy;  // if that is the failure
  unsigned dials_ = 0;
  uint64_t progress_ = 0;

  CallQueue calls_;
  uint64_t flush_to_ = 0;
  IdRanges ids_;
  uint32_t sure_creates_ = 0;
  library::Bytes outgoing_;
  std::array<uint8_t, library::kDatagramBytesMax> incoming_;
};

}  // namespace madmux::client
