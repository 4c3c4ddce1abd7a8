#pragma once

#include <gtest/gtest.h>

#include <sstream>

#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {

using Words = std::vector<std::string>;

inline testing::AssertionResult holds(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "'" << part << "' is not in:\n" << text;
}

inline Words lines_of(const std::string& text) {
  Words lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// The word that starts right under a heading.
inline std::string cell(const std::string& table, const std::string& heading, size_t row) {
  const Words lines = lines_of(table);
  const size_t column = (" " + lines.at(0) + " ").find(" " + heading + " ");
  const std::string& line = lines.at(row);
  if (column > 0 && line.at(column - 1) != ' ') return "misaligned";
  return line.substr(column, line.find(' ', column) - column);
}

// A process that QEMU's option names, with a socket for each address.
class Vm {
 public:
  Vm(const TestDaemon& daemon, const std::string& name, const Words& addresses)
      : process_([&] {
          for (const std::string& address : addresses) {
            GuestLink guest = daemon.guest();
            if (guest.register_gid(gid(address)) == FrameError::Ok) end_hold(guest, gid(address));
            if (::dup(guest.fd()) < 0) return 1;
          }
          return ::execlp("bash", "qemu", "-c", "echo running; read -r <> <(:); exit", "-name", name.c_str(),
                          nullptr);
        }) {
    process_.await_output("running");
  }
  pid_t pid() const { return process_.pid(); }

 private:
  Child process_;
};

// A daemon with a wire, and the means to ask it as an operator would.
class Operator : public testing::Test {
 protected:
  Words command(Words arguments) const {
    arguments.insert(arguments.begin(), {MADMUXCTL_PATH, "--runtime-dir", daemon.runtime_dir()});
    return arguments;
  }
  Outcome ctl(const Words& arguments) const { return run(command(arguments)); }

  static std::string output_of(const Words& argv) {
    const Outcome outcome = run(argv);
    EXPECT_EQ(outcome.status, 0) << argv[0] << ": " << outcome.err << outcome.out;
    return outcome.out;
  }
  std::string text(const Words& arguments) const { return output_of(command(arguments)); }

  std::string jq(const std::string& filter, const std::string& input) const {
    daemon.dir().write("answer.json", input);
    std::string result = output_of({"jq", "-rc", filter, path("answer.json")});
    if (result.ends_with('\n')) result.pop_back();
    return result;
  }
  std::string json(const std::string& filter, Words arguments) const {
    arguments.emplace_back("--json");
    return jq(filter, text(arguments));
  }

  void expect_failure(const Words& arguments, int status, const std::string& message) const {
    const Outcome outcome = ctl(arguments);
    EXPECT_EQ(outcome.status, status) << message;
    EXPECT_TRUE(holds(outcome.err, message));
  }

  void expect_valid_metrics(const std::string& metrics) const {
    daemon.dir().write("metrics.txt", metrics);
    // tools/deps unpacks it there.
    output_of({"sh", "-c",
               R"(PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/madmux/bin promtool check metrics <"$0")",
               path("metrics.txt")});
  }

  void configure(const std::string& config) {
    daemon.options().config = config;
    daemon.restart();
  }

  std::string path(const std::string& name) const { return daemon.dir().path() + "/" + name; }

  // From `guest`, which has 192.0.2.10, to a host on the wire.
  std::pair<End, End> connect_out(GuestLink& guest, uint32_t id) {
    End active{.gid = gid("192.0.2.10"), .id = id, .peer_gid = gid("192.0.2.2")};
    End passive{.gid = gid("192.0.2.2"), .id = 0x1000 + id};
    establish(guest, active, daemon.wire(), passive);
    return {active, passive};
  }

  TestDaemon daemon{{.wire = true}};
};

}  // namespace madmux::test
