#pragma once

#include <map>

#include "client/combined.hpp"
#include "client/preload/abi.hpp"
#include "client/preload/neighbours.hpp"

namespace madmux::preload {

// One rdma_cm_id, with the states and errors that it has in Linux. The daemon hears of it only when it takes
// a port. Commands return 0 or an errno.
class Id {
 public:
  Id(madmux_context* context, madmux_port_space space, madmux_qp_type qp_type)
      : context_(context), space_(space), qp_type_(qp_type) {}
  // The ID that a request brings to a listener.
  Id(const Id& listener, const madmux_event& request);
  Id(const Id&) = delete;
  ~Id();

  // 0 while the daemon does not know it.
  madmux_id daemon_id() const { return daemon_id_; }
  bool is_removed() const { return state_ == State::kRemoved; }
  bool is_datagram() const { return qp_type_ == MADMUX_QP_UD; }
  // The daemon has forgotten it.
  void orphan();

  int set_option(uint32_t name, const void* value, size_t size);
  int bind(const Address& address);
  int bind_to_nothing();
  int listen(uint32_t backlog);
  uint32_t backlog() const { return backlog_; }
  int start_resolving(const Address& source, const Address& destination, Clock::time_point deadline,
                      Neighbours& neighbours);
  // The event that ends the resolution, or nothing while the next hop may still answer.
  std::optional<rdma_ucm_event_resp> finish_resolving(Neighbours& neighbours);
  int resolve_route();
  int set_path(const madmux_path& path);

  int connect(const rdma_ucm_connect& command);
  int accept(const rdma_ucm_accept& command);
  int reject(const rdma_ucm_reject& command);
  int notify(uint32_t event);
  int disconnect();
  int qp_attr(uint32_t state, ib_uverbs_qp_attr& attr);
  // What the program is told of one of the daemon's events, if anything.
  std::optional<rdma_ucm_event_resp> translate(const madmux_event& event);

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
  int create();
  int set(madmux_option option, uint64_t value);
  int take_port();
  int refresh();
  int local_qp_attr(uint32_t state, ib_uverbs_qp_attr& attr) const;

  madmux_context* context_;
  const madmux_port_space space_;
  const madmux_qp_type qp_type_;
  State state_ = State::kIdle;
  madmux_id daemon_id_ = 0;
  std::map<madmux_option, uint64_t> options_;
  Address local_ = wildcard(AF_UNSPEC), remote_ = wildcard(AF_UNSPEC);
  bool has_port_ = false;
  uint32_t backlog_ = 0;
  Clock::time_point deadline_;
  madmux_info info_{};
  library::QpAttrs fetched_attrs_{};
};

}  // namespace madmux::preload
