#pragma once

#include <map>

#include "client/groups.hpp"
#include "client/preload/abi.hpp"
#include "client/preload/event_channel.hpp"
#include "client/preload/neighbours.hpp"
#include "client/preload/service_lookup.hpp"
#include "proto/legal_calls.hpp"

namespace madmux::preload {

// One rdma_cm_id. The daemon hears of it only when it takes a port or resolves, and judges each call that
// waits for an answer. Commands return 0 or the errno that Linux has.
class Id {
 public:
  Id(DaemonLink& daemon, Handle handle, ServedChannel& channel, madmux_port_space space,
     madmux_qp_type qp_type)
      : daemon_(daemon),
        handle_(handle),
        channel_(&channel),
        space_(space),
        qp_type_(qp_type),
        forks_(daemon.forks()) {}
  Id(const Id&) = delete;

  ServedChannel& channel() const { return *channel_; }
  void destroy();  // in the daemon
  void disown();   // it is no longer this process's to destroy
  bool is_removed() const { return is_removed_; }
  bool is_datagram() const { return qp_type_ == MADMUX_QP_UD; }

  // For a hand-off.
  madmux_id in_daemon() const { return daemon_id_; }
  bool is_idle() const { return state_ == MADMUX_STATE_IDLE && !daemon_id_; }
  bool can_be_exported() const {
    return state_ == MADMUX_STATE_LISTENING || state_ == MADMUX_STATE_REQUESTED;
  }
  bool may_be_in_a_child() const { return forks_ != daemon_.forks(); }
  // For a request, it only stands in for the listener, and gets that one event.
  void become_importer(const DaemonLink::Answer& import);
  void become_request(Id& listener, madmux_id request, const library::Details& details);
  void move_to(ServedChannel& channel, uint64_t import);  // once that call has moved it in the daemon

  // Before each command: in Linux an ID is resolved once its event waits, whether or not that has been read.
  void catch_up();
  int set_option(uint32_t name, const uint8_t* value, size_t size);
  int bind(const Address& address);
  int bind(const sockaddr_ib& address);
  int listen(uint32_t backlog);
  int resolve(const Address& source, const Address& destination, uint32_t timeout_ms);
  int resolve(const sockaddr_ib* source, const sockaddr_ib& destination);
  int resolve_service(const Command& command);
  int query_service(const Command& command) const { return services_ ? services_->query(command) : ENOSYS; }
  int resolve_route(uint32_t timeout_ms);
  int set_path(const madmux_path& path);
  // `names` has the group's `uid` and `id` for its events. Leaving withdraws those.
  int join(client::Membership& membership, library::GroupBody& wish, const rdma_ucm_event_resp& names);
  void leave(const library::GroupBody& wish);

  int connect(const rdma_ucm_connect& command);
  int accept(const rdma_ucm_accept& command);
  int reject(const rdma_ucm_reject& command);
  int notify(uint32_t event);
  int disconnect();
  int qp_attr(uint32_t state, ib_uverbs_qp_attr& attr);

  // Queues an event of the preload's own making, by way of the daemon. Erasing its `token` withdraws it.
  int report(const rdma_ucm_event_resp& event, uint32_t& token);
  // Whether the daemon sent this after the ID came to its channel, when it had carried out the call `as_of`.
  bool is_meant(uint64_t as_of) const { return as_of >= arrived_at_; }
  bool is_withdrawn(const madmux_event& event) const;
  // What the program is told of one of the daemon's events, if anything. Responses come with details.
  std::optional<rdma_ucm_event_resp> translate(const library::EventRecord& record,
                                               const library::Details* details);
  const library::Details& details() const { return details_; }

  rdma_ucm_query_route_resp query_route() const;
  rdma_ucm_query_addr_resp query_addresses() const;
  rdma_ucm_query_addr_resp query_gids() const;
  std::optional<ib_path_rec_data> query_path() const;

  uint64_t uid = 0;  // librdmacm's. A request has none, and so no events, until it is accepted.
  uint32_t events_reported = 0;
  std::set<Handle> groups;

