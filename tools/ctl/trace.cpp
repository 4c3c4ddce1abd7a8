// trace and capture.

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <charconv>
#include <csignal>
#include <ctime>
#include <list>

#include "src/base/text.hpp"
#include "tools/ctl/clients.hpp"
#include "tools/ctl/output.hpp"
#include "tools/ctl/pcap.hpp"

namespace madmux::ctl {
namespace {

// Becomes readable at the first signal to end. A second has its usual effect, even while a write blocks.
int catch_ending_signals() {
  static const int raised = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  struct sigaction action {};
  action.sa_handler = [](int) { ::eventfd_write(raised, 1); };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);
  return raised;
}

// Follows every daemon's MADs until --count is reached or a signal comes. After a signal it still reads what
// the daemons had seen by then.
class Follower {
 public:
  // Gets a MAD's row, or a row that says how many were missed. True if that counts towards --count.
  using OnMad = std::function<bool(const Record&)>;

  explicit Follower(const Options& options) : options_(options) {}

  bool start() {
    const Daemons daemons = Daemons::find(options_);
    Owners finder;
    result_ = daemons.check_port(options_).and_then([&] {
      return daemons.for_each(options_, [&](const RunningDaemon& daemon) { return follow(daemon, finder); });
    });
    if (result_ && answers_.empty()) result_ = fail("{}", nobody_fits(options_));
    unconfirmed_ = answers_.size();
    signals_ = catch_ending_signals();
    return !answers_.empty();
  }

  void run(const OnMad& on_row) {
    while (!answers_.empty() && !is_full() && std::fflush(stdout) == 0) {
      std::vector<pollfd> inputs{{signals_, POLLIN, 0}};
      for (const Answer& answer : answers_) inputs.push_back({answer.socket(), POLLIN, 0});
      const int timeout_ms = signals_ >= 0 ? -1 : static_cast<int>(options_.timeout.count() * 1000);
      const bool timed_out = ::poll(inputs.data(), inputs.size(), timeout_ms) == 0;
      if (timed_out) return report("a daemon did not end its trace in time; its last MADs may be missing");
      if (inputs[0].revents != 0) wind_down();
      size_t index = 0;
      answers_.remove_if(
          [&](Answer& answer) { return inputs[++index].revents != 0 && !read(answer, on_row); });
    }
  }

  const Result<>& result() const { return result_; }
  uint64_t seen() const { return seen_; }
  uint64_t missed() const { return missed_; }

 private:
  Result<> follow(const RunningDaemon& daemon, Owners& finder) {
    const auto requests = requests_for("trace", daemon, options_, finder);
    if (!requests) return tl::unexpected(requests.error());
    if (requests->empty()) return {};
    if (requests->size() > 1) return fail("too many clients fit that; give --gid instead");
    return Answer::ask(daemon.socket_path, requests->front(), daemon.timeout).map([&](Answer answer) {
      answers_.push_back(std::move(answer));
    });
  }

  bool is_full() const { return options_.count && seen_ >= *options_.count; }

  void report(std::string_view message) {
    warn(message);
    result_ = tl::unexpected(Error{});
  }

  // False once this answer is over.
  bool read(Answer& answer, const OnMad& on_row) {
    const auto done = answer.read_some([&](const Record& row) {
      if (row.has("tracing")) {
        if (--unconfirmed_ == 0) warn("listening; end with Ctrl-C");
      } else if (!is_full()) {
        missed_ += row.number("missed");
        if (on_row(row)) ++seen_;
      }
    });
    if (!done) report(done.error().message);
    return done && !answer.ended();
  }

  void wind_down() {
    signals_ = -1;
    for (const Answer& answer : answers_) answer.ask_to_end();
  }

