#include "src/daemon/address_manager.hpp"

#include <unistd.h>

#include <fstream>
#include <sstream>

#include "src/base/log.hpp"
#include "src/base/process.hpp"
#include "src/base/text.hpp"
#include "src/fabric/address_placement.hpp"
#include "src/state/address_ledger.hpp"
#include "src/state/saved_state.hpp"

namespace madmux {
namespace {

using namespace std::chrono_literals;

// libvirt adds an address shortly after the guest registers it.
constexpr Duration kGraceBeforeWarning = 2s;
// For the last MADs that tell a dead guest's peers, which still have to leave from its address.
constexpr Duration kLinger = 1s;
// Guests choose how many addresses there are to add, or to warn of.
constexpr size_t kLedgerEntriesMax = 1024;
constexpr unsigned kWarningsPerPass = 8;
// The kernel makes a GID table entry a moment after the address, and never later.
constexpr Duration kWaitForEntry = 5s;

std::string explain_full_table(const PortInfo& port) {
  return fmt::format(
      "the GID table of {} is full ({} of the {} entries that MADs can use are taken); remove addresses from "
      "its netdevs, or move guests to another port",
      port.name(), port.gids.size(), port.gid_slots);
}

}  // namespace

AddressManager::AddressManager(const Settings& settings, const HostAddresses& host)
    : settings_(settings), host_(host), boot_id_(boot_id()), saved_text_(format_ledger({}, boot_id_)) {
  load_ledger();
}

void AddressManager::note_trouble(const char* verb, const char* remedy) {
  const std::string cause = errno_text();
  if (std::exchange(is_in_trouble_, true)) return;
  log_error("cannot {} {}: {}; {}. Until then guests get no addresses", verb,
            settings_.runtime_file("addresses"), cause, remedy);
}

void AddressManager::load_ledger() {
  const std::string path = settings_.runtime_file("addresses");
  std::ifstream file(path);
  is_loaded_ = file || errno == ENOENT;
  if (!is_loaded_) return note_trouble("read", "let the daemon's user read it");
  is_in_trouble_ = false;
  if (!file) return;
  std::ostringstream text;
  text << file.rdbuf();
  if (const auto lines = parse_ledger(text.str(), boot_id_)) {
    for (const auto& [gid, netdev, index] : *lines)
      ledger_[{gid, netdev}].netdev_index = index != 0 ? index : index_of_netdev(netdev);
    saved_text_ = text.str();
    return;
  }
  const auto aside = set_aside(path);
  log_error("{} is damaged or from a newer madmux, so the addresses in it must be removed by hand; {}", path,
            aside ? "it is set aside as " + *aside : aside.error().message);
}

bool AddressManager::save_ledger() {
  if (!is_loaded_) return false;
  std::vector<LedgerLine> lines;
  lines.reserve(ledger_.size());
  for (const auto& [address, added] : ledger_)
    lines.push_back({address.gid, address.netdev, added.netdev_index});
  std::string text = format_ledger(lines, boot_id_);
  const std::string path = settings_.runtime_file("addresses");
  if (text == saved_text_ && (lines.empty() || ::access(path.c_str(), F_OK) == 0)) return true;
  if (!replace_file(path, text)) {
    note_trouble("write", "make room there");
    return false;
  }
  is_in_trouble_ = false;
  saved_text_ = std::move(text);
  return true;
}

// An address stays the daemon's when its netdev is renamed.
// Once it has vanished, whoever adds it next owns it.
void AddressManager::match_ledger_to(const Netdevs& netdevs) {
  std::map<std::pair<Gid, unsigned>, Added> by_index;
  for (const auto& [address, added] : ledger_) by_index[{address.gid, added.netdev_index}] = added;
  ledger_.clear();
  host_owned_.clear();
  host_sources_.clear();
  for (const auto& [index, netdev] : netdevs.all()) {
    for (const GidPrefix& address : netdev.addresses) {
      if (const auto ours = by_index.find({address.base, index}); ours != by_index.end()) {
        ledger_[{address.base, netdev.name}] = ours->second;
      } else {
        host_owned_.insert(address.base);
        if (netdev.sources.contains(address.base)) host_sources_.insert(address.base);
      }
    }
  }
}

bool AddressManager::is_managed(const Gid& gid) const {
  return any_contains(settings_.managed_prefixes, gid) && !host_owned_.contains(gid);
}

AddressManager::Plan AddressManager::make_plan(const GuestGids& gids, const RocePorts& ports,
                                               const Netdevs& netdevs) {
  Plan plan;
  std::set<HostAddress> held;
  for (const auto& [address, added] : ledger_) held.insert(address);
  const std::set<Gid> reported = std::exchange(misplaced_, {});
  for (const auto& [name, owners] : gids) {
    const auto port = ports.find(name);
    // While a device is away, its netdev may have been renamed or removed.
    const Netdev* base = port == ports.end() ? nullptr : netdevs.find(port->second.netdev);
    std::map<ClientId, std::vector<Gid>> guests;
    for (const auto& [gid, client] : owners) {
      guests[client].push_back(gid);
      if (!base) plan.unplaced.insert(gid);
    }
    if (!base) continue;
    const AddressPlacement placement(netdevs, *base, settings_.managed_netdevs, held);
    for (const auto& [client, own] : guests) {
      const auto places = placement.place(own);
      for (size_t i = 0; i < own.size(); ++i) {
        if (places[i]) {
          plan.needed[{own[i], *places[i]}] = {client, &port->second.info};
          continue;
        }
        plan.unplaced.insert(own[i]);
        misplaced_.insert(own[i]);
        if (!reported.contains(own[i]) && warnings_++ < kWarningsPerPass)
          log_error("{}", places[i].error().message);
      }
    }
  }
  return plan;
}

bool AddressManager::reconcile(const GuestGids& gids, const RocePorts& ports, Instant now) {
  if (!is_loaded_) load_ledger();
  if (!is_loaded_) return true;  // its addresses would be taken for the host's
  const auto netdevs = Netdevs::read();
  if (!netdevs) return true;  // a dump is interrupted when addresses change meanwhile
  match_ledger_to(*netdevs);
  warnings_ = 0;
  const Plan plan = make_plan(gids, ports, *netdevs);
  bool unsettled = remove_unneeded(plan, now);
  save_ledger();
  added_for_.clear();
  for (const auto& [address, added] : ledger_) ++added_for_[added.client];

  const auto is_there = [&](const HostAddress& address, const Need& need) {
    if (ledger_.contains(address)) return true;
    if (!host_owned_.contains(address.gid)) return false;
    // The operator may have put it on any netdev above the port.
    if (need.port->lists(address.gid)) return true;
    return !need.port->gid_table_is_full() &&
           (!address.gid.is_link_local() || netdevs->find(address.netdev)->has(address.gid));
  };
  std::erase_if(missing_, [&](const auto& entry) {
    const auto need = plan.needed.find(entry.first);
    return need == plan.needed.end() || is_there(need->first, need->second);
  });
  for (const auto& [address, need] : plan.needed) {
    if (!is_there(address, need)) unsettled = provide(address, need, now) || unsettled;
  }
  return unsettled;
}

Result<> AddressManager::add(const HostAddress& address, const Need& need) {
  const ClientId client = need.client;
  // The kernel would take the address, give it no entry, and tell only its own log.
  if (need.port->gid_table_is_full())
    return fail("not adding {}: {}", address.gid.to_ip_string(), explain_full_table(*need.port));
  if (ledger_.size() >= kLedgerEntriesMax) {
    return fail("not adding {}: guests have {} addresses already; narrow --manage-addresses",
                address.gid.to_ip_string(), ledger_.size());
  }
  ledger_[address] = {index_of_netdev(address.netdev), client};
  Result<> added;
  if (!save_ledger()) {
    added = fail("not adding {}: cannot write {}; make room there", address.gid.to_ip_string(),
                 settings_.runtime_file("addresses"));
  } else {
    added = host_.add(address);
  }
  if (added) {
    ++added_for_[client];
  } else {
    ledger_.erase(address);
    save_ledger();
  }
  return added;
}

bool AddressManager::provide(const HostAddress& address, const Need& need, Instant now) {
  const ClientId client = need.client;
  const bool managed = is_managed(address.gid);
  // Addresses outlast their GIDs, so a guest that keeps changing its own could fill the port's table.
  const bool must_wait = managed && added_for_[client] >= kManagedGidsPerClient;
  const bool adds = managed && !must_wait;
  const Result<> added = adds ? add(address, need) : Result<>{};
  if (adds && added) return false;

  Instant& warn_at = missing_.try_emplace(address, adds ? now : now + kGraceBeforeWarning).first->second;
  if (now < warn_at || warnings_ >= kWarningsPerPass) return managed || warn_at != Instant::max();
  ++warnings_;
  warn_at = Instant::max();
  if (adds) {
    log_error("{}", added.error().message);
  } else if (must_wait) {
    log_warning(
        "not adding {} until client {} has fewer than {} addresses, counting those whose connections are "
        "still closing; give the guest fewer",
        address.gid.to_ip_string(), client, kManagedGidsPerClient);
  } else if (need.port->gid_table_is_full()) {
    log_error("a guest's address, {}, has no entry: {}", address.gid.to_ip_string(),
              explain_full_table(*need.port));
  } else {
    log_warning(
        "a guest's GID is not on the host, so it cannot connect and QEMU may hang; use --manage-addresses, "
        "or run: {}",
        ip_add_command(address));
  }
  return managed;
}

// Also keeps the times in `added`.
bool AddressManager::has_overstayed(const HostAddress& address, Added& added, const Plan& plan,
                                    Instant now) const {
  const auto lasted = [now](Instant& since, bool holds, Duration limit) {
    since = holds ? std::min(since, now) : Instant::max();
    return holds && now >= since + limit;
  };
  const auto need = plan.needed.find(address);
  if (need == plan.needed.end()) {
    added.unlisted_since = Instant::max();
    // QEMU takes the first entry with a GID, so one that moves must not be on both netdevs.
    const auto other = plan.needed.lower_bound({address.gid, {}});
    const bool moves =
        other != plan.needed.end() && other->first.gid == address.gid && other->second.client == added.client;
    return lasted(added.unneeded_since, !plan.unplaced.contains(address.gid), moves ? Duration{} : kLinger);
  }
  added.client = need->second.client;
  added.unneeded_since = Instant::max();
  // It came when the table was full, and has to come again. A netdev with no entry at all is only down.
  const PortInfo& port = *need->second.port;
  const bool may_be_listed =
      port.gid_table_is_full() || std::ranges::count(port.gids, address.netdev, &GidEntry::netdev) > 0;
  return lasted(added.unlisted_since, port.active && may_be_listed && !port.lists(address.gid),
                kWaitForEntry);
}

bool AddressManager::remove_unneeded(const Plan& plan, Instant now) {
  bool unsettled = false;
  for (auto entry = ledger_.begin(); entry != ledger_.end();) {
    auto& [address, added] = *entry;
    if (!has_overstayed(address, added, plan, now)) {
      unsettled = unsettled || std::min(added.unneeded_since, added.unlisted_since) != Instant::max();
      ++entry;
    } else if (const auto removed = host_.remove(address); removed) {
      entry = ledger_.erase(entry);
    } else {
      log_error("{}", removed.error().message);
      added.unneeded_since = added.unlisted_since = Instant::max();  // not again before something changes
      ++entry;
    }
  }
  return unsettled;
}

}  // namespace madmux
