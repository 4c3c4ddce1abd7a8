#pragma once

#include <memory>

#include "proto/gid.hpp"
#include "src/base/result.hpp"

struct nl_sock;

namespace madmux {

struct HostAddress {
  Gid gid;
  std::string netdev;

  auto operator<=>(const HostAddress&) const = default;
};

// The command with which an operator would do what HostAddresses::add() does.
std::string ip_add_command(const HostAddress& address);

// 0 if there is none. A netdev keeps its index, and its addresses, when it is renamed.
unsigned index_of_netdev(const std::string& name);

// The host's IP addresses, through netlink.
class HostAddresses {
 public:
  static Result<HostAddresses> open();

  Result<> add(const HostAddress& address) const;     // fails if it is there already
  Result<> remove(const HostAddress& address) const;  // succeeds if it is gone already

  // Readable when an address, a link or a qdisc may have changed, until drain_changes(), which says if one
  // has.
  int changes_fd() const;
  bool drain_changes() const;

 private:
  using Socket = std::unique_ptr<nl_sock, void (*)(nl_sock*)>;
  HostAddresses(Socket requests, Socket changes)
      : requests_(std::move(requests)), changes_(std::move(changes)) {}

  Socket requests_, changes_;
};

}  // namespace madmux
