// Holds today's build to the data in this folder. meson runs it here, with the programs on the PATH.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <madmux/verbs.h>

#include <bit>

#include "tests/released/old_state.hpp"
#include "tests/released/transcript.hpp"
#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {
namespace {

std::vector<std::string> split(const std::string& text, const std::string& separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size(); start += parts.back().size() + separator.size())
    parts.push_back(text.substr(start, text.find(separator, start) - start));
  return parts;
}

TEST(Released, FlagsAndConfigKeys) {
  for (const std::string& line : lines_of("commands.txt")) {
    const std::vector<std::string> columns = split(line, " | ");
    const Outcome outcome = run(split(columns.at(1), " "));
    EXPECT_EQ(outcome.status, std::stoi(columns[0])) << columns[1] << '\n' << outcome.err;
    for (size_t column = 2; column < columns.size(); ++column)
      EXPECT_NE(outcome.out.find(columns[column]), std::string::npos) << columns[column] << " is not in:\n"
                                                                      << outcome.out;
  }
}

class ReleasedBytes : public testing::Test {
  void SetUp() override {
    if (std::endian::native != std::endian::little || sizeof(long) != 8)
      GTEST_SKIP() << "the data is that of a little-endian 64-bit host";
  }
};

struct Fact {
  const char* name;
  int64_t found, released;
};

#define STRUCT(name, size, alignment) \
  {#name " size", sizeof(name), size}, {#name " alignment", alignof(name), alignment},
#define FIELD(type, name, offset, size)                      \
  {#type "." #name " offset", offsetof(type, name), offset}, \
      {#type "." #name " size", sizeof(decltype(type::name)), size},
#define VALUE(name, value) {#name, name, value},
#define INLINE(name, type) {#name " has its type", std::is_same_v<decltype(name), type>, true},
#define SYMBOL(name, version, type) \
  INLINE(name, type){#name "@" #version " is exported", exports(#name, #version), true},

TEST_F(ReleasedBytes, SymbolsStructsAndEnums) {
  void* library = ::dlopen(LIBRARY_PATH, RTLD_NOW);
  ASSERT_NE(library, nullptr) << ::dlerror();
  const auto exports = [&](const char* name, const char* version) {
    return ::dlvsym(library, name, version) != nullptr;
  };
  for (const Fact& fact : std::initializer_list<Fact>{
#include "tests/released/abi.def"
       }) {
    EXPECT_EQ(fact.found, fact.released) << fact.name;
  }
}

class ReleasedState : public ReleasedBytes {
 protected:
  void start() {
    daemon.dir().write("run/sim0-1.state", as_if_written_now(read_file("state-1/sim0-1.state")));
    std::filesystem::permissions(daemon.runtime_dir(), std::filesystem::perms::owner_all);
    daemon.start();
  }

  // Each start tells the two orphans' peers again, and the listings count those DREQs while they are queued.
  void await_notices() {
    expect(daemon.wire(), Kind::Dreq);
    expect(daemon.wire(), Kind::Dreq);
    EXPECT_TRUE(eventually([&] { return daemon.figure("status", "queued_mads") == 0; }));
  }

  std::vector<std::string> ctl(const std::string& arguments) const {
    std::vector<std::string> argv = split(arguments, " ");
    argv.insert(argv.begin(), {"madmuxctl", "--runtime-dir", daemon.runtime_dir()});
    return argv;
  }

  void expect_rows(const std::string& command, const std::string& rows) const {
    daemon.dir().write("rows.json", rows);
    const Outcome missing = run({"jq", "-c", "--slurpfile", "listings", "state-1/listings.json", "--arg",
                                 "command", command, "-f", "missing.jq", daemon.dir().path() + "/rows.json"});
    EXPECT_TRUE(rows.starts_with('[')) << command << " printed: " << rows;
    EXPECT_EQ(missing.status, 0) << missing.err;
    EXPECT_EQ(missing.out, "") << command << " printed: " << rows;
  }

  TestDaemon daemon{{.wire = true, .flags = {"--return-timeout", "600"}, .start = false}};
};

TEST_F(ReleasedState, ListingsAreWholeWithTheirKeysAlsoOnceItIsSavedAnew) {
  start();
  for (const bool saved_anew : {false, true}) {
    if (saved_anew) daemon.restart(SIGKILL);
    await_notices();
    for (const char* command :
         {"status", "ports", "clients", "connections", "listeners", "sessions", "stats", "doctor"})
      expect_rows(command, run(ctl(command + std::string(" --json"))).out);
  }
  Child trace(ctl("trace --json --count 1 --gid 192.0.2.3"));
  trace.await_output("listening");
  send(daemon.wire(), End{.gid = gid("192.0.2.3"), .id = 1, .peer_gid = gid("192.0.2.1")}, Kind::Rtu);
  EXPECT_EQ(trace.wait(), 0);
  expect_rows("trace", "[" + trace.out() + "]");
}

TEST(Released, MetricNames) {
  const TestDaemon daemon;
  const std::string metrics = '\n' + run({"madmuxctl", "--runtime-dir", daemon.runtime_dir(), "metrics"}).out;
  const std::vector<std::string> starts = split(read_file("metrics.txt"), "\n");
  ASSERT_GT(starts.size(), 100U);
  for (const std::string& start : starts) EXPECT_NE(metrics.find('\n' + start), std::string::npos) << start;
}

}  // namespace
}  // namespace madmux::test
