#pragma once

// The benchmark's guests, and the far end of its wire.

#include <madmux/madmux.h>

#include <memory>
#include <optional>

#include "proto/cm.hpp"
#include "proto/qemu_frame.hpp"
#include "tools/bench/subject.hpp"

namespace madmux::bench {

using Clock = std::chrono::steady_clock;

Gid guest_gid(unsigned number);
Gid peer_gid(unsigned number);  // peer 0 answers, and the others are dead

class Guest {
 public:
  Guest(const Subject& subject, unsigned number);  // connects and registers

  void reconnect(const Subject& subject) { socket_ = subject.connect(); }
  Mad make_req(uint32_t id, const Gid& destination) const;
  QemuFrameBytes frame_for(const Mad& mad) const;
  void ask(FrameOp op, const Gid& gid) const;  // to register or unregister it
  void write(const Mad& mad) const;            // and does not wait for the reply
  QemuFrame read() const;
  void read_reply() const;
  Mad read_mad() const;  // skips replies
  int socket() const { return socket_.get(); }
  const Gid& gid() const { return gid_; }

 private:
  unsigned number_;
  Gid gid_;
  std::optional<uint8_t> gid_index_;
  UniqueFd socket_;
};

std::vector<Guest> add_guests(const Subject& subject, unsigned first, unsigned count);

using OwnedContext = std::unique_ptr<madmux_context, void (*)(madmux_context*)>;
OwnedContext open_context(const Subject& subject, uint32_t flags);
void check_call(int result);                // of libmadmux
madmux_address service_at(const Gid& gid);  // with the port that every request names

Envelope read_wire(const Subject& subject);
std::optional<Envelope> try_read_wire(const Subject& subject);
void answer_on_wire(const Subject& subject, const Envelope& asked, const Mad& answer);
void play_listener(const Subject& subject);  // answers the REQs and DREQs that wait on the wire
Mad make_rep_for(const Mad& req, uint32_t id, uint64_t guid);
Mad make_rtu_for(const Mad& rep);

// Establishes connections 1 to `count` between the guest and the wire.
Mad establish(const Subject& subject, const Guest& guest, uint32_t count);  // gives the last REP

}  // namespace madmux::bench
