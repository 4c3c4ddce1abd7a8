#pragma once

#include <map>
#include <set>

#include "src/core/core.hpp"
#include "src/server/bulk_brake.hpp"
#include "src/server/fd_store.hpp"
#include "src/server/gatekeeper.hpp"
#include "src/server/guest_credit.hpp"
#include "src/server/guest_socket.hpp"
#include "src/server/inbox.hpp"

namespace madmux {

struct Guest {
  Guest(const GuestRecord& saved, Gatekeeper::Seat its_seat) : record(saved), seat(std::move(its_seat)) {}

  const GuestRecord& record;
  Gatekeeper::Seat seat;
  std::optional<GuestSocket> link{};  // none while it is away, after a restart
  Inbox inbox{};
  GuestCredit credit{};
  BulkBrake::Client bulk{};
  uint64_t mads_sent = 0, mads_received = 0;
  Instant wake_at = Instant::max();
  bool has_registered = false;
  bool ready = false;  // listed for the next delivery round

  const Credentials& credentials() const { return record.credentials; }
};

// The clients that speak QEMU's frames: their requests go to the router, and its MADs to them.
class Guests {
 public:
  Guests(EventLoop& loop, Core& core, Gatekeeper& gatekeeper, RefusalLog& log, FdStore& fd_store,
         const Settings& settings);

  void accept(PortId port, UniqueFd socket);
  Refusal deliver(ClientId receiver, const Envelope& envelope, ClientId sender);
  // Replies to the turn's requests. Written back to back, they cost fewer wake-ups than between the reads.
  void answer();
  // Writes what may be written, and returns when it must run again at the latest.
  Instant advance(Instant now, Instant read_until);
  bool remove(ClientId client);

  void await_restored(Instant now);  // the guests that the core has from before a restart

  const std::map<ClientId, Guest>& all() const { return guests_; }
  const Guest* find(ClientId client) const { return value_in(by_id_, client); }
  std::string describe(ClientId client) const;  // any client, for the log
  bool has_absentees() const { return !away_.empty(); }
  size_t queued_mads() const { return queued_mads_; }

 private:
  Guest* lookup(ClientId client) { return value_in(by_id_, client); }
  Guest& add(ClientId client, Gatekeeper::Seat seat);
  void attach(ClientId client, Guest& guest, UniqueFd socket);
  GuestSocket::Options link_options() const;
  void serve(ClientId client, int events);
  FrameError handle(ClientId client, Guest& guest, const QemuFrame& frame);
  Refusal refuse_frame(ClientId client, const Guest& guest, Reason reason, const Gid& source);
  void brake_if_bulk(ClientId client, Guest& guest, size_t frames);
  void mark_ready(ClientId client, Guest& guest);
  void write_next(ClientId client, Guest& guest, Instant now);
  void set_wake(ClientId client, Guest& guest, Instant at);
  void give_up_on_absentees(Instant now);

  EventLoop& loop_;
  Core& core_;
  Gatekeeper& gatekeeper_;
  RefusalLog& log_;
  FdStore& fd_store_;
  const Settings& settings_;
  DrainWatch drains_;
  std::map<ClientId, Guest> guests_;
  std::unordered_map<ClientId, Guest*> by_id_;  // for the path of a MAD
  std::vector<ClientId> served_, ready_;
  std::set<std::pair<Instant, ClientId>> wakes_;
  size_t queued_mads_ = 0;
  BulkBrake brake_;
  std::set<std::pair<Instant, ClientId>> braked_;  // until then

  // Guests from before the restart, oldest first within a process.
  std::set<std::tuple<ProcessId, PortId, ClientId>> away_;
  Instant away_deadline_{};
  Instant next_away_check_ = Instant::max();
};

}  // namespace madmux
