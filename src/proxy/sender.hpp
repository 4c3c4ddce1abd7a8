#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "src/proxy/regions.hpp"

namespace madmux::proxy {

// Carries the owner's messages and commands from its socket to the send queue, in their order. It reads only
// what it has room for, so a peer that stalls fills the socket, and the owner's send() waits.
class Sender {
 public:
  Sender(ibv_qp& qp, const madmux_socket_info& info, Regions& regions);

  void read(int socket, size_t most);
  // Goes on with what read() had to leave until transfers were done.
  void take_held();
  void post();
  void collect();
  void stop() { held_.clear(); }

  bool can_read() const;
  // Whether anything depends on the next completion. If not, it can wait until the thread wakes anyway.
  bool awaits_completion() const;
  // The input has ended, or had a bad command, and all that came before has reached the peer.
  bool has_finished() const { return input_ended_ && queue_.empty(); }
  bool has_transfers() const { return transfers_ > 0; }
  uint64_t completed() const { return first_id_; }
  int input_error() const { return input_error_; }
  int error() const { return error_; }

 private:
  // One work request.
  struct Work {
    ibv_wr_opcode opcode;
    ibv_sge local;
    uint32_t value = 0;  // immediate data, or the key to invalidate
    madmux_buffer remote{};
    std::optional<size_t> buffer{};  // of a SEND
    std::shared_ptr<const RegionMemory> memory{};
    uint64_t cookie = 0, tag = 0;
    bool ends_transfer = false, is_done = false;
  };

  struct Datagram {
    size_t buffer, length;
    int flags;
    bool is_end;
    UniqueFd descriptor;
  };

  bool must_wait(const Datagram& datagram);
  void take(size_t buffer, ByteView datagram, UniqueFd descriptor);
  void add_send(size_t buffer, ByteView message, const Command& command);
  void add_transfer(uint64_t cookie, const Command& command, ByteView body);
  ibv_send_wr request_for(Work& work, uint64_t id);
  void retire(const Work& work);

  ibv_qp& qp_;
  const madmux_socket_info& info_;
  Regions& regions_;
  Buffers buffers_;
  std::vector<size_t> free_buffers_;
  std::deque<Datagram> held_;  // Their buffers count as free, so nothing is read while any is here.
  std::deque<Work> queue_;     // the first `posted_` are in the send queue
  size_t posted_ = 0, posted_reads_ = 0, transfers_ = 0;
  uint64_t first_id_ = 0;
  bool has_seen_end_ = false, input_ended_ = false;
  int input_error_ = 0, error_ = 0;
};

}  // namespace madmux::proxy
