#pragma once

#include <set>

#include "src/base/process.hpp"
#include "src/base/result.hpp"
#include "src/config/settings.hpp"
#include "src/core/router/router.hpp"
#include "src/server/refusal_log.hpp"

namespace madmux {

// Applies the policy: who may connect, how often, and which GIDs they may register. Its refusals are
// counted and logged.
class Gatekeeper {
 public:
  // A client's place under the limits, given back on destruction.
  class Seat {
   public:
    // A program's event channel or door is `dependent`, and does not count as a client.
    Seat(Gatekeeper& gate, const Credentials& credentials, bool dependent = false);
    Seat(Seat&& other) noexcept
        : gate_(std::exchange(other.gate_, nullptr)),
          user_(other.user_),
          is_dependent_(other.is_dependent_) {}
    ~Seat();

   private:
    Gatekeeper* gate_;
    uid_t user_;
    bool is_dependent_;
  };

  Gatekeeper(const Settings& settings, Router& router, RefusalLog& log);

  // For a new socket. A client that was admitted before a restart gets its Seat by construction.
  tl::expected<Seat, Reason> admit(const Credentials& credentials);
  tl::expected<Seat, Reason> admit_dependent(const Credentials& credentials, bool client_has_room);
  void refuse_for_lack_of_descriptors();
  Refusal register_gid(ClientId client, PortId port, const Credentials& credentials, const Gid& gid);

  void settings_changed();
  void set_short_of_memory(bool is_short);
  // Addresses that the host has and the daemon did not add, and those of them that it sends from.
  void set_host_addresses(const std::set<Gid>& all, const std::set<Gid>& sources) {
    host_addresses_ = all;
    host_sources_ = sources;
  }
  size_t clients() const { return clients_; }
  std::vector<LimitReached> limits_reached() const;

 private:
  struct User {
    size_t clients = 0, dependents = 0;
    Credentials latest{};
  };
  const PolicyRule* rule_for(const Credentials& credentials) const;
  tl::unexpected<Reason> refuse(const Credentials& credentials, Reason reason);
  bool gets_a_share(uid_t user) const;
  bool has_room(uid_t user, bool for_dependent) const;
  void apply_quota(const Credentials& user);
  Refusal check_gid(ClientId client, PortId port, const Credentials& credentials, const Gid& gid) const;

  const Settings& settings_;
  Router& router_;
  RefusalLog& log_;
  std::map<uid_t, User> users_;
  std::set<Gid> host_addresses_, host_sources_;
  size_t clients_ = 0, dependents_ = 0;
  bool short_of_memory_ = false;
};

}  // namespace madmux
