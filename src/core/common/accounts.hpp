#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>

#include "src/core/common/reason.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

struct Limits {
  size_t clients = 16'384;
  size_t gids_per_client = 256;
  size_t connections_per_client = 65'536;
  size_t connections = 1'048'576;
  size_t queued_mads = 16'384;  // for each client, in each direction
};

// Connections charged to each user. A route stays charged until it is gone, even if its client has left,
// so that reconnecting gains nothing. The router charges for guests, and the CM for programs.
class Accounts {
 public:
  // Without a number, the user is shut out: it keeps what it has, and gets no more.
  void set_limit(AccountId account, std::optional<size_t> connections) {
    accounts_[account].limit = connections;
  }
  bool has_room(AccountId account, size_t count = 1) const {
    const auto found = accounts_.find(account);
    return found == accounts_.end() || found->second.used + count <= found->second.limit.value_or(0);
  }
  // What to call it when this user is refused a connection for lack of room.
  Reason reason_for_refusing(AccountId account) const {
    const auto found = accounts_.find(account);
    return found == accounts_.end() || found->second.limit ? Reason::ConnectionLimit : Reason::UserForbidden;
  }
  void charge(AccountId account) { ++accounts_[account].used; }
  void refund(AccountId account) { --accounts_[account].used; }
  size_t used(AccountId account) const {
    const auto found = accounts_.find(account);
    return found == accounts_.end() ? 0 : found->second.used;
  }

 private:
  struct Balance {
    size_t used = 0;
    std::optional<size_t> limit = SIZE_MAX;
  };
  std::unordered_map<AccountId, Balance> accounts_;
};

}  // namespace madmux
