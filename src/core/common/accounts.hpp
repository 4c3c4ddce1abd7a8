#pragma once

#include <sys/types.h>

#include <unordered_map>
#include <utility>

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

// Whether a client with `queued` MADs may queue another. Past a few, it needs room in all queues together.
constexpr bool has_room_in_queue(size_t queued, size_t limit, size_t in_all_queues) {
  constexpr size_t kAssured = 64, kInAllMax = 1U << 20;
  return queued < limit && (queued < kAssured || in_all_queues < kInAllMax);
}

struct Quota {
  size_t used = 0;
  // Without a number, the user is shut out: it keeps what it has, and gets no more.
  std::optional<size_t> limit = SIZE_MAX;

  bool has_room(size_t count = 1) const { return used + count <= limit.value_or(0); }
  Reason reason_for_refusing() const { return limit ? Reason::ConnectionLimit : Reason::UserForbidden; }
};

class Account;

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
    Quota* quota = nullptr;
    size_t used = 0;
  };
  explicit Charge(Meter& meter);

  Meter* meter_ = nullptr;
};

// One client's connections. It lasts as long as any charge does, so leaving and coming back gains nothing.
class Account {
 public:
  using Book = std::unordered_map<ClientId, Account>;
  Account(Book& book, ClientId of, uid_t uid, Quota& quota)
      : client(of), user(uid), book_(book), connections_{*this, &quota}, holds_{*this} {}

  Charge charge() { return Charge(connections_); }  // one connection, which the user's quota counts too
  Charge hold() { return Charge(holds_); }          // only keeps the account open
  size_t connections() const { return connections_.used; }
  const Quota& quota() const { return *connections_.quota; }

  const ClientId client;
  const uid_t user;
  Instant last_teardown{};  // when the router will begin to end the last of its abandoned routes

 private:
  friend Charge;
  Book& book_;
  Charge::Meter connections_, holds_;
};

class Accounts {
 public:
  Charge open(ClientId client, uid_t user) {
    return accounts_.try_emplace(client, accounts_, client, user, quota(user)).first->second.hold();
  }
  Quota& quota(uid_t user) { return quotas_[user]; }
  size_t size() const { return accounts_.size(); }

 private:
  std::unordered_map<uid_t, Quota> quotas_;
  Account::Book accounts_;
};

inline Charge::Charge(Meter& meter) : meter_(&meter) {
  ++meter.used;
  if (meter.quota) ++meter.quota->used;
}

inline Charge::~Charge() {
  if (!meter_) return;
  --meter_->used;
  if (meter_->quota) --meter_->quota->used;
  Account& of = account();
  if (of.connections_.used + of.holds_.used == 0) of.book_.erase(ClientId{of.client});
}

}  // namespace madmux
