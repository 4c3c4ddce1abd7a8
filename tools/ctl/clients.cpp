#include "tools/ctl/clients.hpp"

#include <fnmatch.h>

#include <utility>

#include "src/base/numbers.hpp"
#include "src/base/text.hpp"
#include "src/control/request.hpp"
#include "tools/ctl/kernel_ids.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {

std::string name_of_client(const Record& row) {
  std::string name = row.text("name");
  return !name.empty() ? name : row.text(row.has("module") ? "module" : "command");
}

bool is_named(const Record& row, const std::string& pattern) {
  const std::string name = name_of_client(row), shown = printable(pattern);
  return pattern.empty() || shown == name ||
         (!name.empty() && ::fnmatch(shown.c_str(), name.c_str(), FNM_NOESCAPE) == 0);
}

std::string addresses_of_client(const Record& client) {
  std::string joined;
  for (const std::string& gid : client.texts("gids"))
    joined.append(joined.empty() ? "" : ",") += address_text(gid);
  return joined;
}

bool has_address(const Record& client, const std::string& gid) {
  return std::ranges::count(client.texts("gids"), gid) > 0;
}

pid_t process_of_client(const Record& row) {
  const std::vector<std::string> pids = row.texts("owner_pids");
  const bool has_creator = std::ranges::count(pids, row.text("creator_pid")) > 0;
  if (!pids.empty() && !has_creator) return leading_number<pid_t>(pids.front());
  return has_creator || row.flag("creator_running") ? static_cast<pid_t>(row.number("creator_pid")) : 0;
}

std::string describe_client(const Record& row) {
  if (row.has("module")) return row.text("module");
  if (is_kernel_id(row)) {
    const pid_t pid = process_of_client(row);
    return pid != 0 ? fmt::format("{} (pid {})", row.text("command"), pid) : "the owner of " + row.text("id");
  }
  const std::string kind = row.text("client_kind");
  std::string details = name_of_client(row);
  if (const pid_t pid = process_of_client(row))
    details += fmt::format("{}pid {}", details.empty() ? "" : ", ", pid);
  return fmt::format("{} {}{}",
                     kind == "raw"  ? "raw endpoint"
                     : kind.empty() ? "client"
                                    : kind,
                     row.text("client"), details.empty() ? "" : " (" + details + ")");
}

Result<std::vector<Record>> find_clients(const RunningDaemon& daemon, const Options& options,
                                         Owners& finder) {
  std::vector<Record> clients;
  const auto listed = daemon.each_row(make_filtered_request("clients", options), [&](Record& row) {
    if (finder.annotate(daemon, row, options.pid) && is_named(row, options.name)) clients.push_back(row);
  });
  if (!listed) return tl::unexpected(listed.error());
  return clients;
}

std::string nobody_fits(const Options& options) {
  if (!options.pid) return fmt::format("no client is named {}; see NAME in madmuxctl clients", options.name);
  return fmt::format("no client{} has pid {}; see OWNERS in madmuxctl clients",
                     options.name.empty() ? "" : " named " + options.name, *options.pid);
}

bool refusal_fits(const Record& row, const Options& options, const std::set<std::string>& clients) {
  return clients.contains(row.text("client")) ||
         ((!options.pid || std::cmp_equal(row.number("pid"), *options.pid)) && is_named(row, options.name));
}

bool has_holders(std::string_view command) {
  return command == "clients" || command == "connections" || command == "listeners" || command == "sessions";
}

Result<std::vector<Record>> requests_for(std::string_view command, const RunningDaemon& daemon,
                                         const Options& options, Owners& finder) {
  Record request = make_filtered_request(command, options);
  if (command == "connections" && daemon.status.text("version") == MADMUX_VERSION)
    request.set_text("form", "packed");
  Options choice;
  choice.name = options.name;
  if (!has_holders(command)) choice.pid = options.pid;
  if (choice.name.empty() && !choice.pid) return std::vector{request};
  const auto clients = find_clients(daemon, choice, finder);
  if (!clients) return tl::unexpected(clients.error());
  std::vector<Record> requests;
  std::string numbers;
  for (const Record& client : *clients) {
    numbers += client.text("id").substr(daemon.name.size() + 1) + ',';
    if (numbers.size() < kRequestBytesMax / 2 && &client != &clients->back()) continue;
    requests.emplace_back(request).set_text("clients", std::exchange(numbers, {}));
  }
  return requests;
}

}  // namespace madmux::ctl
