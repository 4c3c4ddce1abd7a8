// What doctor says of connections that have failed, or are about to.

#include <fmt/ranges.h>

#include "src/base/numbers.hpp"
#include "src/base/text.hpp"
#include "src/fabric/netdevs.hpp"
#include "src/fabric/sysfs.hpp"
#include "tools/ctl/doctor.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kShownMax = 5;
constexpr double kLongSilenceSeconds = 5;  // Linux has repeated its first message by then

std::string ping(const std::string& address) { return "ping -c 3 " + shell_word(address); }

// The kernel counts by message, in a file each. "3 REQ, 1 DREQ", or empty.
std::string nonzero_counters(const std::string& directory) {
  std::vector<std::string> parts;
  for (std::string name : list_directory(directory).value_or(std::vector<std::string>{})) {
    const auto count =
        leading_number<uint64_t>(read_small_file(fmt::format("{}/{}", directory, name)).value_or(""));
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
    if (count > 0) parts.push_back(fmt::format("{} {}", count, name));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

}  // namespace

bool is_failure(const Record& refusal) { return refusal.text("fate") == "failed"; }

std::string when_of(const Record& refusal) {
  std::string when = duration_text(refusal.real("age_seconds")) + " ago";
  if (refusal.number("count") > 1) when += fmt::format(" ({} times in all)", refusal.number("count"));
  return when;
}

Finding failure_finding(const Record& row, const Options& options) {
  const bool passive = row.text("role") == "passive";
  const std::string reason = row.text("reason"),
                    peer = address_text(row.text(passive ? "source_gid" : "destination_gid"));
  const std::string who =
      row.has("pid") ? fmt::format("{} (pid {})", row.has("command") ? row.text("command") : "a process",
                                   row.text("pid"))
                     : "client " + row.text("client");
  const bool is_minor = reason.starts_with("client_") || row.real("age_seconds") >= kRecentSeconds;
  const bool is_unanswered =
      reason == "peer_silent" || reason == "no_path" || reason == "disconnect_unanswered";
  return {is_minor ? Level::Note : Level::Warning, "failures",
          fmt::format("a connection of {} {} {} for {} failed {}, with {}: {}", who, passive ? "from" : "to",
                      peer, row.text("service"), when_of(row), reason, row.text("why")),
          is_unanswered ? ping(peer) : ctl_command(options, "trace --gid " + peer)};
}

bool examine_failures(const Options& options, const Survey& survey, Findings& findings) {
  std::set<std::string> clients;
  for (const Record& client : survey.fitting_clients) clients.insert(client.text("id"));
  const bool is_asked_for = options.pid || !options.name.empty();
  const auto service = ServiceChoice::parse(options.service);
  size_t found = 0;
  for (const Record& row : survey.refusals) {
    if (!is_failure(row) || (service && !is_for(row, *service))) continue;
    if (is_asked_for ? !refusal_fits(row, options, clients) : row.real("age_seconds") >= kRecentSeconds)
      continue;
    if (++found <= kShownMax) findings.push_back(failure_finding(row, options));
  }
  if (found > kShownMax) {
    findings.push_back({Level::Note, "failures", fmt::format("and {} more failures", found - kShownMax),
                        ctl_command(options, "refusals")});
  }
  return found > 0;
}

Result<> examine_silent_peers(const RunningDaemon& daemon, const Options& options, Findings& findings) {
  struct Silence {
    size_t connections = 0;
    double seconds = 0;
  };
  std::map<std::string, Silence> peers;
  Owners finder;
  const auto add = [&](Record& row) {
    if (row.real("state_seconds") < kLongSilenceSeconds || !finder.annotate(daemon, row, options.pid) ||
        !is_named(row, options.name))
      return;
    Silence& silence = peers[address_text(row.text("remote_gid"))];
    silence = {silence.connections + 1, std::max(silence.seconds, row.real("state_seconds"))};
  };
  Options filter;
  filter.port = options.port;
  filter.gid = options.gid;
  for (const char* state : {"req_sent", "rep_sent", "sidr_sent", "closing"}) {
    filter.state = state;
    if (auto listed = daemon.each_row(make_filtered_request("connections", filter), add); !listed)
      return listed;
  }
  std::vector<std::pair<std::string, Silence>> longest(peers.begin(), peers.end());
  std::ranges::stable_sort(longest, std::greater{}, [](const auto& peer) { return peer.second.seconds; });
  longest.resize(std::min(longest.size(), kShownMax));
  for (const auto& [peer, silence] : longest) {
    findings.push_back(
        {Level::Warning, "peer_silent",
         fmt::format(
             "{} has left a REQ, REP or DREQ waiting for {}, on {}; it may be down, or its program stopped",
             peer, duration_text(silence.seconds), counted(silence.connections, "connection")),
         ping(peer)});
  }
  return {};
}

void examine_cm_counters(const PortInfo& port, Findings& findings) {
  const std::string directory = port_directory(port.device, port.number);
  const std::string retries = nonzero_counters(directory + "/cm_tx_retries"),
                    duplicates = nonzero_counters(directory + "/cm_rx_duplicates");
  const auto add = [&](const char* counters, const std::string& text) {
    findings.push_back({Level::Note, "cm_counters",
                        fmt::format("on {}, the kernel's CM has {}", port.name(), text),
                        fmt::format("grep -r . {}", shell_word(directory + counters))});
  };
  if (!retries.empty())
    add("/cm_tx_retries",
        fmt::format(
            "made retries since it was loaded ({}); if they still rise, a peer is silent or MADs are lost",
            retries));
  if (!duplicates.empty())
    add("/cm_rx_duplicates", fmt::format("had duplicates since it was loaded ({}); if they still rise, a "
                                         "program here answers slowly or answers are lost",
                                         duplicates));
}

// QEMU tells libvirt of a guest's address whatever the daemon has answered, and libvirt adds it to the
// netdev.
void examine_added_addresses(const Options& options, const Survey& survey, Findings& findings) {
  std::set<Gid> refused;
  for (const Record& row : survey.refusals) {
    const auto gid = Gid::parse(row.text("source_gid"));
    const auto owns_it = [&](const Record& client) { return has_address(client, row.text("source_gid")); };
    if (gid && row.text("fate") == "refused" && row.has("was_on_port") && !row.flag("was_on_port") &&
        (!options.gid || options.gid->contains(*gid)) && std::ranges::none_of(survey.clients, owns_it))
      refused.insert(*gid);
  }
  if (refused.empty()) return;
  const Netdevs netdevs = Netdevs::read().value_or(Netdevs{});
  for (const auto& [index, netdev] : netdevs.all()) {
    for (const GidPrefix& address : netdev.addresses) {
      if (!refused.contains(address.base)) continue;
      const std::string text = address.base.to_ip_string();
      findings.push_back(
          {Level::Warning, "refused_address",
           fmt::format(
               "{} was refused to a guest, and has since been added to {}, as libvirt does whatever madmuxd "
               "answers. The host now answers ARP for it. Allow it in the policy, or remove it:",
               text, netdev.name),
           fmt::format("ip address del {}/{} dev {}", text,
                       address.length_bits - (address.base.is_ipv4() ? 96 : 0), shell_word(netdev.name))});
    }
  }
}

}  // namespace madmux::ctl