  const Options& options_;
  std::list<Answer> answers_;
  int signals_ = -1;
  Result<> result_;
  size_t unconfirmed_ = 0;
  uint64_t seen_ = 0, missed_ = 0;
};

std::string line_for(const Record& row) {
  if (row.has("missed"))
    return fmt::format("{}: missed {} MADs by reading too slowly", row.text("daemon"), row.number("missed"));
  const uint64_t time_us = row.number("time_us");
  std::string fate = row.text("fate");
  if (row.has("receiver"))
    fate += (fate == "delivered" || fate == "reported" ? " to " : " on the way to ") + row.text("receiver");
  if (row.has("reason")) fate += ", " + row.text("reason");
  if (row.has("why")) fate += ": " + row.text("why");
  const auto seconds = static_cast<time_t>(time_us / 1'000'000);
  tm time{};
  ::localtime_r(&seconds, &time);
  const auto known = [&](const char* key) { return row.has(key) ? row.text(key) : "-"; };
  std::string ends = known("source_gid");
  if (row.text("fate") != "refused") ends += " > " + known("destination_gid");
  return fmt::format("{:02}:{:02}:{:02}.{:06} {} {} from {}: {} => {}", time.tm_hour, time.tm_min,
                     time.tm_sec, time_us % 1'000'000, known("port"), ends,
                     row.text(row.has("sender") ? "sender" : "origin"), row.text("text"), fate);
}

std::optional<Envelope> envelope_of(const Record& row) {
  const auto source = Gid::parse(row.text("source_gid")),
             destination = Gid::parse(row.text("destination_gid"));
  const std::string hex = row.text("mad");
  if (!source || !destination || hex.size() != 2 * kMadSize) return std::nullopt;
  Envelope envelope{*source, *destination};
  for (size_t i = 0; i < kMadSize; ++i)
    std::from_chars(&hex[2 * i], &hex[2 * i + 2], envelope.mad.bytes[i], 16);
  return envelope;
}

// Private data may hold secrets, so a new file is its owner's alone.
Result<> redirect_output(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (file && ::dup2(file.get(), STDOUT_FILENO) >= 0) return {};
  return fail("cannot write {}: {}; choose another file", path, errno_text());
}

// Other failures are left to the Follower.
Result<> check_for_mads(const Options& options) {
  const Daemons daemons = Daemons::find(options);
  Options by_port;
  by_port.port = options.port;
  bool may_see_mads = daemons.answering.empty() || !daemons.silent.empty() || !daemons.check_port(options);
  std::string netdev = "NETDEV";
  const auto on_port = [&](const Record& port) {
    may_see_mads = may_see_mads || port.has("socket");
    if (port.has("netdev")) netdev = shell_word(port.text("netdev"));
  };
  for (const RunningDaemon& daemon : daemons.answering) {
    if (!daemon.each_row(make_filtered_request("ports", by_port), on_port)) return {};
  }
  if (may_see_mads) return {};
  return fail(
      "there is nothing to capture: madmuxd holds no {}port, and the kernel's CM shows it no MADs. Use "
      "'madmuxctl trace' for that CM's calls and events, or for RoCE v2 packets 'tcpdump -i {} udp port "
      "4791'",
      options.port.empty() ? "" : "such ", netdev);
}

}  // namespace

Result<> trace(const Options& options) {
  Follower follower(options);
  if (!follower.start()) return follower.result();
  follower.run([&](const Record& row) {
    print((options.json ? row.dump() : printable(line_for(row))) + '\n');
    return !row.has("missed");
  });
  return follower.result();
}

Result<> capture(const Options& options) {
  const std::string& path = options.operands.front();
  if (path == "-" && ::isatty(STDOUT_FILENO))
    return misuse("a capture is not for a terminal; give a file, or pipe it");
  if (auto useful = check_for_mads(options); !useful) return useful;
  Follower follower(options);
  if (!follower.start()) return follower.result();
  if (path != "-") {
    if (auto opened = redirect_output(path); !opened) return opened;
  }
  print(pcap_file_header());
  follower.run([](const Record& row) {
    const auto envelope = envelope_of(row);
    if (envelope) print(pcap_packet(*envelope, row.number("time_us")));
    return envelope.has_value();
  });
  if (std::fflush(stdout) == 0 && !std::ferror(stdout))
    warn(fmt::format("{} MADs captured, {} missed", follower.seen(), follower.missed()));
  return follower.result();
}

}  // namespace madmux::ctl
