#include "src/daemon/address_keeper.hpp"

#include <fstream>
#include <sstream>

#include "src/base/log.hpp"
#include "src/base/process.hpp"
#include "src/base/text.hpp"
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

}  // namespace

AddressKeeper::AddressKeeper(const Settings& settings, const HostAddresses& host)
    : settings_(settings), host_(host), boot_id_(boot_id()), saved_text_(format_ledger({}, boot_id_)) {
  load_ledger();
}

void AddressKeeper::load_ledger() {
  const std::string path = settings_.runtime_file("addresses");
  std::ifstream file(path);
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

bool AddressKeeper::save_ledger() {
  std::vector<LedgerLine> lines;
  lines.reserve(ledger_.size());
  for (const auto& [address, added] : ledger_)
    lines.push_back({address.gid, address.netdev, added.netdev_index});
  std::string text = format_ledger(lines, boot_id_);
  const std::string path = settings_.runtime_file("addresses");
  if (text == saved_text_ && (lines.empty() || ::access(path.c_str(), F_OK) == 0)) return true;
  if (!replace_file(path, text)) return false;
  saved_text_ = std::move(text);
  return true;
}

// An address stays the daemon's when its netdev is renamed.
// Once it has vanished, whoever adds it next owns it.
void AddressKeeper::match_ledger_to(const HostAddresses::Listing& present) {
  std::map<std::pair<Gid, unsigned>, Added> by_index;
  for (const auto& [address, added] : ledger_) by_index[{address.gid, added.netdev_index}] = added;
  ledger_.clear();
  host_owned_.clear();
  for (const auto& [address, netdev_index] : present) {
    if (const auto ours = by_index.find({address.gid, netdev_index}); ours != by_index.end()) {
      ledger_[address] = ours->second;
    } else {
      host_owned_.insert(address.gid);
    }
  }
}

bool AddressKeeper::is_managed(const Gid& gid) const {
  return any_contains(settings_.managed_prefixes, gid) && !host_owned_.contains(gid);
}

bool AddressKeeper::reconcile(const Needed& needed, const std::set<Gid>& unplaced, Instant now) {
  const auto listed = host_.list();
  if (!listed) return true;  // a dump is interrupted when addresses change meanwhile
  const HostAddresses::Listing& present = *listed;
  match_ledger_to(present);

  warnings_ = 0;
  bool unsettled = remove_unneeded(needed, unplaced, now);
  save_ledger();
  std::erase_if(missing_, [&](const auto& entry) {
    return present.contains(entry.first) || !needed.contains(entry.first);
  });
  added_for_.clear();
  for (const auto& [address, added] : ledger_) ++added_for_[added.client];
  for (const auto& [address, client] : needed) {
    // One that is not ours may also be on a VLAN above the port's netdev.
    const bool has =
        present.contains(address) || (host_owned_.contains(address.gid) && !address.gid.is_link_local());
    if (!has) unsettled = provide(address, client, now) || unsettled;
  }
  return unsettled;
}

Result<> AddressKeeper::add(const HostAddress& address, ClientId client) {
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

bool AddressKeeper::provide(const HostAddress& address, ClientId client, Instant now) {
  const bool managed = is_managed(address.gid);
  // Addresses outlast their GIDs, so a guest that keeps changing its own could fill the port's table.
  const bool must_wait = managed && added_for_[client] >= kManagedGidsPerClient;
  const bool adds = managed && !must_wait;
  const Result<> added = adds ? add(address, client) : Result<>{};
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
  } else {
    log_warning(
        "a guest's GID is not on the host, so it cannot connect and QEMU may hang; use --manage-addresses, "
        "or run: {}",
        ip_add_command(address));
  }
  return managed;
}

bool AddressKeeper::remove_unneeded(const Needed& needed, const std::set<Gid>& unplaced, Instant now) {
  bool unsettled = false;
  for (auto entry = ledger_.begin(); entry != ledger_.end();) {
    const HostAddress& address = entry->first;
    Instant& since = entry->second.unneeded_since;
    const auto user = needed.find(address);
    if (user != needed.end()) entry->second.client = user->second;
    since = user != needed.end() || unplaced.contains(address.gid) ? Instant::max() : std::min(since, now);
    if (since == Instant::max() || now < since + kLinger) {
      unsettled = unsettled || since != Instant::max();
      ++entry;
    } else if (const auto removed = host_.remove(address); removed) {
      entry = ledger_.erase(entry);
    } else {
      log_error("{}", removed.error().message);
      since = Instant::max();  // not again before something changes
      ++entry;
    }
  }
  return unsettled;
}

}  // namespace madmux
