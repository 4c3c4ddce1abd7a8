#pragma once

#include "src/core/back_ends.hpp"
#include "src/core/format1.hpp"
#include "src/core/library/conversations.hpp"

namespace madmux {

// Everything that leaves the core, other than saved records. None of these may call back into it, except its
// const members; register_gid() applies the policy, and then asks the router.
class CoreOutputs : public cm::ContextEvents {
 public:
  // `sender` is the local client that sent it, or kNoClient for the fabric and the daemon.
  virtual Refusal deliver(ClientId guest, const Envelope& envelope, ClientId sender) = 0;
  virtual Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) = 0;
  virtual void observe(const Observation& observation) = 0;
  virtual Refusal register_gid(ClientId raw_client, PortId port, const Credentials& who, const Gid& gid) = 0;
  virtual void guest_lease_changed(uint32_t lease) = 0;
};

struct GuestRecord {
  PortId port = 0;
  Credentials credentials{};
  Instant since{};

  static void members(auto& io, auto& self) {
    auto& who = self.credentials;
    io(self.port, who.process.pid, who.process.start_ticks, who.uid, saved_groups(who), self.since);
  }
};

// The router, what programs own and the handshake, joined, saved and restored. It does no I/O and reads no
// clock: messages and the time go in; sends, records and a deadline come out.
class Core : private RouterOutputs, private cm::ContextEvents, private cm::IdLifecycle {
 public:
  struct SaveCursor {
    size_t table = 0;
    uint64_t key = 0;
  };

  // `secret` keys hash tables and the numbers that are picked. State from another `boot` has no live client.
  Core(CoreOutputs& outputs, RecordSink& records, uint64_t secret, std::string boot);

  Router& router() { return router_; }  // for MADs, GIDs, limits and counters
  const Router& router() const { return router_; }
  PortId port_named(const PortName& name);  // adds it if need be; ports are never removed
  const std::map<uint64_t, PortName>& port_names() const { return port_names_.all(); }
  void set_port(PortId port, PortInfo info);

  ClientId add_guest(PortId port, Credentials who, Instant now);
  void remove_guest(ClientId guest, Instant now);
  const std::map<ClientId, GuestRecord>& guests() const { return guests_.all(); }

  ClientId open_context(Credentials who, Instant now);  // a program's; its calls open the others
  void close_context(ClientId context, Instant now);    // advance() goes on with that if it has many IDs
  void abandon_context(ClientId context, Instant now);  // see Programs::abandon()
  // Whether a port of a closed context may still be taken, here or in the kernel's CM.
  bool is_releasing(ClientId context) const {
    return programs_.contexts.find_closing(context) || kernel_.claims().is_releasing(context);
  }
  // See library::Conversations. Collect after each of the first two, and when events are waiting.
  void welcome(ClientId program, const library::Welcome& welcome, Instant now);
  library::Verdict call(ClientId program, std::span<const uint8_t> batch, const library::Passed& passed,
                        Instant now, library::IfPortTaken if_taken = library::IfPortTaken::StopIfEnding);
  std::vector<library::Bytes> collect(ClientId context, size_t events = SIZE_MAX) {
    return conversations_.collect(context, events);
  }
  void neighbour_found(uint32_t netdev, const Gid& neighbour, Instant now);
  struct Move {
    uint64_t from, last;  // MACs; the second is 0 for none
    Instant last_at;
    bool is_one = true;  // or else there were others between the two
  };
  using Moves = std::map<std::pair<uint32_t, Gid>, Move>;  // by netdev and neighbour
  void neighbours_moved(const Moves& moves, Instant now);  // this looks at every ID
  void path_found(const kernel::PathQuery& query, const kernel::PathAnswer& answer, Instant now);
  std::set<uint64_t> take_group_changes(Instant now) { return programs_.memberships.take_changes(now); }
  void group_answered(uint64_t key, uint32_t error, const madmux_group& way, Instant now);
  const cm::Programs& programs() const { return programs_; }
  const RawEndpoints& raw_endpoints() const { return raw_; }
  const cm::Endpoint* endpoint_on(const Route& route) const { return handshake_.endpoint_on(route); }

  size_t send_queue_limit(ClientId sender) const;  // how many of its MADs may wait for a port

