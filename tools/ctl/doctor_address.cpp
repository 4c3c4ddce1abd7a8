// What doctor says of one address or one service.

#include <fmt/ranges.h>

#include "src/control/filter.hpp"
#include "src/fabric/netdevs.hpp"
#include "tools/ctl/doctor.hpp"
#include "tools/ctl/kernel_ids.hpp"

namespace madmux::ctl {
namespace {

constexpr size_t kRefusalsShown = 5;

const Record* client_of(const Record& refusal, const Survey& survey) {
  const auto found = std::ranges::find(survey.clients, refusal.text("client"),
                                       [](const Record& row) { return row.text("id"); });
  return found == survey.clients.end() ? nullptr : &*found;
}

// The client is still there, and still without the address.
bool is_open_refusal(const Record& refusal, const Survey& survey) {
  const Record* client = refusal.text("fate") == "refused" ? client_of(refusal, survey) : nullptr;
  return client && !has_address(*client, refusal.text("source_gid"));
}

Finding finding_for(const Record& refusal, Level level, const Options& options, const Survey& survey) {
  if (is_failure(refusal)) return failure_finding(refusal, options);
  const std::string source = address_text(refusal.text("source_gid")),
                    destination = address_text(refusal.text("destination_gid")),
                    reason = refusal.text("reason");
  const Record* client = client_of(refusal, survey);
  const std::string who = client                  ? describe_client(*client)
                          : refusal.has("client") ? "client " + refusal.text("client")
                                                  : "";
  const std::string when = when_of(refusal);
  if (refusal.text("fate") == "refused") {
    return {
        level, "registration",
        fmt::format("{} was refused to {} {}, with {}: {}", source, who, when, reason, refusal.text("why")),
        ctl_command(options, reason == "gid_taken" ? "clients --gid " + source : "config")};
  }
  if (reason.empty()) {
    return {level, "listener",
            fmt::format("{} asked {} for {} {}, and was rejected: {}", source, destination,
                        refusal.text("service"), when, refusal.text("why")),
            ctl_command(options, "listeners")};
  }
  return {level, "refusals",
          fmt::format(
              "{} from {}{}{} was {} {}, with {}: {}",
              refusal.has("kind")      ? "a " + refusal.text("kind")
              : refusal.has("service") ? "a request for " + refusal.text("service")
                                       : "a frame",
              source, destination.empty() ? "" : " to " + destination, who.empty() ? "" : ", of " + who + ",",
              refusal.text("fate") == "dropped" ? "dropped" : "rejected", when, reason, refusal.text("why")),
          ctl_command(options, "trace --gid " + (source.empty() ? destination : source))};
}

// A daemon that fails here has been reported by the survey, or is older than the request.
std::vector<Record> find_listeners(const Daemons& daemons, const std::string& service) {
  Options filter;
  filter.service = service;
  Owners finder;
  std::vector<Record> listeners;
  for (const RunningDaemon& daemon : daemons.answering) {
    (void)daemon.each_row(make_filtered_request("listeners", filter), [&](Record& row) {
      finder.annotate(daemon, row, std::nullopt);
      listeners.push_back(row);
    });
  }
  return listeners;
}

bool listens_on(const Record& listener, const Gid& gid) {
  if (listener.has("local_gid")) return listener.text("local_gid") == gid.to_string();
  return !listener.has("family") || (listener.text("family") == "ipv4") == gid.is_ipv4();
}

void report_listener(const Record& listener, const Options& options, Findings& findings) {
  if (listener.number("pending") < listener.number("backlog"))
    return findings.push_back({Level::Ok, "listener", describe_listener(listener)});
  findings.push_back(
      {Level::Warning, "listener",
       describe_listener(listener) + ", but its backlog is full: it does not take its requests",
       ctl_command(options, "listeners")});
}

// Whether one of the kernel CM's own users listens, on the address if one is given. It hears nothing on a
// device that a daemon holds.
bool report_kernel_listeners(const std::string& service, const std::optional<Gid>& gid, const Survey& survey,
                             Findings& findings) {
  const auto choice = ServiceChoice::parse(service);
  const auto is_asked_for = [&](const Record& entry) { return entry.text("gid") == gid->to_string(); };
  const auto has_address_held = [&](const Record& port) {
    return port.text("backend") == "madmux" && std::ranges::any_of(port.children("gids"), is_asked_for);
  };
  if (gid && std::ranges::any_of(survey.ports, has_address_held)) return false;
  bool found = false;
  for (const Record& listener : survey.kernel_listeners) {
    if (listener.text("state") != "listening" || (choice && !is_for(listener, *choice)) ||
        (gid && !listens_on(listener, *gid)) ||
        std::ranges::all_of(listener.texts("devices"), std::bind_front(&Survey::daemon_holds, &survey)))
      continue;
    findings.push_back({Level::Ok, "listener", describe_listener(listener)});
    found = true;
  }
  return found;
}

// Where the daemon holds the device, the kernel's CM hears nothing.
const char* advice_for_servers(const Survey& survey) {
  const bool holds_any =
      std::ranges::any_of(survey.ports, [](const Record& port) { return port.text("backend") != "kernel"; });
  return holds_any ? ". A librdmacm server needs madmux-run" : "";
}

class AddressExam {
 public:
  AddressExam(const Gid& gid, const Options& options, const Daemons& daemons, const Survey& survey,
              Findings& findings)
      : gid_(gid), options_(options), daemons_(daemons), survey_(survey), findings_(findings) {}

