#pragma once

#include <deque>
#include <unordered_map>

#include "src/cm/bindings.hpp"
#include "src/cm/messages.hpp"
#include "src/cm/request_window.hpp"
#include "src/core/common/codec.hpp"
#include "src/core/router/router.hpp"
#include "src/state/saved_state.hpp"

namespace madmux::cm {

// Everything that leaves the CM, other than through the router. None of these may call back into it.
class Outputs {
 public:
  virtual ~Outputs() = default;

  virtual void events_waiting(ClientId context) = 0;  // it had none before
  virtual void context_removed(ClientId context) = 0;
  virtual ClientId new_client_id() = 0;
  virtual Refusal register_gid(ClientId client, PortId port, const Credentials& who, const Gid& gid) = 0;
  virtual void refused(Reason reason, const Context& context) = 0;  // for the log; it is counted already

  // For saving state. The records of a batch, the router's among them, must be restored all or none.
  virtual void begin_batch() {}
  virtual void end_batch() {}
  virtual void put(Table /*table*/, uint64_t /*key*/, std::span<const uint8_t> /*value*/) {}
  virtual void erase(Table /*table*/, uint64_t /*key*/) {}
};

struct Limits {
  size_t ids_per_context = 65'536;
  size_t ids = 1'048'576;
  size_t queued_mads = 16'384;  // for a context's raw endpoints together
};

// The connection manager for programs, and the router's host client. The library's requests, MADs and the
// time go in; replies, MADs and a deadline come out.
class Cm {
 public:
  // `secret` keys the IDs, PSNs and ports that it picks. Saved state overrides it.
  Cm(Router& router, Outputs& outputs, uint64_t secret, Limits limits = {});
  void set_limits(const Limits& limits) { limits_ = limits; }

  // `key.context` comes from Outputs::new_client_id().
  void open_context(const library::Key& key, library::ContextRole role, Credentials who, Instant now);
  // Ends its IDs; advance() goes on with that if there are many.
  void close_context(ClientId context, Instant now);
  // Anything but a Hello. The request may be hostile.
  library::Reply call(ClientId context, const library::Request& request, Instant now);

  // For RouterOutputs. What is delivered is acted on in the next advance().
  Admission admit(PortId port, const Envelope& request) const;
  Refusal deliver(ClientId receiver, PortId port, const Envelope& envelope);
  bool is_tied_to(PortId port, const Gid& gid) const { return ties_.contains({port, gid}); }
  void ports_changed() { ports_changed_ = true; }

  // Does a bounded amount of work. Call it again while next_deadline() is not in the future.
  void advance(Instant now);
  Instant next_deadline() const;

  // Records go in by table and key, after the router's ports and before its leases; finish_restore() comes
  // after the router's. False means that the state contradicts itself.
  bool restore(const SavedRecord& record);
  void finish_restore(Instant now);
  // Puts a few hundred live records, from `cursor` on (0 at first). False at the end.
  bool save_some(uint64_t& cursor);

  const std::map<ClientId, Context>& contexts() const { return contexts_; }
  const Context* find_context(ClientId context) const;  // null once it is closing
  const std::map<Id, Endpoint>& endpoints() const { return endpoints_; }
  const std::set<Id>& listeners() const { return listeners_; }
  const std::set<Id>& sessions() const { return sessions_; }
  const std::map<ClientId, Id>& raw_clients() const { return raw_clients_; }
  const Endpoint* endpoint_of(const Route& route) const;  // for a route of kHostClient; may be null
  bool is_empty() const;                                  // no table holds anything but contexts

 private:
  using Request = library::Request;
  using Reply = library::Reply;
  struct Mail {
    PortId port;
    Envelope envelope;
  };
  // A route that the router winds down for a destroyed ID, and that stays charged until it is gone.
  struct Lingering {
    RouteId route;
    Instant created;
    AccountId account;
    ClientId context;
  };

  // cm.cpp: turns, and the tables of endpoints
  void begin_turn(Instant now);
  void end_turn();
  void touch(const Endpoint& endpoint) { changed_endpoints_.insert(endpoint.id); }
  Endpoint* find(Id id);
  const PortInfo* port_of(const Endpoint& endpoint) const;
  bool has_room(const Context& context) const;
  Error refuse_for_room(const Context& context);
  Error refuse(Reason reason, const Context& context, Error error);
  Endpoint& add_endpoint(Context& owner);
  void tie(Endpoint& endpoint, PortId port, const madmux_path& path);
  void untie(const Endpoint& endpoint);
  void set_deadline(Endpoint& endpoint, Instant deadline);
  void index_live(const Endpoint& endpoint);
  void unindex_live(const Endpoint& endpoint);
  uint32_t psn_of(const Endpoint& endpoint) const;
  uint32_t pick_comm_id(const Endpoint& endpoint) const;
  void review_ports();

  // cm_calls.cpp: a program's requests, up to the point where MADs flow
  Error dispatch(Context& context, const Request& request, Reply& reply);
  Error dispatch_on(Endpoint& endpoint, const Request& request, Reply& reply);
  Error describe_port(const Request& request, Reply& reply) const;
  Error describe_qp(const Endpoint& endpoint, const Request& request, Reply& reply) const;
  Error create(Context& context, const Request& request, Reply& reply);
  Error set_option(Endpoint& endpoint, uint32_t option, uint64_t value);
  Error bind(Endpoint& endpoint, const library::BindBody& wish);
  Error claim_service(Endpoint& endpoint, Address& local, const Gid& remote, uint64_t service_id);
  void release_service(Endpoint& endpoint);
  Error listen(Endpoint& endpoint, uint32_t backlog);
  Error resolve(Endpoint& endpoint, const library::ResolveBody& wish);