  // The kernel's CM, in one transaction: see kernel::BackEnd.
  void in_kernel(Instant now, const std::function<void(kernel::BackEnd&)>& work);
  size_t connections() const { return router_.routes().size() + kernel_.handshake().live(); }
  const kernel::BackEnd& kernel() const { return kernel_; }
  // Whether calls that gave library::Verdict::Waiting should be made again.
  bool take_verdicts() {
    return kernel_.claims().take_verdicts() || paths().take_verdicts() ||
           programs_.contexts.take_verdicts() || programs_.memberships.take_verdicts();
  }
  bool take_freed_port() { return kernel_.claims().take_freed_port(); }  // the same for Verdict::PortEnding
  kernel::Paths& paths() { return kernel_.paths(); }
  void end_connection(const cm::Endpoint& end, Instant now);  // for the operator, or if its QP has gone

  // Does a bounded amount of work. Call it again while next_deadline() is not in the future.
  // Only timers up to `read_until` expire: what has arrived since may still be unread.
  void advance(Instant now, Instant read_until);
  void advance(Instant now) { advance(now, now); }
  Instant next_deadline() const;

  // Records go in by table, in kRestoreOrder, and then by key. These fail only for a flaw in what the whole
  // daemon depends on, and the core is then of no use. Any other flawed record is discarded, and its client
  // is dropped as if it had died. Restored guests are away until the router is told otherwise.
  Restored restore(const SavedRecord& record, uint32_t version, Instant now);
  bool is_of_this_boot() const { return same_boot_; }  // or else restore() has left records out
  Restored finish_restore(Instant now);
  const Flaws& discarded() const { return discarded_; }  // the first of each client, and those of none
  bool save_some(SaveCursor& cursor);  // puts some of the live records again; false at the end

 private:
  struct DaemonRecord {
    std::string boot;
    ClientId next_client = kFirstClientId;
    static void members(auto& io, auto& self) { io(self.boot, self.next_client); }
  };
  struct PayerRecord {
    ClientId context = kNoClient;
    uid_t user = 0;
    static void members(auto& io, auto& self) { io(self.context, self.user); }
  };

  Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope, ClientId sender) override;
  Refusal transmit(PortId port, const Envelope& envelope, ClientId sender) override;
  Admission admit(PortId port, const Envelope& request) override;
  bool host_is_bound_to(PortId port, const Gid& gid) const override;
  void observe(const Observation& observation) override { outputs_.observe(observation); }
  void route_ended(const Route& route, const Lease& lease) override;
  void route_failed(const Route& route, const Lease& lease, const Failure& failure) override;
  void lease_changed(uint32_t id, const Lease& lease) override;
  void lease_removed(uint32_t id, const Lease& lease) override;
  void route_changed(RouteId id, const Route& route) override;
  void route_charged(RouteId id, const Account& program) override;
  void route_removed(RouteId id) override;

  void events_waiting(ClientId context) override { waiting_.push_back(context); }
  void context_closed(ClientId context) override;
  void refused(Reason reason, const cm::Context& context) override;
  void attempt_failed(const Attempt& attempt, const Failure& failure) override;
  void request_refused(const Attempt& attempt, Reason reason) override {
    outputs_.request_refused(attempt, reason);
  }

  void id_changed(const cm::Endpoint& end) override;
  void id_moved(const cm::Endpoint& end, ClientId from) override;
  void id_closed(const cm::Endpoint& end) override;
  void id_erased(const cm::Endpoint& end) override;

  // What one transaction changes is saved as one batch, and a program hears of an event only after that.
  void transact(Instant now, const std::function<void()>& work);
  ClientId new_client_id() { return daemon_.edit(0).next_client++; }
  template <typename Value>
  void save(Table table, uint32_t id, const Value& value);
  std::optional<uint64_t> save_some_of_router(Table table, uint64_t first);

  bool decode_into_table(const SavedRecord& record, uint32_t version);
  void restore_lease(const SavedRecord& record, uint32_t version);
  void restore_route(const SavedRecord& record, uint32_t version, Instant now);
  ClientId client_behind(ClientId router_client) const;
  Restored link_clients(Instant now);
  void check_clients();
  void link_payers();
  void drop_clients();

  CoreOutputs& outputs_;
  RecordSink& records_;
  const std::string boot_;
  Encoder encoder_;
  Instant now_{};
  SavedTables tables_;
  SavedMap<DaemonRecord> daemon_;
  SavedMap<PortName> port_names_;
  SavedMap<GuestRecord> guests_;
  SavedMap<PayerRecord> payers_{tables_, Table::Payer};  // by route
  cm::Numbers numbers_;
  Router router_;
  cm::MadHandshake handshake_;
  BackEnds back_ends_;
  cm::Programs programs_;
  kernel::BackEnd kernel_;
  RawEndpoints raw_;
  library::Conversations conversations_;
  std::vector<ClientId> waiting_;

  std::optional<Format1> format1_{tables_};  // until the clients are linked
  bool same_boot_ = false;
  Flaws discarded_;
};

}  // namespace madmux
