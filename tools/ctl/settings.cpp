// config and reload.

#include "tools/ctl/daemons.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {
namespace {

Result<> ask_each(const Options& options, void (*show)(const Record&)) {
  JsonArray array;
  const Daemons daemons = Daemons::find(options);
  auto done = daemons.for_each(options, [&](const RunningDaemon& daemon) {
    return daemon.each_row(make_request(options.command),
                           [&](const Record& row) { options.json ? array.add(row.dump(true)) : show(row); });
  });
  if (options.json && !daemons.answering.empty()) array.close();
  return done;
}

// Why the file and the daemon differ, or would after a reload.
std::vector<std::string> remarks_on(const Record& row) {
  std::vector<std::string> remarks = row.texts("unmatched");
  for (const std::string& what : row.texts("need_restart"))
    remarks.push_back("only a restart can change " + what);
  for (const std::string& key : row.texts("overridden"))
    remarks.push_back(fmt::format("the daemon's command line overrides the file's {}", key));
  return remarks;
}

void show_settings(const Record& row) {
  const std::string origin = row.has("file") ? "read from " + row.text("file") : "which has no config file";
  print_line(fmt::format("// The settings of daemon {}, {}", row.text("daemon"), origin));
  print(row.child("settings").indented() + '\n');
  if (row.has("mistake")) warn("the file now has a mistake: " + row.text("mistake"));
  for (const std::string& change : row.texts("changes")) warn("a reload would change " + change);
  for (const std::string& remark : remarks_on(row)) warn(remark);
}

void show_changes(const Record& row) {
  const auto say = [&](const std::string& text) { print_line(row.text("daemon") + ": " + text); };
  const std::vector<std::string> changes = row.texts("changes");
  for (const std::string& change : changes) say("changed " + change);
  if (changes.empty()) {
    const bool differs = !row.texts("need_restart").empty() || !row.texts("overridden").empty();
    say(differs ? "nothing changed"
                : fmt::format("nothing changed: {} has the settings in force", row.text("file")));
  }
  for (const std::string& remark : remarks_on(row)) say(remark);
}

}  // namespace

Result<> show_config(const Options& options) { return ask_each(options, show_settings); }
Result<> reload(const Options& options) { return ask_each(options, show_changes); }

}  // namespace madmux::ctl
