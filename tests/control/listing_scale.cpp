// Measures what listing a large table costs the daemon: listing-scale [CONNECTIONS]

#include <algorithm>

#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

double mebibytes(pid_t pid, const std::string& field) {
  const std::string status = read_file(fmt::format("/proc/{}/status", pid));
  const size_t at = status.find(field + ":");
  return at == std::string::npos ? 0 : std::stod(status.substr(at + field.size() + 1)) / 1024;
}

class Load {
 public:
  explicit Load(TestDaemon& daemon) : daemon_(daemon), guest_(daemon.guest(gid("192.0.2.10"))) {}

  void connect(bool keep) {
    End active{.gid = gid("192.0.2.10"), .id = ++last_id_, .peer_gid = gid("192.0.2.2")};
    End passive{.gid = gid("192.0.2.2"), .id = last_id_};
    establish(guest_, active, daemon_.wire(), passive);
    if (!keep) disconnect(guest_, active, daemon_.wire(), passive);
  }

  void report_while(const char* label, const std::function<bool()>& goes_on) {
    std::vector<double> times;
    const auto began = sim::Clock::now();
    do {
      const auto start = sim::Clock::now();
      connect(false);
      times.push_back(Milliseconds(sim::Clock::now() - start).count());
    } while (goes_on());
    std::sort(times.begin(), times.end());
    const pid_t pid = daemon_.process().pid();
    fmt::print(
        "{}: {:.1f} s; connect and disconnect, {} times: median {:.2f} ms, p99 {:.2f} ms, max {:.1f} ms; "
        "daemon {:.1f} MiB, peak {:.1f} MiB\n",
        label, Milliseconds(sim::Clock::now() - began).count() / 1000, times.size(), times[times.size() / 2],
        times[times.size() * 99 / 100], times.back(), mebibytes(pid, "VmRSS"), mebibytes(pid, "VmHWM"));
    std::fflush(stdout);
  }

 private:
  TestDaemon& daemon_;
  GuestLink guest_;
  uint32_t last_id_ = 0;
};

void measure(size_t connections) {
  TestDaemon daemon({.wire = true, .config = R"({"limits": {"connections_per_client": 1048576}})"});
  Load load(daemon);
  for (size_t i = 0; i < connections; ++i) load.connect(true);

  const auto until = sim::Clock::now() + std::chrono::seconds(20);
  load.report_while("no listing", [&] { return sim::Clock::now() < until; });
  for (const char* command : {"connections --json", "connections"}) {
    Child lister({"sh", "-c", fmt::format("\"$0\" --runtime-dir \"$1\" {} | grep -c established", command),
                  MADMUXCTL_PATH, daemon.runtime_dir()});
    load.report_while(command, [&] { return lister.is_running(); });
    fmt::print("  established rows: {}{}", lister.out(), lister.err());
  }
}

}  // namespace
}  // namespace madmux::test

int main(int argc, char** argv) { madmux::test::measure(argc > 1 ? std::stoul(argv[1]) : 1'000'000); }
