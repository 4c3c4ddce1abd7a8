#pragma once

#include <sys/types.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "proto/gid.hpp"
#include "src/core/common/reason.hpp"
#include "src/core/common/types.hpp"

namespace madmux {

struct Limits {
  size_t clients = 16'384;
  size_t gids_per_client = 256;
  size_t connections_per_client = 65'536;
  size_t connections = 1'048'576;
  size_t queued_mads = 16'384;   // for each client, in each direction
  size_t in_flight = 256;        // no setting: programs' messages that one peer has yet to answer
  bool short_of_memory = false;  // no setting: while it is true, nothing new is begun
};

// Whether a client with `queued` MADs may queue another. Past a few, it needs room in all queues together.
constexpr bool has_room_in_queue(size_t queued, size_t limit, size_t in_all_queues) {
  constexpr size_t kAssured = 64, kInAllMax = 1U << 20;
  return queued < limit && (queued < kAssured || in_all_queues < kInAllMax);
}

// How much of `limit` one user may have, who has `own` of `in_all`: seven eighths of what the others leave.
constexpr size_t share_of(size_t limit, size_t own, size_t in_all) {
  const size_t left = limit - std::min(limit, in_all - own);
  return left - left / 8;
}

struct Quota {
  size_t used = 0;
  // Without a number, the user is shut out: it keeps what it has, and gets no more.
  std::optional<size_t> limit = SIZE_MAX;
  bool is_share = false;  // it also gets no more than its share_of() the daemon's table
};

// A user, or one of its clients, that can get no more of something.
struct LimitReached {
  uid_t user = 0;
  ClientId client = kNoClient;
  std::string_view what{};  // "clients", "sockets" or "connections"
  size_t used = 0;
  std::string_view setting{};  // that sets the limit; empty for the user's share of a table
};

class Account;
class Accounts;

// A place in an account, given back on destruction.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept : meter_(std::exchange(other.meter_, nullptr)) {}
  Charge& operator=(Charge other) noexcept {
    std::swap(meter_, other.meter_);
    return *this;
  }
  ~Charge();

  Account& account() const { return meter_->account; }

 private:
  friend Account;
  struct Meter {
    Account& account;
    const Gid* peer = nullptr;
    size_t used = 0;
  };
  explicit Charge(Meter& meter);

  Meter* meter_ = nullptr;
};

// One client's connections. It lasts as long as any charge does, so leaving and coming back gains nothing.
//
// A request is half-open until its RTU comes, and is its sender's to pay for until then. Each peer gets at
// most half of what is left of two pools: twice the client's own limit, and half of the daemon's table.
class Account {
 public:
  Account(Accounts& accounts, ClientId of, uid_t uid);

  Charge charge() { return Charge(connections_); }  // one connection, which the user's quota counts too
  Charge charge_peer(const Gid& peer);              // one half-open request for this client
  Charge hold() { return Charge(holds_); }          // only keeps the account open

  Refusal check_room(const Limits& limits, size_t count = 1) const;
  Refusal check_room_for(const Gid& peer, const Limits& limits) const;
  // For IDs that another account hands over.
  Refusal check_room_to_take(const Account& from, size_t connections, size_t half_open,
                             const Limits& limits) const;
  size_t connections() const { return connections_.used; }
  size_t holds() const { return holds_.used; }
  bool is_shut_out() const { return !quota_.limit; }
  size_t half_open() const { return half_open_; }

  const ClientId client;
  const uid_t user;
  Instant last_teardown{};  // when the router will begin to end the last of its abandoned routes

 private:
  friend Charge;
  void count(Charge::Meter& meter, int change);
  size_t most_connections(const Limits& limits) const;

  Accounts& accounts_;
  Quota& quota_;
  Charge::Meter connections_{*this}, holds_{*this};
  std::map<Gid, Charge::Meter> peers_;
  size_t half_open_ = 0;
};

class Accounts {
 public:
  Charge open(ClientId client, uid_t user) {
    return accounts_.try_emplace(client, *this, client, user).first->second.hold();
  }
  Quota& quota(uid_t user) { return quotas_[user]; }
  size_t size() const { return accounts_.size(); }
  std::vector<LimitReached> limits_reached(const Limits& limits) const;

 private:
  friend Account;
  std::unordered_map<uid_t, Quota> quotas_;
  std::unordered_map<ClientId, Account> accounts_;
  std::map<Gid, size_t> half_open_by_peer_;
  size_t connections_ = 0, half_open_ = 0;
};

}  // namespace madmux
