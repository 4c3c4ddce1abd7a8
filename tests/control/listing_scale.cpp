// Measures how long a large table takes to list, and what that costs a guest:
//   listing-scale [CONNECTIONS [GUEST-ADDRESS PEER-ADDRESS]]

#include <algorithm>
#include <thread>

#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

constexpr size_t kBatch = 64, kRounds = 3;
// A guest that never paused would take one of the processors from the listing.
constexpr std::chrono::milliseconds kPause{2};

double mebibytes(pid_t pid, const std::string& field) {
  const std::string status = read_file(fmt::format("/proc/{}/status", pid));
  const size_t at = status.find(field + ":");
  return at == std::string::npos ? 0 : std::stod(status.substr(at + field.size() + 1)) / 1024;
}

class Load {
 public:
  Load(TestDaemon& daemon, const Gid& own, const Gid& peer)
      : daemon_(daemon), guest_(daemon.guest(own)), own_(own), peer_(peer) {}

  void add_connections(size_t count) {
    std::vector<std::pair<End, End>> pairs(count);
    std::ranges::generate(pairs, [this] { return next_pair(); });
    WireLink& wire = daemon_.wire();
    for (auto& [active, passive] : pairs) send(guest_, active, Kind::Req);
    for (auto& [active, passive] : pairs) expect(wire, passive, Kind::Req);
    for (auto& [active, passive] : pairs) send(wire, passive, Kind::Rep);
    for (auto& [active, passive] : pairs) expect(guest_, active, Kind::Rep);
    for (auto& [active, passive] : pairs) send(guest_, active, Kind::Rtu);
    for (auto& [active, passive] : pairs) expect(wire, passive, Kind::Rtu);
  }

  void report_while(const char* label, const std::function<bool()>& goes_on) {
    std::vector<double> times;
    const auto began = sim::Clock::now();
    do {
      auto [active, passive] = next_pair();
      const auto start = sim::Clock::now();
      establish(guest_, active, daemon_.wire(), passive);
      disconnect(guest_, active, daemon_.wire(), passive);
      times.push_back(Milliseconds(sim::Clock::now() - start).count());
      std::this_thread::sleep_for(kPause);
    } while (goes_on());
    std::sort(times.begin(), times.end());
    const pid_t pid = daemon_.process().pid();
    fmt::print(
        "{}: {:.1f} s; connect and disconnect, {} times: median {:.2f} ms, p99 {:.2f} ms, max {:.1f} ms; "
        "daemon {:.1f} MiB, peak {:.1f} MiB\n",
        label, Milliseconds(sim::Clock::now() - began).count() / 1000, times.size(), times[times.size() / 2],
        times[times.size() * 99 / 100], times.back(), mebibytes(pid, "VmRSS"), mebibytes(pid, "VmHWM"));
  }

 private:
  std::pair<End, End> next_pair() {
    ++last_id_;
    return {End{.gid = own_, .id = last_id_, .peer_gid = peer_}, End{.gid = peer_, .id = last_id_}};
  }

  TestDaemon& daemon_;
  GuestLink guest_;
  Gid own_, peer_;
  uint32_t last_id_ = 0;
};

void measure(size_t connections, const Gid& own, const Gid& peer) {
  TestDaemon daemon({.wire = true, .config = R"({"limits": {"connections_per_client": 1048576}})"});
  Load load(daemon, own, peer);
  for (size_t made = 0; made < connections; made += kBatch)
    load.add_connections(std::min(kBatch, connections - made));
  fmt::print("{} connections are established in {}\n", connections, daemon.runtime_dir());

  for (size_t round = 0; round < kRounds; ++round) {
    const auto until = sim::Clock::now() + std::chrono::seconds(3);
    load.report_while("no listing", [&] { return sim::Clock::now() < until; });
    for (const char* command : {"connections --json", "connections", "connections --gid 198.51.100.1",
                                "connections --state req_sent", "connections --service 1"}) {
      Child lister({"sh", "-c", fmt::format("\"$0\" --runtime-dir \"$1\" {} | wc -l", command),
                    MADMUXCTL_PATH, daemon.runtime_dir()});
      load.report_while(command, [&] { return lister.is_running(); });
      fmt::print("  lines: {}{}", lister.out(), lister.err());
    }
  }
}

}  // namespace
}  // namespace madmux::test

int main(int argc, char** argv) {
  using namespace madmux::test;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  measure(argc > 1 ? std::stoul(argv[1]) : 1'000'000, gid(argc > 3 ? argv[2] : "192.0.2.10"),
          gid(argc > 3 ? argv[3] : "192.0.2.2"));
}
