#pragma once

// Multicast on RoCE needs no MAD and so no daemon: the group's address gives its GID, and the host joins by
// IGMP or MLD for as long as a socket of the program is a member. On InfiniBand the daemon joins.

#include <map>
#include <set>

#include "client/private_fd.hpp"
#include "proto/library.hpp"

namespace madmux::client {

constexpr int kAskDaemon = INT32_MAX;  // a result: its Join is needed

class Membership {
 public:
  explicit Membership(bool is_heritable = false) : socket_(is_heritable) {}

  // `details` are those of the ID that joins. 0 or an enum madmux_error.
  int join(const library::Details& details, const madmux_address& group, bool send_only);
  const madmux_group& group() const { return group_; }

 private:
  madmux_group group_{};
  PrivateFd socket_;
};

// The memberships of one context's IDs. Any thread may use it.
class Groups {
 public:
  int join(madmux_id id, const library::Details& details, const madmux_address& address, bool send_only,
           madmux_group& group);
  int leave(madmux_id id, const madmux_address& address);
  // From the moment that a join gives kAskDaemon, since the daemon may join whether or not that is repeated.
  bool is_by_daemon(madmux_id id, const madmux_address& address);
  void leave_all(madmux_id id);

 private:
  using Key = std::pair<madmux_id, std::array<uint8_t, sizeof(in6_addr)>>;
  static Key key_of(madmux_id id, const madmux_address& address);

  std::mutex mutex_;
  std::map<Key, Membership> memberships_;
  std::set<Key> asked_;
};

}  // namespace madmux::client
