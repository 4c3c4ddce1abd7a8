// Prometheus's text format, version 0.0.4.

#include <map>

#include "src/base/text.hpp"
#include "tools/ctl/daemons.hpp"
#include "tools/ctl/output.hpp"

namespace madmux::ctl {
namespace {

struct Metric {
  const char* name;  // after "madmux_"
  const char* key;   // in the daemon's answer
  const char* help;
};

constexpr std::array<Metric, 7> kStatusGauges{{
    {"uptime_seconds", "uptime_seconds", "Time since the daemon started."},
    {"clients", "clients", "Guests and programs."},
    {"clients_limit", "clients_limit", "Most clients allowed."},
    {"guests", "guests", "Clients that speak QEMU's protocol."},
    {"connections", "connections", "Clients' ends of connections and SIDR exchanges, in any state."},
    {"connections_limit", "connections_limit", "Most connections allowed."},
    {"queued_mads", "queued_mads", "MADs that wait for a guest or a port."},
}};
constexpr std::array<Metric, 2> kPortGauges{{
    {"port_guests", "guests", "Guests on the port."},
    {"port_queued_mads", "queued_mads", "MADs that wait to be sent on the port."},
}};
constexpr std::array<Metric, 6> kCountersByKind{{
    {"mads_from_clients_total", "from_clients", "MADs that clients sent."},
    {"mads_from_fabric_total", "from_fabric", "MADs that came from the fabric."},
    {"mads_generated_total", "generated", "MADs that the daemon made."},
    {"mads_delivered_total", "delivered", "MADs queued for a client."},
    {"mads_transmitted_total", "transmitted", "MADs queued for the fabric."},
    {"mads_answered_total", "answered", "MADs that the daemon answered itself."},
}};
constexpr std::array<Metric, 3> kCountersByReason{{
    {"connection_failures_total", "failed", "Clients' connections that failed to come up or to close."},
    {"mads_dropped_total", "dropped", "MADs that went nowhere."},
    {"refusals_total", "refused", "Sockets, registrations, frames and requests that were refused."},
}};

// In printable text, Prometheus escapes what JSON does: quotes and backslashes.
std::string label(std::string_view name, std::string_view value) {
  return fmt::format("{}={}", name, Json(printable(value)).dump());
}

// Keeps each family's samples together, whichever daemon they are from.
class Exposition {
 public:
  void add(const Metric& metric, std::string_view type, std::string_view labels, std::string_view value,
           std::string_view suffix = "") {
    std::string& family = families_[metric.name];
    if (family.empty())
      family = fmt::format("# HELP madmux_{0} {1}\n# TYPE madmux_{0} {2}\n", metric.name, metric.help, type);
    family += fmt::format("madmux_{}{}{{{}}} {}\n", metric.name, suffix, labels, value);
  }
  void write() const {
    for (const auto& [name, family] : families_) print(family);
  }

 private:
  std::map<std::string, std::string> families_;
};

void add_counters(Exposition& out, const std::string& labels, const Record& counters) {
  const auto add_split = [&](const Metric& metric, std::string_view by) {
    const Record counts = counters.child(metric.key);
    for (const std::string& key : counts.keys())
      out.add(metric, "counter", labels + "," + label(by, key), counts.text(key));
  };
  for (const Metric& metric : kCountersByKind) add_split(metric, "kind");
  for (const Metric& metric : kCountersByReason) add_split(metric, "reason");

  constexpr Metric kHandshake{"handshake_seconds", "handshake_seconds",
                              "Time from a connection's first REQ to its RTU."};
  const Record histogram = counters.child(kHandshake.key);
  for (const Record& bucket : histogram.children("buckets")) {
    out.add(kHandshake, "histogram", labels + "," + label("le", fmt::format("{}", bucket.real("le"))),
            bucket.text("count"), "_bucket");
  }
  out.add(kHandshake, "histogram", labels + "," + label("le", "+Inf"), histogram.text("count"), "_bucket");
  out.add(kHandshake, "histogram", labels, histogram.text("sum"), "_sum");
  out.add(kHandshake, "histogram", labels, histogram.text("count"), "_count");
}

void add_resources(Exposition& out, const std::string& labels, const Record& status) {
  const auto add_flag = [&](const Metric& metric) {
    out.add(metric, "gauge", labels, status.flag(metric.key) ? "1" : "0");
  };
  add_flag({"state_saved", "state_saved", "1 if a restart would find every change."});
  add_flag({"short_of_memory", "short_of_memory", "1 while new work is refused for lack of memory."});
  out.add({"state_bytes", "", "Size of the saved state."}, "gauge", labels, status.text("state_bytes"));
  out.add({"state_failures_total", "", "Attempts to save or compact the state that have failed."}, "counter",
          labels, status.text("state_failures"));
}

void add_port(Exposition& out, const std::string& daemon_labels, const Record& port) {
  const std::string labels = daemon_labels + "," + label("port", port.text("port"));
  out.add({"port_up", "", "1 if the daemon is the port's CM agent and the link is active."}, "gauge", labels,
          port.text("state") == "active" ? "1" : "0");
  for (const Metric& metric : kPortGauges) out.add(metric, "gauge", labels, port.text(metric.key));
}

}  // namespace

Result<> metrics(const Options& options) {
  Exposition out;
  auto done = Daemons::find(options).for_each(options, [&](const RunningDaemon& daemon) {
    const std::string labels = label("daemon", daemon.name);
    out.add({"build_info", "", "Always 1; the label is the daemon's version."}, "gauge",
            labels + "," + label("version", daemon.status.text("version")), "1");
    for (const Metric& metric : kStatusGauges)
      out.add(metric, "gauge", labels, daemon.status.text(metric.key));
    add_resources(out, labels, daemon.status);
    return daemon.each_row(make_request("stats"), [&](const Record& row) { add_counters(out, labels, row); })
        .and_then([&] {
          return daemon.each_row(make_request("ports"),
                                 [&](const Record& row) { add_port(out, labels, row); });
        });
  });
  out.write();
  return done;
}

}  // namespace madmux::ctl
