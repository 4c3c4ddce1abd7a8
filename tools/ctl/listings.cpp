// The commands that print tables.

#include <set>

#include "tools/ctl/clients.hpp"
#include "tools/ctl/row_printer.hpp"

namespace madmux::ctl {
namespace {

void add_counters(const Record& row, Table& kinds, Table& reasons) {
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
}

// With one daemon, its name is the first column to go.
Table counters_table(const std::vector<std::string_view>& names, bool has_one_daemon) {
  std::vector<Heading> headings{{"DAEMON", false, !has_one_daemon}};
  for (const std::string_view name : names) headings.push_back({name, name == "MEANING", has_one_daemon});
  return Table(std::move(headings));
}

}  // namespace

Result<> list(const Options& options) {
  auto printer = RowPrinter::make(options);
  if (!printer) return tl::unexpected(printer.error());
  const Daemons daemons = Daemons::find(options);
  if (auto known = daemons.check_port(options); !known) return known;

  const bool has_owners = has_holders(options.command);
  Owners finder;
  std::set<std::string> notes;
  bool asked = false;
  auto done = daemons.for_each(options, [&](const Daemon& daemon) -> Result<> {
    const auto on_row = [&](Record& row) {
      if (has_owners && !finder.annotate(daemon, row, options.pid)) return;
      printer->add(row);
      if (!options.json && row.has("owners_note")) notes.insert(row.text("owners_note"));
    };
    const auto requests = requests_for(options.command, daemon, options, finder);
    if (!requests) return tl::unexpected(requests.error());
    for (const Record& request : *requests) {
      asked = true;
      if (auto listed = daemon.each_row(request, on_row); !listed) return listed;
    }
    return {};
  });
  if (daemons.answering.empty()) return done;
  printer->finish();
  if (done && !asked) warn(nobody_fits(options));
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
  JsonArray array;
  auto done = daemons.for_each(options, [&](const Daemon& daemon) {
    return daemon.each_row(make_request("stats"), [&](const Record& row) {
      options.json ? array.add(row.dump()) : add_counters(row, kinds, reasons);
    });
  });
  if (daemons.answering.empty()) return done;
  if (options.json) {
    array.close();
  } else {
    kinds.finish();
    print("\n");
    reasons.finish();
  }
  return done;
}

}  // namespace madmux::ctl