  // cm_events.cpp: telling programs
  uint64_t place_in_queue(uint64_t number) const;
  void emit(Endpoint& endpoint, const Event& event);
  void queue_event(uint64_t number, Endpoint& endpoint, const Event& event);
  void unqueue_event(Endpoint& endpoint, uint64_t number);
  void forget_event(uint64_t number);
  Error take_event(Context& context, Reply& reply);
  void return_event(Context& context, uint64_t sequence);
  void forget_taken_event(Context& context);

  // cm_handshake.cpp: what this end sends, and its timers
  Refusal send(const Endpoint& endpoint, const Mad& mad);
  Error check_params(const Endpoint& endpoint, const madmux_conn_params& params, Kind kind) const;
  Error prepare_request(Endpoint& endpoint, const madmux_conn_params& params);
  void start_request(Endpoint& endpoint);
  Error connect(Endpoint& endpoint, const madmux_conn_params& params);
  Error accept(Endpoint& endpoint, const madmux_conn_params& params);
  Error reject(Endpoint& endpoint, const madmux_reject_params& params);
  bool has_lost_route(Endpoint& endpoint);
  Error establish(Endpoint& endpoint, bool with_event = true);
  Error disconnect(Endpoint& endpoint);
  void send_rtu(const Endpoint& endpoint);
  void begin_retries(Endpoint& endpoint, State state);
  void send_and_wait(Endpoint& endpoint);
  RouteId route_of(const Endpoint& endpoint) const;
  bool wait_for_program(Endpoint& endpoint);
  void time_out(Endpoint& endpoint);
  void enter_timewait(Endpoint& endpoint);
  void end_connection(Endpoint& endpoint, uint32_t status);
  void fail(Endpoint& endpoint, Event event);
  void close(Endpoint& endpoint, Event event);

  // cm_inbound.cpp: what the peer sends
  Endpoint* find_listener(PortId port, const Envelope& request) const;
  void receive(const Mail& mail);
  void receive_request(const Mail& mail, Kind kind);
  void open_request(Endpoint& listener, const Mail& mail);
  bool end_stale_connection(const QpName& peer);
  void receive_rep(Endpoint& endpoint, const Mad& mad);
  void receive_mra(Endpoint& endpoint, const Mad& mad);
  void receive_dreq(Endpoint& endpoint, const Mad& mad);

  // cm_ownership.cpp: ending IDs, and handing them on
  void destroy(Endpoint& endpoint);
  Error ignore_request(Endpoint& endpoint);
  void destroy_alone(Endpoint& endpoint);
  void tell_peer(Endpoint& endpoint);
  void review_lingering_routes();
  void begin_closing(Context& context);
  void continue_closing();
  Context* find_parcel(const library::Key& key);
  Error export_id(Endpoint& endpoint, const library::Key& parcel_key);
  Error import_id(Context& context, const library::Key& parcel_key, Reply& reply);
  void move(Endpoint& endpoint, Context& to);

  // cm_sessions.cpp
  Error add_channel(Endpoint& session, const Request& request, Reply& reply);
  void discard_unstarted_channels(Endpoint& session);
  void start_channels(Endpoint& session);
  void channel_responded(Endpoint& session);
  Error establish_session(Endpoint& session);
  Error disconnect_session(Endpoint& session);
  void undo_joining(Endpoint& session, const Endpoint* culprit, Event cause);
  void channel_ended(Endpoint& session);

  // cm_raw.cpp
  Error create_raw(Context& context, const Request& request, Reply& reply);
  Error call_raw(Endpoint& endpoint, const Request& request);
  Refusal deliver_raw(Endpoint& endpoint, const Envelope& envelope);

  // cm_saving.cpp
  void save_changes();
  void save(const Context& context);
  void save(const Endpoint& endpoint);
  void save(uint64_t number, const Event& event);
  void save_counters();
  bool restore_context(const SavedRecord& record);
  bool restore_endpoint(const SavedRecord& record);
  bool restore_event(const SavedRecord& record);
  bool adopt_restored(Endpoint& endpoint);

  static constexpr size_t kStepsPerTurn = 256;

  Router& router_;
  Outputs& outputs_;
  Limits limits_;
  uint64_t secret_;
  KeyedHash hash_;
  Instant now_{};
  uint64_t next_number_ = 1;  // of endpoints and events alike

  std::map<ClientId, Context> contexts_;
  std::set<ClientId> closing_contexts_;
  std::map<Id, Endpoint> endpoints_;
  std::map<uint64_t, Event> events_;
  std::set<Id> listeners_, sessions_;
  std::map<ClientId, Id> raw_clients_;
  Bindings bindings_;
  std::map<std::pair<PortId, Gid>, size_t> ties_;  // how many unfinished endpoints depend on each address

  // Of live connections.
  std::map<uint32_t, Id> by_comm_id_;
  std::map<std::pair<bool, uint32_t>, Id> by_requester_;  // SIDR or not, and the peer's comm ID
  std::map<QpName, Id> by_own_qp_, by_peer_qp_;

  std::set<std::pair<Instant, Id>> timers_;
  RequestWindow window_;
  std::deque<Mail> mail_;  // emptied in every turn
  std::multimap<Instant, Lingering> lingering_;
  bool ports_changed_ = false;

  std::set<Id> changed_endpoints_;
  std::set<ClientId> changed_contexts_;
  uint64_t saved_number_ = 0;
  Encoder encoder_;
};

}  // namespace madmux::cm
