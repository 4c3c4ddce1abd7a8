#pragma once

#include <map>
#include <set>

#include "src/config/settings.hpp"
#include "src/core/common/types.hpp"
#include "src/fabric/host_addresses.hpp"

namespace madmux {

// Guests' GIDs must be addresses of the host. Within the managed prefixes this adds and removes them;
// otherwise it tells the operator what is missing.
//
// An address is written to a ledger file before it is added, and only those in the ledger are ever removed.
class AddressKeeper {
 public:
  using Needed = std::map<HostAddress, ClientId>;

  AddressKeeper(const Settings& settings, const HostAddresses& host);

  // `needed` is what guests use now, and `unplaced` what they use on ports whose netdev is not known.
  // Returns whether to call again soon, even if nothing changes.
  bool reconcile(const Needed& needed, const std::set<Gid>& unplaced, Instant now);
  // As of the last reconcile(): addresses that the daemon did not add.
  const std::set<Gid>& host_owned() const { return host_owned_; }
  bool save_ledger();  // if it has changed, or its file has been deleted

 private:
  struct Added {
    unsigned netdev_index = 0;
    ClientId client = kNoClient;  // that needed it last
    Instant unneeded_since = Instant::max();
  };

  void load_ledger();
  void match_ledger_to(const HostAddresses::Listing& present);
  bool is_managed(const Gid& gid) const;
  Result<> add(const HostAddress& address, ClientId client);
  bool provide(const HostAddress& address, ClientId client, Instant now);
  bool remove_unneeded(const Needed& needed, const std::set<Gid>& unplaced, Instant now);

  const Settings& settings_;
  const HostAddresses& host_;
  const std::string boot_id_;
  std::map<HostAddress, Added> ledger_;
  std::string saved_text_;
  std::map<ClientId, size_t> added_for_;    // how many of those each guest has, in this pass
  std::map<HostAddress, Instant> missing_;  // with the time at which to warn, or max() once done
  std::set<Gid> host_owned_;
  unsigned warnings_ = 0;  // in this pass
};

}  // namespace madmux
