#pragma once

#include <map>
#include <set>

#include "src/config/settings.hpp"
#include "src/core/common/types.hpp"
#include "src/fabric/host_addresses.hpp"
#include "src/fabric/netdevs.hpp"

namespace madmux {

struct RocePort {
  std::string netdev;  // that it has, or last had
  PortInfo info;       // empty while its device is away

  bool operator==(const RocePort&) const = default;
};
using RocePorts = std::map<PortName, RocePort>;

// Guests' GIDs must be addresses of the host. Within the managed prefixes this adds and removes them;
// otherwise it tells the operator what is missing.
//
// An address is written to a ledger file before it is added, and only those in the ledger are ever removed.
class AddressManager {
 public:
  using GuestGids = std::map<PortName, std::map<Gid, ClientId>>;

  AddressManager(const Settings& settings, const HostAddresses& host);

  // Returns whether to call again soon, even if nothing changes.
  bool reconcile(const GuestGids& gids, const RocePorts& ports, Instant now);
  // As of the last reconcile(): addresses that the daemon did not add.
  const std::set<Gid>& host_owned() const { return host_owned_; }
  const std::set<Gid>& host_sources() const { return host_sources_; }  // among those
  bool save_ledger();  // if it has changed, or its file has been deleted

 private:
  struct Added {
    unsigned netdev_index = 0;
    ClientId client = kNoClient;  // that needed it last
    Instant unneeded_since = Instant::max();
    Instant unlisted_since = Instant::max();  // in the port's GID table
  };
  struct Need {
    ClientId client;
    const PortInfo* port;
  };
  struct Plan {
    std::map<HostAddress, Need> needed;
    std::set<Gid> unplaced;  // in use, but their netdev is not known now
  };

  void note_trouble(const char* verb, const char* remedy);  // with the ledger, by errno
  void load_ledger();
  void match_ledger_to(const Netdevs& netdevs);
  Plan make_plan(const GuestGids& gids, const RocePorts& ports, const Netdevs& netdevs);
  bool has_overstayed(const HostAddress& address, Added& added, const Plan& plan, Instant now) const;
  bool is_managed(const Gid& gid) const;
  Result<> add(const HostAddress& address, const Need& need);
  bool provide(const HostAddress& address, const Need& need, Instant now);
  bool remove_unneeded(const Plan& plan, Instant now);

  const Settings& settings_;
  const HostAddresses& host_;
  const std::string boot_id_;
  std::map<HostAddress, Added> ledger_;
  std::string saved_text_;
  bool is_loaded_ = false, is_in_trouble_ = false;
  std::map<ClientId, size_t> added_for_;    // how many of those each guest has, in this pass
  std::map<HostAddress, Instant> missing_;  // with the time at which to warn, or max() once done
  std::set<Gid> host_owned_, host_sources_;
  std::set<Gid> misplaced_;  // whose named netdev will not do, as has been said
  unsigned warnings_ = 0;    // in this pass
};

}  // namespace madmux