  bool run() {
    count_connections();
    find_netdevs();
    owner();
    const bool was_refused = refusals();
    listeners();
    return was_refused || is_owned_ || to_it_ > 0 || !netdevs_.empty();
  }

 private:
  void count_connections() {
    Options filter;
    filter.gid = GidPrefix{gid_};
    const auto count = [&](const Record& row) { ++(row.text("local_gid") == key_ ? of_it_ : to_it_); };
    for (const RunningDaemon& daemon : daemons_.answering)
      (void)daemon.each_row(make_filtered_request("connections", filter), count);  // see find_listeners()
    if (shows_kernel_ids(options_, daemons_)) (void)each_kernel_id("connections", filter, daemons_, count);
  }

  void find_netdevs() {
    std::set<std::string> ports;
    for (const Record& port : survey_.ports) {
      for (const Record& entry : port.children("gids")) {
        if (entry.text("gid") != key_) continue;
        ports.insert(port.text("port"));
        netdevs_.insert(entry.has("netdev") ? entry.text("netdev") : port.text("port"));
      }
    }
    is_simulated_ = !survey_.ports.empty() && std::ranges::all_of(survey_.ports, [](const Record& port) {
      return port.flag("simulated");
    });
    const Netdevs host = is_simulated_ ? Netdevs{} : Netdevs::read().value_or(Netdevs{});
    for (const auto& [index, netdev] : host.all()) {
      if (netdev.has(gid_)) netdevs_.insert(netdev.name);
    }
    if (netdevs_.empty()) {
      where_ = is_simulated_ ? fmt::format("the ports are simulated, so the host need not have {}", text_)
                             : fmt::format("the host does not have {}", text_);
    } else {
      where_ = fmt::format(
          "the host has {} on {}, and it is in the GID table of {}", text_, fmt::join(netdevs_, " and "),
          ports.empty() ? "no port that a daemon serves" : fmt::to_string(fmt::join(ports, " and ")));
    }
  }

  void owner() {
    for (const Record& client : survey_.clients) {
      if (!has_address(client, key_)) continue;
      is_owned_ = true;
      findings_.push_back({Level::Ok, "address_owner",
                           fmt::format("{} belongs to {}, and has {}", text_, describe_client(client),
                                       counted(of_it_, "connection"))});
    }
    if (!is_owned_ && of_it_ + to_it_ + netdevs_.size() > 0) {
      const bool is_peer = netdevs_.empty() && of_it_ == 0;
      findings_.push_back({Level::Ok, "address_owner",
                           fmt::format("no guest owns {}: it is {}, with {}", text_,
                                       is_peer ? "another host's" : "the host's, for programs",
                                       counted(is_peer ? to_it_ : of_it_, "connection"))});
    } else if (!is_owned_) {
      findings_.push_back({Level::Note, "address_owner",
                           fmt::format("no client owns {}, and none has a connection with it", text_),
                           ctl_command(options_, "clients")});
    }
    findings_.push_back({Level::Ok, "address_on_host", where_});
  }

  bool refusals() {
    const auto service = ServiceChoice::parse(options_.service);
    size_t shown = 0;
    for (const Record& refusal : survey_.refusals) {
      if (refusal.text("source_gid") != key_ && refusal.text("destination_gid") != key_) continue;
      if (service && refusal.has("service_id") && !is_for(refusal, *service)) continue;
      const bool is_open = is_open_refusal(refusal, survey_);
      if (++shown > kRefusalsShown && !is_open) continue;
      const Level past = refusal.real("age_seconds") < kRecentSeconds ? Level::Warning : Level::Note;
      findings_.push_back(finding_for(refusal, is_open ? Level::Problem : past, options_, survey_));
    }
    if (shown == 0 && !daemons_.answering.empty())
      findings_.push_back(
          {Level::Ok, "refusals",
           fmt::format("nothing was lately refused or dropped for {}, and no connection{} has failed", text_,
                       service ? " for " + options_.service : "")});
    return shown > 0;
  }

