#pragma once

#include <map>
#include <set>

#include "src/config/settings.hpp"
#include "src/control/filter.hpp"
#include "tools/ctl/clients.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {

constexpr const char* kShowLog = "journalctl -t madmuxd -n 50";
constexpr const char* kKeepOffFile = "/etc/modprobe.d/madmux-no-ib-cm.conf";

constexpr double kRecentSeconds = 600;

enum class Level { Ok, Note, Warning, Problem };

struct Finding {
  Level level;
  const char* check;  // a name that scripts may rely on
  std::string text;
  std::string fix{};  // a shell command
};
using Findings = std::vector<Finding>;

// What the running daemons say of a port.
struct ServedPort {
  bool open = false;
  std::string daemon{};
  std::map<Gid, std::string> guest_gids{};  // with the guest's description
  Record row{};                             // of `ports`
};
using ServedPorts = std::map<std::string, ServedPort>;

// Which of the host's ports are meant for madmux, and what is asked of them.
struct HostPlan {
  ServedPorts served;                  // those that a daemon holds, or is meant to
  std::set<std::string> by_kernel;     // those on which one serves programs through the kernel's CM
  bool has_daemon = false;             // with real ports; then all others are the kernel's
  bool has_silent_daemon = false;      // which may serve any
  std::optional<Settings> settings{};  // that a daemon would start with
  std::set<Gid> addresses{};           // that were asked about
  std::set<Gid> unknown_gids{};        // of those, the ones of which nothing is known
};

// The rows of all daemons that answer, and of the kernel.
struct Survey {
  std::vector<Record> ports, clients, refusals;
  std::vector<Record> fitting_clients;   // --pid and --name
  std::vector<Record> kernel_listeners;  // the kernel CM's own users

  bool daemon_holds(const std::string& device) const;
};

// A daemon's status, and the rows of its other answers.
void examine_status(const RunningDaemon& daemon, const Options& options, Findings& findings);
void examine_settings(const Record& row, const Options& options, Findings& findings);
void examine_port(const Record& port, Findings& findings);
void examine_client(const Record& client, const Options& options, Findings& findings);
void examine_counters(const Record& counters, Findings& findings);
Finding stopped_process(const std::string& who, pid_t pid);
Finding silence_of(const Daemons::Silent& daemon, const Options& options);

// Looks at modules, devices and ports. It only reads: registering an agent to see whether that works could
// take the CM class from a daemon or an ib_cm that is just starting.
void examine_host(const Options& options, const HostPlan& plan, Findings& findings);

// The kernel CM's own users, or those of them that --pid or --name asks for. False if there is none.
bool examine_kernel_users(const Options& options, const Daemons& daemons, const Survey& survey,
                          Findings& findings);

// RoCE versions, room in the GID table, and containers.
void examine_network(const ServedPort& served, const Options& options, Findings& findings);
// For when ib_cm holds a port: finds out how it came first. It may take seconds.
void examine_boot(const Options& options, bool wants_every_port, Findings& findings);

// Who has it, what was refused for it, and what listens on it. False if nothing is known of it.
bool examine_address(const Gid& gid, const Options& options, const Daemons& daemons, const Survey& survey,
                     Findings& findings);
void examine_service(const Options& options, const Daemons& daemons, const Survey& survey,
                     Findings& findings);
// For when no address is given: the refusals that somebody may be waiting on.
void examine_refusals(const Options& options, const Survey& survey, Findings& findings);

// Of a row of `refusals`.
bool is_failure(const Record& refusal);
std::string when_of(const Record& refusal);
Finding failure_finding(const Record& row, const Options& options);
// For when no address is given. False if there is no failure to tell of.
bool examine_failures(const Options& options, const Survey& survey, Findings& findings);
Result<> examine_silent_peers(const RunningDaemon& daemon, const Options& options, Findings& findings);
void examine_cm_counters(const PortInfo& port, Findings& findings);
void examine_added_addresses(const Options& options, const Survey& survey, Findings& findings);

bool is_for(const Record& row, const ServiceChoice& service);
std::string describe_listener(const Record& listener);

// A madmuxctl command that asks the same daemons.
std::string ctl_command(const Options& options, std::string_view arguments);
std::string doctor_as_root(const Options& options);

}  // namespace madmux::ctl
