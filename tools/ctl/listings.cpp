// The commands that print tables.

#include <set>

#include "src/control/filter.hpp"
#include "src/fabric/sysfs.hpp"
#include "tools/ctl/clients.hpp"
#include "tools/ctl/kernel_ids.hpp"
#include "tools/ctl/row_printer.hpp"

namespace madmux::ctl {
namespace {

void add_counters(const Record& row, Table& kinds, Table& reasons, Table& failures) {
  const std::string daemon = row.text("daemon");
  for (const std::string& kind : row.child("delivered").keys()) {
    kinds.add(daemon);
    kinds.add(kind);
    for (const char* key :
         {"from_clients", "from_fabric", "generated", "delivered", "transmitted", "answered"})
      kinds.add(row.child(key).text(kind));
  }
  const Record dropped = row.child("dropped"), refused = row.child("refused"),
               meanings = row.child("meanings");
  for (const std::string& reason : dropped.keys()) {
    if (dropped.number(reason) + refused.number(reason) == 0) continue;
    for (const std::string& cell :
         {daemon, reason, dropped.text(reason), refused.text(reason), meanings.text(reason)})
      reasons.add(cell);
  }
  const Record failed = row.child("failed");
  for (const std::string& cause : failed.keys()) {
    if (failed.number(cause) == 0) continue;
    for (const std::string& cell : {daemon, cause, failed.text(cause), meanings.text(cause)})
      failures.add(cell);
  }
}

// With one daemon, its name is the first column to go.
Table counters_table(const std::vector<std::string_view>& names, bool has_one_daemon) {
  std::vector<Heading> headings{{"DAEMON", false, has_one_daemon ? Rank::Ordinary : Rank::Kept}};
  for (const std::string_view name : names)
    headings.push_back({name, name == "MEANING", has_one_daemon ? Rank::Kept : Rank::Ordinary});
  return Table(std::move(headings));
}

// Sets `is_known` if --pid and --name fit a client, though it may have no row.
Result<> each_refusal(const RunningDaemon& daemon, const Options& options, Owners& finder,
                      const OnRow& on_row, bool& is_known) {
  Options choice;
  choice.pid = options.pid;
  choice.name = options.name;
  const bool is_narrowed = choice.pid || !choice.name.empty();
  const auto clients = is_narrowed ? find_clients(daemon, choice, finder) : std::vector<Record>{};
  if (!clients) return tl::unexpected(clients.error());
  std::set<std::string> ids;
  for (const Record& client : *clients) ids.insert(client.text("id"));
  is_known = is_known || !is_narrowed || !ids.empty();
  return daemon.each_row(make_filtered_request("refusals", options), [&](Record& row) {
    if (refusal_fits(row, options, ids)) on_row(row);
  });
}

bool host_has_port(const std::string& name) {
  for (const std::string& device : list_rdma_devices().value_or(std::vector<std::string>{})) {
    for (const unsigned number : list_rdma_ports(device).value_or(std::vector<unsigned>{})) {
      if (Filter{name}.admits_port({.device = device, .number = static_cast<uint8_t>(number)})) return true;
    }
  }
  return false;
}

}  // namespace

Result<> list(const Options& options) {
  auto printer = RowPrinter::make(options);
  if (!printer) return tl::unexpected(printer.error());
  const Daemons daemons = Daemons::find(options);
  const bool with_kernel = (options.command == "listeners" || options.command == "connections") &&
                           shows_kernel_ids(options, daemons);
  if (auto known = daemons.check_port(options); !known && !(with_kernel && host_has_port(options.port)))
    return known;

  const bool has_owners = has_holders(options.command);
  Owners finder;
  std::set<std::string> notes;
  bool asked = false;
  bool has_meanings = false;
  const auto add = [&](const Record& row) {
    asked = true;
    has_meanings = row.has("why");
    printer->add(row);
    if (!options.json && row.has("owners_note")) notes.insert(row.text("owners_note"));
  };
  auto done = daemons.for_each(options, [&](const RunningDaemon& daemon) -> Result<> {
    const auto on_row = [&](Record& row) {
      if (!has_owners || finder.annotate(daemon, row, options.pid)) add(row);
    };
    if (options.command == "refusals") return each_refusal(daemon, options, finder, add, asked);
    const auto requests = requests_for(options.command, daemon, options, finder);
    if (!requests) return tl::unexpected(requests.error());
    for (const Record& request : *requests) {
      asked = true;
      if (auto listed = daemon.each_row(request, on_row); !listed) return listed;
    }
    return {};
  });
  if (daemons.answering.empty() && !with_kernel) return done;
  if (const auto listed = with_kernel ? each_kernel_id(options.command, options, daemons, add) : Result<>{};
      !listed) {
    warn(listed.error().message);
    if (done) done = tl::unexpected(Error{});
  } else if (!done && done.error().exit_status == kExitNoDaemon) {
    done.error().message =
        fmt::format("no daemon is running in {}, so only the kernel's CM is listed", options.runtime_dir);
  }
  printer->finish();
  if (done && !asked) warn(nobody_fits(options));
  if (has_meanings && options.columns.empty() && printer->shows("REASON") && !printer->shows("MEANING"))
    warn("for each row's cause and remedy, add -o +meaning");
  if (!printer->shows("OWNERS")) return done;
  for (const std::string& note : notes) warn("? " + note);
  return done;
}

Result<> stats(const Options& options) {
  const Daemons daemons = Daemons::find(options);
  const bool has_one = daemons.answering.size() == 1;
  Table kinds = counters_table(
      {"KIND", "FROM-CLIENTS", "FROM-FABRIC", "GENERATED", "DELIVERED", "TRANSMITTED", "ANSWERED"}, has_one);
  Table reasons = counters_table({"REASON", "DROPPED", "REFUSED", "MEANING"}, has_one);
  Table failures = counters_table({"FAILURE", "CONNECTIONS", "MEANING"}, has_one);
  JsonArray array;
  auto done = daemons.for_each(options, [&](const RunningDaemon& daemon) {
    return daemon.each_row(make_request("stats"), [&](const Record& row) {
      options.json ? array.add(row.dump()) : add_counters(row, kinds, reasons, failures);
    });
  });
  if (daemons.answering.empty()) return done;
  if (options.json) {
    array.close();
  } else {
    kinds.finish();
    print("\n");
    reasons.finish();
    print("\n");
    failures.finish();
  }
  return done;
}

}  // namespace madmux::ctl
