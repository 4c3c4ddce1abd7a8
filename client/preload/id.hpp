#pragma once

#include <map>

#include "client/preload/abi.hpp"
#include "client/preload/daemon.hpp"
#include "client/preload/neighbours.hpp"

namespace madmux::preload {

// One rdma_cm_id, with the states and errors that it has in Linux. The daemon hears of it only when it takes
// a port. Commands return 0 or an errno. One that is sure to succeed is posted; any other waits for the
// daemon's answer, and lets go of the Device's lock meanwhile.
class Id {
 public:
  Id(Daemon& daemon, Handle handle, madmux_port_space space, madmux_qp_type qp_type)
      : daemon_(daemon), handle_(handle), space_(space), qp_type_(qp_type) {}
  // The ID that a request brings to a listener.
  Id(const Id& listener, Handle handle, madmux_id request, const madmux_info& info);
  Id(const Id&) = delete;

  void destroy();
  bool is_removed() const { return state_ == State::kRemoved; }
  bool is_datagram() const { return qp_type_ == MADMUX_QP_UD; }
  // The daemon has forgotten it.
  void orphan();

  // For a hand-off.
  madmux_id in_daemon() const { return daemon_id_; }
  bool is_idle() const { return state_ == State::kIdle && !daemon_id_; }
  bool can_be_exported() const {
    return state_ == State::kListening || (state_ == State::kConnect && info_.passive && !has_answered_);
  }
  madmux_id disown();  // it is no longer this process's to destroy
  // With 0 it only stands in for the listener of a request.
  void become_listener(madmux_id id, const madmux_info& info);

  int set_option(uint32_t name, const uint8_t* value, size_t size);
  int bind(const Address& address);
  int bind_to_nothing();
  int listen(uint32_t backlog);
  uint32_t backlog() const { return backlog_; }
  int start_resolving(const Address& source, const Address& destination, Clock::time_point deadline,
                      Neighbours& neighbours);
  // Whether it still waits for the next hop, and has to be asked again. Once that answers, the daemon is
  // asked.
  bool awaits_next_hop() const { return state_ == State::kResolving && !asked_daemon_; }
  // These give the event that ends the resolution, if they end it.
  std::optional<rdma_ucm_event_resp> go_on_resolving(Neighbours& neighbours);
  std::optional<rdma_ucm_event_resp> give_up_resolving();
  int resolve_route();
  int set_path(const madmux_path& path);
  int join(client::Membership& membership, const Address& group, bool send_only);

  int connect(const rdma_ucm_connect& command);
  int accept(const rdma_ucm_accept& command);
  int reject(const rdma_ucm_reject& command);
  int notify(uint32_t event);
  int disconnect();
  int qp_attr(uint32_t state, ib_uverbs_qp_attr& attr);
  // What the program is told of one of the daemon's events, if anything.
  std::optional<rdma_ucm_event_resp> translate(const madmux_event& event);
  std::optional<rdma_ucm_event_resp> translate_result(library::Op op, const Daemon::Answer& answer);

  rdma_ucm_query_route_resp query_route() const;
  rdma_ucm_query_addr_resp query_addresses() const;
  rdma_ucm_query_addr_resp query_gids() const;
  std::optional<ib_path_rec_data> query_path() const;

 private:
  enum class State {
    kIdle,
    kBound,
    kListening,
    kResolving,
    kAddressResolved,
    kRouteResolved,
    kConnect,  // From the request until a disconnect, whether or not the connection comes up.
    kDisconnected,
    kRemoved,
  };

  bool has_device() const { return info_.port.port_num != 0; }
  bool has_route() const { return state_ >= State::kRouteResolved; }
  bool has_path() const {
    return has_route() && !(is_datagram() && info_.passive);
  }  // A SIDR_REQ brings none.
  bool is_roce() const { return info_.port.link_layer == MADMUX_LINK_ETHERNET; }
  bool has_connection() const { return state_ >= State::kConnect; }
  madmux_gid peer_gid() const;
  uint64_t service_id(const Address& address) const;
  library::Create creation() const;
  void created(madmux_id id);
  void forget_in_daemon();
  template <typename Body>
  int ask(const Body& body) {
    Daemon::Answer answer;
    return daemon_.ask(Daemon::Call::of(body), answer);
  }
  int ask_for_details(Daemon::Call call, library::Details& details);
  int ask_for_info(Daemon::Call call);
  bool is_known_to_be(madmux_state state) const;
  int look_up_route(library::ResolveBody& wish) const;
  rdma_ucm_event_resp end_resolving(int error);
  int set(madmux_option option, uint64_t value);
  int take_port();
  int local_qp_attr(uint32_t state, ib_uverbs_qp_attr& attr) const;

  Daemon& daemon_;
  const Handle handle_;
  madmux_port_space space_;
  madmux_qp_type qp_type_;
  State state_ = State::kIdle;
  madmux_id daemon_id_ = 0;  // 0 while the daemon does not know it
  std::map<madmux_option, uint64_t> options_;
  Address local_ = wildcard(AF_UNSPEC), remote_ = wildcard(AF_UNSPEC);
  bool has_port_ = false, has_bound_ = false, asked_daemon_ = false, has_answered_ = false;
  uint32_t backlog_ = 0;
  Clock::time_point deadline_;
  madmux_info info_{};
};

}  // namespace madmux::preload
