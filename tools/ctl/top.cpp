// top: the daemons' rates and the busiest clients, again and again.

#include <poll.h>
#include <sys/signalfd.h>
#include <termios.h>

#include <cmath>
#include <csignal>

#include "src/base/text.hpp"
#include "tools/ctl/clients.hpp"
#include "tools/ctl/row_printer.hpp"

namespace madmux::ctl {
namespace {

using TopClock = std::chrono::steady_clock;

constexpr std::string_view kHomeAndClear = "\x1b[H\x1b[J";

// Turns counters into rates, from one frame to the next.
class Rates {
 public:
  void begin_frame() {
    const auto now = TopClock::now();
    seconds_ = std::chrono::duration<double>(now - std::exchange(last_, now)).count();
    before_ = std::exchange(counts_, {});
  }
  // What is new, or has been restarted, has made its count within its age.
  uint64_t of(const std::string& name, uint64_t count, double age_seconds) {
    counts_[name] = count;
    const auto before = before_.find(name);
    const bool goes_on = before != before_.end() && before->second <= count;
    const auto made = static_cast<double>(goes_on ? count - before->second : count);
    return std::llround(made / std::max(goes_on ? seconds_ : age_seconds, 0.1));
  }

 private:
  std::map<std::string, uint64_t> counts_, before_;
  TopClock::time_point last_{};
  double seconds_ = 0;
};

// Waits between frames, and leaves the terminal as it found it.
class Keyboard {
 public:
  Keyboard() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGCONT})
      sigaddset(&signals, signal);
    ::sigprocmask(SIG_BLOCK, &signals, nullptr);
    signals_.reset(::signalfd(-1, &signals, SFD_CLOEXEC));
    if (termios found{}; terminal_size() && ::tcgetattr(STDIN_FILENO, &found) == 0) usual_ = found;
  }
  Keyboard(const Keyboard&) = delete;
  Keyboard& operator=(const Keyboard&) = delete;
  ~Keyboard() {
    if (usual_) ::tcsetattr(STDIN_FILENO, TCSANOW, &*usual_);
  }

  // False when it is time to end. Any other key, or a new size of the terminal, brings the next frame at
  // once.
  bool wait(std::chrono::milliseconds interval) const {
    if (usual_) {  // each time, since the shell resets it after a Ctrl-Z
      termios keys = *usual_;
      keys.c_lflag &= ~(ICANON | ECHO);
      keys.c_cc[VMIN] = 1;
      ::tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    }
    std::array<pollfd, 2> inputs{{{signals_.get(), POLLIN, 0}, {usual_ ? STDIN_FILENO : -1, POLLIN, 0}}};
    ::poll(inputs.data(), inputs.size(), static_cast<int>(interval.count()));
    if (signalfd_siginfo signal{};
        inputs[0].revents != 0 && ::read(signals_.get(), &signal, sizeof signal) > 0)
      return signal.ssi_signo == SIGWINCH || signal.ssi_signo == SIGCONT;
    char key = 0;
    return inputs[1].revents == 0 || (::read(STDIN_FILENO, &key, 1) == 1 && key != 'q');
  }

 private:
  UniqueFd signals_;
  std::optional<termios> usual_;
};

uint64_t sum_of(const Record& counts) {
  uint64_t sum = 0;
  for (const std::string& key : counts.keys()) sum += counts.number(key);
  return sum;
}

void add_daemon(const RunningDaemon& daemon, const Record& counters, Rates& rates, Table& table) {
  const auto add_rate = [&](const char* name, uint64_t count) {
    table.add(std::to_string(rates.of(daemon.name + name, count, daemon.status.real("uptime_seconds"))));
  };
  table.add(daemon.name);
  for (const char* key : {"clients", "connections"}) table.add(daemon.status.text(key));
  add_rate(" mads", sum_of(counters.child("from_clients")) + sum_of(counters.child("from_fabric")));
  add_rate(" handshakes", counters.child("handshake_seconds").number("count"));
  add_rate(" drops", sum_of(counters.child("dropped")));
  add_rate(" refusals", sum_of(counters.child("refused")));
  table.add(daemon.status.text("queued_mads"));
}

// Returns how busy the client is.
uint64_t add_rates(Record& client, Rates& rates) {
  if (!client.has("mads_sent")) return 0;  // only a guest's are counted
  const auto rate_of = [&](const char* key) {
    return rates.of(client.text("id") + key, client.number(key), client.real("age_seconds"));
  };
  const uint64_t sent = rate_of("mads_sent"), received = rate_of("mads_received");
  client.set_number("sent_per_second", sent);
  client.set_number("received_per_second", received);
  return sent + received;
}

Result<std::string> make_frame(const Options& options, const Daemons& daemons, Rates& rates) {
  std::string frame;
  const auto sink = [&](std::string_view text) { frame += text; };
  auto printer = RowPrinter::make(options, sink);
  if (!printer) return tl::unexpected(printer.error());
  Table totals({{"DAEMON"},
                {"CLIENTS"},
                {"CONNECTIONS"},
                {"MADS/S"},
                {"HANDSHAKES/S"},
                {"DROPS/S"},
                {"REFUSALS/S"},
                {"QUEUED"}},
               true, sink);
  std::multimap<std::pair<uint64_t, uint64_t>, Record, std::greater<>> by_load;
  Owners finder;
  rates.begin_frame();
  if (daemons.answering.empty()) sink("no daemon answers\n");
  for (const Daemons::Silent& silent : daemons.silent) sink(printable(silent.error.message) + '\n');
  for (const RunningDaemon& daemon : daemons.answering) {
    const auto on_counters = [&](const Record& counters) { add_daemon(daemon, counters, rates, totals); };
    auto clients = daemon.each_row(make_request("stats"), on_counters).and_then([&] {
      return find_clients(daemon, options, finder);
    });
    if (!clients) sink(printable(clients.error().message) + '\n');
    for (Record& client : std::move(clients).value_or(std::vector<Record>{})) {
      const std::pair load{add_rates(client, rates), client.number("connections")};
      by_load.emplace(load, std::move(client));
    }
  }
  totals.finish();
  sink("\n");
  for (const auto& [load, client] : by_load) printer->add(client);
  printer->finish();
  return frame;
}

std::string_view first_lines(std::string_view text, size_t count) {
  size_t end = 0;
  while (count-- > 0 && end < text.size()) end = text.find('\n', end) + 1;
  return text.substr(0, end);
}

}  // namespace

Result<> top(const Options& options) {
  Daemons daemons = Daemons::find(options);
  // Only at the start is the lack of a daemon an error: the view outlasts a restart.
  if (daemons.answering.empty()) return daemons.for_each(options, {});
  if (auto known = daemons.check_port(options); !known) return known;
  const Keyboard keyboard;
  Rates rates;
  for (uint64_t shown = 1;; ++shown, daemons = Daemons::find(options)) {
    const auto frame = make_frame(options, daemons, rates);
    if (!frame) return tl::unexpected(frame.error());
    const auto terminal = terminal_size();
    print(terminal ? kHomeAndClear : shown > 1 ? "\n" : "");
    print(first_lines(*frame, terminal ? terminal->rows - 1 : SIZE_MAX));
    if (std::fflush(stdout) != 0 || shown == options.count || !keyboard.wait(options.interval)) return {};
  }
}

}  // namespace madmux::ctl
