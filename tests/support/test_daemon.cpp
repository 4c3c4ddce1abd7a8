#include "tests/support/test_daemon.hpp"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include "src/base/unix_socket.hpp"
#include "tests/support/exchange.hpp"

namespace madmux::test {

Gid gid(std::string_view address) { return Gid::parse(address).value(); }

std::string madmuxd_path() { return MADMUXD_PATH; }

TestDaemon::TestDaemon(DaemonOptions options) : options_(std::move(options)) {
  if (options_.wire) wire_ = std::make_unique<WireLink>(dir_.path() + "/wire-sim0-1");
  if (options_.start) start();
}

TestDaemon::~TestDaemon() {
  try {
    if (!stopped_) stop();
  } catch (const std::runtime_error& error) {
    ADD_FAILURE() << error.what();
  }
  if (process_ && (testing::Test::HasFailure() || std::uncaught_exceptions() > 0))
    std::fprintf(stderr, "madmuxd's log:\n%s", log().c_str());
}

std::vector<std::string> TestDaemon::command() const {
  std::vector<std::string> argv = options_.wrapper;
  argv.insert(argv.end(), {madmuxd_path(), "-s", dir_.path() + "/mux", "--runtime-dir", runtime_dir()});
  if (options_.kernel_cm) {
    argv.emplace_back("--kernel-cm");
  } else if (wire_) {
    argv.insert(argv.end(), {"-d", "sim0", "--wire", dir_.path() + "/wire"});
  } else {
    argv.insert(argv.end(), {"-d", "sim0", "--simulate"});
  }
  if (!options_.config.empty()) argv.insert(argv.end(), {"--config", config_file()});
  argv.insert(argv.end(), options_.flags.begin(), options_.flags.end());
  return argv;
}

void TestDaemon::start() {
  if (!options_.config.empty()) dir_.write("madmux.json", options_.config);
  process_ = std::make_unique<Child>(command());
  await_log(" ready\n");
  stopped_ = false;
  if (wire_) wire_->await_daemon();
}

void TestDaemon::stop(int signal) {
  stopped_ = true;
  EXPECT_TRUE(signal == SIGKILL || process_->is_running()) << "madmuxd has exited by itself";
  EXPECT_EQ(process_->end(signal), signal == SIGKILL ? 128 + SIGKILL : 0) << "madmuxd's exit status";
  EXPECT_EQ(log().find("runtime error:"), std::string::npos) << "UBSan has a report";
  if (wire_) wire_->drain_to_end();
}

void TestDaemon::restart(int signal) {
  stop(signal);
  start();
}

uint64_t TestDaemon::figure(const std::string& command, const std::string& key) const {
  const UniqueFd control = connect_unix(runtime_file("ctl"), SOCK_STREAM);
  const std::string request = fmt::format("{{\"version\":1,\"command\":\"{}\"}}\n", command);
  if (::send(control.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0)
    throw std::runtime_error("the control socket: " + errno_text());
  std::string answer;
  std::array<char, 4096> block;
  while (sim::wait_for_fd(control.get(), POLLIN, sim::Clock::now() + sim::kTimeout)) {
    const ssize_t got = ::read(control.get(), block.data(), block.size());
    if (got <= 0) break;
    answer.append(block.data(), got);
  }
  const std::string label = '"' + key + "\":";
  size_t at = answer.find(label);
  if (at == std::string::npos) throw std::runtime_error(fmt::format("no {} in: {}", key, answer));
  uint64_t sum = 0;
  for (; at != std::string::npos; at = answer.find(label, at + 1)) {
    const char* value = &answer[at + label.size()];
    sum += *value == 't' ? 1 : std::strtoull(value, nullptr, 10);
  }
  return sum;
}

GuestLink TestDaemon::guest(const Gid& address, bool held) const {
  GuestLink link = guest();
  if (link.register_gid(address) != FrameError::Ok)
    throw std::runtime_error("the daemon refused the GID " + address.to_string());
  if (!held) end_hold(link, address);
  return link;
}

}  // namespace madmux::test