 private:
  // librdmacm resolves in steps, and the daemon in one.
  enum class Resolved { kNothing, kAddress, kRoute };
  // For a call that is not waited for, and whose outcome is an event.
  static constexpr uint8_t kWithNote = library::RecordHeader::kQuiet | library::RecordHeader::kNoted;

  struct NativeAddresses {
    sockaddr_ib local, remote;
    uint16_t pkey = 0;  // the local address's, or a service record's
    bool picks_port = false;
  };

  bool takes(library::Op call) const { return library::is_legal(call, state_); }
  // An ID that the daemon does not know is idle, or bound to AF_IB's wildcard.
  int ask(const auto& call) { return daemon_id_ ? daemon_.ask(call) : MADMUX_E_STATE; }
  const madmux_info& info() const { return details_.info; }
  bool has_device() const { return info().port.port_num != 0; }
  bool has_route() const { return resolved_ == Resolved::kRoute; }
  bool has_path() const {
    return has_route() && !(is_datagram() && info().passive);
  }  // A SIDR_REQ brings none.
  bool is_resolving() const { return state_ == MADMUX_STATE_RESOLVED && resolved_ == Resolved::kNothing; }
  bool awaits_route() const { return resolved_ == Resolved::kAddress; }
  bool is_roce() const { return info().port.link_layer == MADMUX_LINK_ETHERNET; }
  bool has_connection() const { return state_ > MADMUX_STATE_RESOLVED; }
  madmux_gid peer_gid() const;
  uint64_t service_id(const Address& address) const;
  int create_in_daemon(uint8_t flags = library::RecordHeader::kQuiet);
  void adopt(madmux_id id);
  void forget_in_daemon();
  void learn(const library::Details& details);
  int ask_for_details(const auto& call) {
    DaemonLink::Answer answer;
    if (daemon_.ask(call, answer) == 0) learn(answer.details);
    return answer.error;
  }
  int set(madmux_option option, uint64_t value);
  int bind(const sockaddr_ib& address, bool needed);
  int take_port();
  int take_service_id(library::Bind bind);
  void name_gids(library::ResolveBody& wish) const;
  void take_native_addresses(const Id* listener);
  void take_local_address();
  int look_up_route(library::ResolveBody& wish) const;
  int wait_for_next_hop(uint32_t timeout_ms);
  int begin_resolving();
  int resolve_now();
  rdma_ucm_event_resp translate_resolution(int error, const library::Details* details);
  rdma_ucm_event_resp end_resolving(int error);
  int resolve_again(library::Resolve resolve);
  int ask_to_resolve(library::Resolve resolve);
  rdma_ucm_event_resp end_routing(int error);
  void post_note(const rdma_ucm_event_resp& event);
  std::optional<rdma_ucm_event_resp> translate_note(const madmux_event& event,
                                                    const library::Details* details);

  DaemonLink& daemon_;
  const Handle handle_;
  ServedChannel* channel_;
  madmux_port_space space_;
  madmux_qp_type qp_type_;
  uint64_t forks_;                          // the process's, when the ID came to its channel
  madmux_state state_ = MADMUX_STATE_IDLE;  // as far as the program's calls and events have shown it
  Resolved resolved_ = Resolved::kNothing;
  madmux_id daemon_id_ = 0;  // 0 while the daemon does not know it
  uint64_t arrived_at_ = 0;  // the number of a call
  std::map<madmux_option, uint64_t> options_;
  Address local_ = wildcard(AF_UNSPEC), remote_ = wildcard(AF_UNSPEC);
  std::optional<NativeAddresses> native_;  // for AF_IB; the two above then have its GIDs
  std::unique_ptr<ServiceLookup> services_;
  bool has_port_ = false, has_bound_ = false, is_removed_ = false;
  bool has_ended_ = false;      // its final event has been read
  library::Details details_{};  // the last that the daemon gave
  client::Deadline learned_at_{};
  bool awaits_answer_ = false;  // they came with a request or response, and nothing has happened since
  std::map<uint32_t, rdma_ucm_event_resp>
      notes_;  // by token; that of a group on InfiniBand serves each of its events
  uint32_t last_token_ = 0, waiting_token_ = 0;  // the second waits for a next hop or a path
};

}  // namespace madmux::preload
