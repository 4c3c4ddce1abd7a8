#include "src/daemon/address_keeper.hpp"

#include <fstream>

#include "src/base/log.hpp"
#include "src/state/saved_state.hpp"

namespace madmux {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kLedgerHeading = "madmux-addresses 1";
// libvirt adds an address shortly after the guest registers it.
constexpr Duration kGraceBeforeWarning = 2s;
// For the last MADs that tell a dead guest's peers, which still have to leave from its address.
constexpr Duration kLinger = 1s;
// Guests choose how many addresses there are to add, or to warn of.
constexpr size_t kLedgerEntriesMax = 1024;
constexpr unsigned kWarningsPerPass = 8;

}  // namespace

AddressKeeper::AddressKeeper(const Settings& settings, const HostAddresses& host)
    : settings_(settings), host_(host) {
  load_ledger();
}

void AddressKeeper::load_ledger() {
  const std::string path = settings_.runtime_file("addresses");
  std::ifstream file(path);
  if (!file) return;
  std::string line;
  bool sound = std::getline(file, line) && line == kLedgerHeading;
  while (sound && std::getline(file, line)) {
    const size_t space = line.find(' ');
    const auto gid = Gid::parse(line.substr(0, space));
    sound = gid && space != std::string::npos;
    if (gid && sound) ledger_[{*gid, line.substr(space + 1)}] = Instant::max();
  }
  if (sound) return;
  ledger_.clear();
  const auto aside = set_aside(path);
  log_error("{} is damaged or from a newer madmux, so the addresses in it must be removed by hand; {}", path,
            aside ? "it is set aside as " + *aside : aside.error().message);
}

bool AddressKeeper::save_ledger() {
  const std::string path = settings_.runtime_file("addresses");
  std::ofstream file(path + ".new", std::ios::trunc);
  file << kLedgerHeading << '\n';
  for (const auto& [address, since] : ledger_)
    file << address.gid.to_string() << ' ' << address.netdev << '\n';
  file.close();
  return file && std::rename((path + ".new").c_str(), path.c_str()) == 0;
}

bool AddressKeeper::is_managed(const Gid& gid) const {
  return any_contains(settings_.managed_prefixes, gid) && !host_owned_.contains(gid);
}

bool AddressKeeper::reconcile(const std::set<HostAddress>& needed, const std::set<Gid>& unplaced,
                              Instant now) {
  const auto listed = host_.list();
  if (!listed) return true;  // a dump is interrupted when addresses change meanwhile
  const std::set<HostAddress> present(listed->begin(), listed->end());
  host_owned_.clear();
  for (const HostAddress& address : present) {
    if (!ledger_.contains(address)) host_owned_.insert(address.gid);
  }

  warnings_ = 0;
  bool unsettled = remove_unneeded(needed, unplaced, now);
  std::erase_if(missing_, [&](const auto& entry) {
    return present.contains(entry.first) || !needed.contains(entry.first);
  });
  for (const HostAddress& address : needed) {
    // One that is not ours may also be on a VLAN above the port's netdev.
    const bool has =
        present.contains(address) || (host_owned_.contains(address.gid) && !address.gid.is_link_local());
    if (!has) unsettled = provide(address, now) || unsettled;
  }
  return unsettled;
}

Result<> AddressKeeper::add(const HostAddress& address) {
  if (ledger_.size() >= kLedgerEntriesMax && !ledger_.contains(address)) {
    return fail("not adding {}: guests have {} addresses already; narrow --manage-addresses",
                address.gid.to_ip_string(), ledger_.size());
  }
  const bool is_new = ledger_.try_emplace(address, Instant::max()).second;
  Result<> added;
  if (is_new && !save_ledger()) {
    added = fail("not adding {}: cannot write {}; make room there", address.gid.to_ip_string(),
                 settings_.runtime_file("addresses"));
  } else {
    added = host_.add(address);
  }
  if (!added && is_new) {
    ledger_.erase(address);
    save_ledger();
  }
  return added;
}

bool AddressKeeper::provide(const HostAddress& address, Instant now) {
  const bool managed = is_managed(address.gid);
  const Result<> added = managed ? add(address) : Result<>{};
  if (managed && added) return false;

  Instant& warn_at = missing_.try_emplace(address, managed ? now : now + kGraceBeforeWarning).first->second;
  if (now < warn_at || warnings_ >= kWarningsPerPass) return managed || warn_at != Instant::max();
  ++warnings_;
  warn_at = Instant::max();
  if (managed) {
    log_error("{}", added.error().message);
  } else {
    log_warning(
        "a guest's GID is not on the host, so it cannot connect and QEMU may hang; use --manage-addresses, "
        "or run: {}",
        ip_add_command(address));
  }
  return managed;
}

bool AddressKeeper::remove_unneeded(const std::set<HostAddress>& needed, const std::set<Gid>& unplaced,
                                    Instant now) {
  bool unsettled = false;
  const size_t size_before = ledger_.size();
  for (auto entry = ledger_.begin(); entry != ledger_.end();) {
    auto& [address, since] = *entry;
    since =
        needed.contains(address) || unplaced.contains(address.gid) ? Instant::max() : std::min(since, now);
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
  if (ledger_.size() != size_before) save_ledger();
  return unsettled;
}

}  // namespace madmux
