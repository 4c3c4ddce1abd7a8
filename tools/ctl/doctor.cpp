#include "tools/ctl/doctor.hpp"

#include <unistd.h>

#include "src/base/text.hpp"
#include "src/config/command_line.hpp"
#include "src/control/filter.hpp"
#include "tools/ctl/kernel_ids.hpp"
#include "tools/ctl/table.hpp"

namespace madmux::ctl {
namespace {

// Between words, so that on a terminal the levels stand out at the left.
std::string folded(std::string text) {
  constexpr size_t kIndent = 9;
  const auto terminal = terminal_size();
  if (!terminal || terminal->columns < 3 * kIndent) return text;
  const size_t width = terminal->columns - kIndent;
  for (size_t start = 0; text.size() - start > width;) {
    size_t gap = text.rfind(' ', start + width);
    if (gap == std::string::npos || gap < start) gap = text.find(' ', start);
    if (gap == std::string::npos) break;
    text.replace(gap, 1, '\n' + std::string(kIndent, ' '));
    start = gap + 1 + kIndent;
  }
  return text;
}

class Examination {
 public:
  explicit Examination(const Options& options) : options_(options), daemons_(Daemons::find(options)) {}

  Findings run() {
    for (const RunningDaemon& daemon : daemons_.answering) {
      if (const auto done = examine_daemon(daemon); !done)
        findings_.push_back({Level::Problem, "daemon", done.error().message, kShowLog});
    }
    for (const Daemons::Silent& daemon : daemons_.silent) findings_.push_back(silence_of(daemon, options_));
    if (daemons_.answering.empty()) {
      read_config_file();
    } else if (!options_.config_file.empty()) {
      findings_.push_back({Level::Note, "config",
                           "a daemon answers, so its settings count, and not those of --config",
                           "madmuxd --check-config " + shell_word(options_.config_file)});
    }
    plan_.has_silent_daemon = !daemons_.silent.empty();

    answer_the_question();
    // Whoever asks about a user of the kernel's CM does not want its ports for a daemon.
    if (is_about_kernel_user_ && !plan_.settings) plan_.settings = Settings{.kernel_cm = true};
    if (plan_.has_daemon || daemons_.answering.empty()) {
      examine_host(options_, plan_, findings_);
    } else if (const auto known = daemons_.check_port(options_); !known) {
      findings_.push_back({Level::Problem, "devices", known.error().message, ctl_command(options_, "ports")});
    }
    if (daemons_.answering.empty() && daemons_.silent.empty()) {
      findings_.push_back({is_about_kernel_user_ ? Level::Note : Level::Problem, "daemon",
                           "no daemon is running in " + options_.runtime_dir, "systemctl start madmuxd"});
    }
    return std::move(findings_);
  }

 private:
  bool names_a_client() const { return options_.pid || !options_.name.empty(); }
  bool is_narrowed() const { return options_.gid || names_a_client(); }

  Result<> examine_daemon(const RunningDaemon& daemon) {
    const bool simulated = daemon.status.flag("simulated");
    plan_.has_daemon = plan_.has_daemon || !simulated;
    findings_.push_back({Level::Ok, "daemon",
                         fmt::format("daemon {} runs as pid {}{}", daemon.name, daemon.status.text("pid"),
                                     simulated ? ", with simulated ports" : "")});
    examine_status(daemon, options_, findings_);

    Options by_port;
    by_port.port = options_.port;
    Owners finder;
    ServedPorts own;
    const auto ask = [&](const char* command, const OnRow& on_row) {
      return daemon.each_row(make_filtered_request(command, by_port), on_row);
    };
    const auto on_config = [&](const Record& row) { examine_settings(row, options_, findings_); };
    const auto on_refusal = [&](const Record& row) { survey_.refusals.push_back(row); };
    const auto on_port = [&](const Record& port) {
      examine_port(port, findings_);
      survey_.ports.push_back(port);
      if (port.text("backend") == "kernel") plan_.by_kernel.insert(port.text("port"));
      if (!port.has("socket")) return;
      own[port.text("port")] = {.open = port.text("state") != "closed", .daemon = daemon.name, .row = port};
    };
    const auto on_client = [&](Record& client) {
      const bool fits = finder.annotate(daemon, client, options_.pid) && is_named(client, options_.name);
      survey_.clients.push_back(client);
      if (fits && names_a_client()) survey_.fitting_clients.push_back(client);
      if (fits && (!options_.gid || has_address(client, options_.gid->base.to_string())))
        note_client(client, own);
    };
    const auto on_counters = [&](const Record& counters) {
      if (!is_narrowed()) examine_counters(counters, findings_);
    };
    auto done = ask("config", on_config)
                    .and_then([&] { return ask("refusals", on_refusal); })
                    .and_then([&] { return ask("ports", on_port); })
                    .and_then([&] { return ask("clients", on_client); })
                    .and_then([&] { return ask("stats", on_counters); })
                    .and_then([&] { return examine_silent_peers(daemon, options_, findings_); });
    for (const auto& [name, port] : own) {
      examine_network(port, options_, findings_);
      if (!simulated && !plan_.served[name].open) plan_.served[name] = port;
    }
    return done;
  }

