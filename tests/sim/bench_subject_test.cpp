// What madmux-bench leaves behind, and whom it signals, when a contender cannot be started.

#include <gtest/gtest.h>

#include <cerrno>
#include <filesystem>

#include "tools/bench/subject.hpp"

namespace {

bool fork_fails = false;
pid_t last_child = 0;
std::vector<pid_t> signalled;
std::string last_directory;

}  // namespace

// The linker sends Subject's calls here. A signal gets through only to the process that was forked last.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
pid_t __real_fork();
int __real_kill(pid_t pid, int signal);
char* __real_mkdtemp(char* pattern);

pid_t __wrap_fork() {
  if (!fork_fails) return last_child = __real_fork();
  errno = EAGAIN;
  return -1;
}

int __wrap_kill(pid_t pid, int signal) {
  signalled.push_back(pid);
  return pid > 0 && pid == last_child ? __real_kill(pid, signal) : 0;
}

char* __wrap_mkdtemp(char* pattern) {
  char* made = __real_mkdtemp(pattern);
  if (made) last_directory = made;
  return made;
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace madmux::bench {
namespace {

class BenchSubject : public testing::Test {
 protected:
  void SetUp() override {
    fork_fails = false;
    signalled.clear();
    last_directory.clear();
  }

  void TearDown() override {
    ASSERT_FALSE(last_directory.empty());
    EXPECT_EQ(std::filesystem::remove_all(last_directory), 0U) << last_directory << " was left behind";
  }
};

TEST_F(BenchSubject, SignalsNobodyElseWhenARestartCannotFork) {
  {
    Subject subject(Contender::Floor, {});
    fork_fails = true;
    EXPECT_THROW(subject.kill_and_restart(), std::runtime_error);
  }
  EXPECT_EQ(signalled, std::vector{last_child});
}

TEST_F(BenchSubject, CleansUpAfterADaemonThatDoesNotStart) {
  Programs programs;
  programs.madmuxd = "false";
  EXPECT_THROW(Subject(Contender::Madmuxd, programs), std::runtime_error);
  EXPECT_TRUE(signalled.empty());  // its ID may be another's by now
}

}  // namespace
}  // namespace madmux::bench