  // A simulated host may have any address, so only its traffic shows that one is a peer's.
  bool has_been_only_a_peer() const {
    bool as_peer = false;
    for (const Record& row : survey_.refusals) {
      const bool is_outgoing = row.text("role") == "active";
      if (is_failure(row) && row.text(is_outgoing ? "destination_gid" : "source_gid") == key_) {
        as_peer = true;
      } else if ((is_failure(row) || !row.has("reason")) &&
                 row.text(is_outgoing ? "source_gid" : "destination_gid") == key_) {
        return false;
      }
    }
    return as_peer;
  }

  void listeners() {
    const std::string& service = options_.service;
    const bool is_here =
        !netdevs_.empty() || of_it_ > 0 || (is_simulated_ && to_it_ == 0 && !has_been_only_a_peer());
    if (is_owned_ || !is_here) {
      if (service.empty()) return;
      return findings_.push_back(
          {Level::Note, "listener",
           fmt::format(
               "requests for {} on {} go to {}, which alone knows whether it listens; a REJ 8 says no:",
               service, text_, is_owned_ ? "its owner" : "another host"),
           ctl_command(options_, "trace --gid " + text_)});
    }
    bool found = false;
    std::string elsewhere;
    for (const Record& listener : find_listeners(daemons_, service)) {
      if (listens_on(listener, gid_)) {
        found = true;
        report_listener(listener, options_, findings_);
      } else {
        elsewhere = "; " + describe_listener(listener);
      }
    }
    if (report_kernel_listeners(service, gid_, survey_, findings_) || found || service.empty()) return;
    findings_.push_back({Level::Problem, "listener",
                         fmt::format("nothing listens for {} on {}{}{}", service, text_, elsewhere,
                                     advice_for_servers(survey_)),
                         ctl_command(options_, "listeners")});
  }

  const Gid gid_;
  const std::string key_ = gid_.to_string(), text_ = gid_.to_ip_string();
  const Options& options_;
  const Daemons& daemons_;
  const Survey& survey_;
  Findings& findings_;
  std::set<std::string> netdevs_;
  std::string where_;
  size_t of_it_ = 0, to_it_ = 0;  // connections
  bool is_owned_ = false, is_simulated_ = false;
};

}  // namespace

std::string describe_listener(const Record& listener) {
  const std::string local = listener.has("local_gid") ? address_text(listener.text("local_gid"))
                            : listener.has("family")  ? "every " + listener.text("family") + " address"
                                                      : "every address";
  return fmt::format(
      "{} {} {} on {}{}{}", describe_client(listener),
      listener.text("state") == "bound" ? "has bound" : "listens for", listener.text("service"), local,
      listener.has("remote_gid") ? ", from " + address_text(listener.text("remote_gid")) + " only" : "",
      is_kernel_id(listener) ? ", through the kernel's CM" : "");
}

bool is_for(const Record& row, const ServiceChoice& service) {
  const auto own = ServiceChoice::parse(row.text("service_id"));
  return own && service.covers(own->value);
}

bool examine_address(const Gid& gid, const Options& options, const Daemons& daemons, const Survey& survey,
                     Findings& findings) {
  return AddressExam(gid, options, daemons, survey, findings).run();
}

void examine_service(const Options& options, const Daemons& daemons, const Survey& survey,
                     Findings& findings) {
  const std::vector<Record> listeners = find_listeners(daemons, options.service);
  for (const Record& listener : listeners) report_listener(listener, options, findings);
  if (report_kernel_listeners(options.service, {}, survey, findings) || !listeners.empty()) return;
  const bool has_guests = std::ranges::any_of(
      survey.clients, [](const Record& row) { return row.text("client_kind") != "program"; });
  findings.push_back({has_guests ? Level::Warning : Level::Problem, "listener",
                      fmt::format("no program listens for {}{}{}", options.service,
                                  has_guests ? ", and only a guest itself knows whether it does" : "",
                                  advice_for_servers(survey)),
                      ctl_command(options, "listeners")});
}

void examine_refusals(const Options& options, const Survey& survey, Findings& findings) {
  size_t unanswered = 0;
  for (const Record& refusal : survey.refusals) {
    if (is_open_refusal(refusal, survey)) {
      findings.push_back(finding_for(refusal, Level::Warning, options, survey));
    } else if (!refusal.has("reason") && refusal.real("age_seconds") < kRecentSeconds &&
               ++unanswered <= kRefusalsShown) {
      findings.push_back(finding_for(refusal, Level::Note, options, survey));
    }
  }
}

}  // namespace madmux::ctl