  void note_client(const Record& client, ServedPorts& ports) {
    examine_client(client, options_, findings_);
    const auto port = ports.find(client.text("port"));
    for (const std::string& text : client.texts("gids")) {
      const auto gid = Gid::parse(text);
      if (!gid || (options_.gid && !options_.gid->contains(*gid))) continue;
      if (port != ports.end())
        port->second.guest_gids[*gid] =
            "client " + client.text("id") + (client.has("name") ? " (" + client.text("name") + ")" : "");
      if (is_narrowed()) plan_.addresses.insert(*gid);
    }
    if (!is_narrowed() || options_.gid) return;
    for (const Record& refusal : survey_.refusals) {
      const auto gid = Gid::parse(refusal.text("source_gid"));
      if (gid && refusal.text("fate") == "refused" && refusal.text("client") == client.text("id"))
        plan_.addresses.insert(*gid);
    }
  }

  // It says which devices are left to the kernel, and may be why no daemon runs.
  void read_config_file() {
    const std::string path = options_.config_file.empty() ? installed_config_file() : options_.config_file;
    if (options_.config_file.empty() && ::access(path.c_str(), R_OK) != 0) return;
    const std::array arguments{"madmuxd", "--config", path.c_str()};
    const auto loaded = load_settings(arguments.size(), arguments.data());
    if (loaded) {
      plan_.settings = std::get<Settings>(*loaded);
    } else {
      plan_.settings.emplace();  // until it is mended, no port counts as wanted
      findings_.push_back(
          {Level::Problem, "config", loaded.error().message, "madmuxd --check-config " + shell_word(path)});
    }
  }

  void answer_the_question() {
    if (options_.gid) plan_.addresses.insert(options_.gid->base);
    if (shows_kernel_ids(options_, daemons_)) {
      // examine_kernel_users() reports a failure.
      (void)each_kernel_id("listeners", {}, daemons_,
                           [&](const Record& row) { survey_.kernel_listeners.push_back(row); });
      is_about_kernel_user_ =
          examine_kernel_users(options_, daemons_, survey_, findings_) && names_a_client();
    }
    // examine_address() tells of the failures of an address.
    const bool has_failed = plan_.addresses.empty() && examine_failures(options_, survey_, findings_);
    if (plan_.has_daemon) examine_added_addresses(options_, survey_, findings_);
    if (names_a_client() && survey_.fitting_clients.empty() && !is_about_kernel_user_ && !has_failed) {
      findings_.push_back(
          {Level::Problem, "client", nobody_fits(options_), ctl_command(options_, "clients")});
    }
    for (const Gid& gid : plan_.addresses) {
      if (!examine_address(gid, options_, daemons_, survey_, findings_)) plan_.unknown_gids.insert(gid);
    }
    if (plan_.addresses.empty() && !options_.service.empty())
      examine_service(options_, daemons_, survey_, findings_);
    const auto service = ServiceChoice::parse(options_.service);
    is_about_kernel_user_ = is_about_kernel_user_ ||
                            (service && std::ranges::any_of(survey_.kernel_listeners, [&](const Record& row) {
                               return is_for(row, *service);
                             }));
    if (!is_narrowed()) examine_refusals(options_, survey_, findings_);
  }

  const Options& options_;
  const Daemons daemons_;
  HostPlan plan_;
  Survey survey_;
  Findings findings_;
  bool is_about_kernel_user_ = false;
};

Result<Options> question_of(Options options) {
  for (const std::string& operand : options.operands) {
    const auto gid = GidPrefix::parse(operand);
    if (operand.empty() || (gid ? options.gid.has_value() : !options.name.empty()))
      return misuse("doctor takes at most one name and one address");
    if (gid) {
      options.gid = gid;
    } else {
      options.name = operand;
    }
  }
  if (options.gid && options.gid->length_bits < 128) return misuse("doctor takes one address, and no prefix");
  // Next to an address, "--port 7471" can only mean the IP port.
  if (options.gid && options.service.empty() && ServiceChoice::parse(options.port))
    options.service.swap(options.port);
  return options;
}

}  // namespace

std::string ctl_command(const Options& options, std::string_view arguments) {
  const bool is_usual = options.runtime_dir == usual_runtime_dir();
  return fmt::format("madmuxctl {}{}", arguments,
                     is_usual ? "" : " --runtime-dir " + shell_word(options.runtime_dir));
}

// sudo does not pass on MADMUX_RUNTIME_DIR.
std::string doctor_as_root(const Options& options) {
  return "sudo madmuxctl doctor --runtime-dir " + shell_word(options.runtime_dir);
}

Result<> doctor(const Options& given) {
  constexpr std::array kLevels{"ok", "note", "warning", "problem"};
  const auto question = question_of(given);
  if (!question) return tl::unexpected(question.error());
  const Options& options = *question;
  Result<> verdict;
  JsonArray array;
  for (const Finding& finding : Examination(options).run()) {
    if (finding.level == Level::Problem) verdict = tl::unexpected(Error{});
    const char* level = kLevels.at(static_cast<size_t>(finding.level));
    const std::string text = printable(finding.text), fix = printable(finding.fix);
    if (options.json) {
      Record row;
      row.set_text("level", level);
      row.set_text("check", finding.check);
      row.set_text("text", text);
      row.set_text("fix", fix);
      array.add(row.dump());
    } else {
      print(fmt::format("{:9}{}\n", level, folded(text)));
      if (!fix.empty()) print(fmt::format("{:9}$ {}\n", "", fix));
    }
  }
  if (options.json) array.close();
  return verdict;
}

}  // namespace madmux::ctl
