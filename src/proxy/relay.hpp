#pragma once

#include "src/proxy/cm_id.hpp"
#include "src/proxy/owner_socket.hpp"
#include "src/proxy/queue_pair.hpp"
#include "src/proxy/receiver.hpp"
#include "src/proxy/sender.hpp"

namespace madmux::proxy {

// A connection's data path, from the moment before its handshake to its last message.
class Relay {
 public:
  Relay(CmId& id, const madmux_socket_info& info);  // makes the QP, and posts the receives
  ~Relay() { qp_.destroy(); }                       // before the memory that it uses

  // For the side that connects, which learns its READ depth from the peer's answer.
  void establish(const madmux_socket_info& agreed);
  // Returns when the connection has ended, and the owner has been given all that came before. True if the
  // peer has yet to answer the disconnect.
  bool run(OwnerSocket& owner);

 private:
  void turn(int socket);
  void wait(int socket);
  void handle(const CmEvent& event);
  bool is_over() const;
  int stop();
  void drain(OwnerSocket& owner);

  CmId& id_;
  madmux_socket_info info_;
  QueuePair qp_;
  Regions regions_;
  Receiver receiver_;
  Sender sender_;
  std::vector<pollfd> watched_;
  Deadline linger_until_, verdict_by_;
  bool is_established_ = false, is_disconnected_ = false, is_readable_ = false, has_notified_ = false;
  int error_ = 0;
};

}  // namespace madmux::proxy
