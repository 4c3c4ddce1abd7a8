#pragma once

// Clients as operators know them: by a VM's name, a process or an address. Only /proc knows the first two.

#include <set>

#include "tools/ctl/owners.hpp"

namespace madmux::ctl {

// Of a row that Owners has annotated.
std::string name_of_client(const Record& row);                 // the VM's, the module's or the command
bool is_named(const Record& row, const std::string& pattern);  // an empty one fits all
std::string addresses_of_client(const Record& client);
bool has_address(const Record& client, const std::string& gid);
std::string describe_client(const Record& row);  // as "guest sim0-1/2 (web, pid 4711)"
pid_t process_of_client(const Record& row);      // 0 if none is known to run

// Those that --port, --gid, --state, --pid and --name leave, annotated.
Result<std::vector<Record>> find_clients(const RunningDaemon& daemon, const Options& options, Owners& finder);
std::string nobody_fits(const Options& options);  // --name or --pid
// Whether a row of `refusals` is of one of `clients`, or fits --pid and --name by itself: its process may
// have ended.
bool refusal_fits(const Record& row, const Options& options, const std::set<std::string>& clients);

// Whether the rows of a command say who holds them, and so whether Owners can annotate them.
bool has_holders(std::string_view command);
// One request with the filters of `options`. With --name, or a --pid that the rows cannot show, as many as it
// takes to list those clients' IDs.
Result<std::vector<Record>> requests_for(std::string_view command, const RunningDaemon& daemon,
                                         const Options& options, Owners& finder);

}  // namespace madmux::ctl
