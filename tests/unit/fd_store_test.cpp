// The descriptor store against a stand-in for systemd, which keeps names as the real one does.

#include "src/server/fd_store.hpp"

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "tests/unit/scratch_dir.hpp"

namespace madmux {
namespace {

class Store : public testing::Test {
 protected:
  void SetUp() override {
    sockaddr_un address{AF_UNIX, {}};
    (dir_.path() + "/notify").copy(address.sun_path, sizeof address.sun_path - 1);
    ASSERT_EQ(::bind(systemd_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
    ::setenv("NOTIFY_SOCKET", address.sun_path, 1);
    ::setenv("FDSTORE", "1000000", 1);
  }
  void TearDown() override {
    for (const char* name : {"NOTIFY_SOCKET", "FDSTORE"}) ::unsetenv(name);
  }

  void hear(FdStore& store) {
    store.flush();
    std::array<char, 256> buffer;
    for (ssize_t size = 0; (size = ::recv(systemd_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT)) > 0;) {
      const std::string message(buffer.data(), size), name = message.substr(message.find("FDNAME=") + 7);
      if (message.starts_with("FDSTORE=1")) names_.insert(name);
      if (message.starts_with("FDSTOREREMOVE=1")) names_.erase(name);
    }
  }

  void keep_clients(FdStore& store, uint64_t first, uint64_t count) {
    for (uint64_t client = first; client < first + count; ++client) {
      store.keep(client_fd_name(client), STDERR_FILENO);
      hear(store);
    }
  }

  // 0, or the errno with which systemd would fail to start the daemon.
  int start_with_names() const {
    std::string variable = "LISTEN_FDNAMES=", program = "true";
    for (const std::string& name : names_) variable += name + ":";
    std::array<char*, 2> arguments{program.data()}, environment{variable.data()};
    pid_t child = 0;
    const int error = ::posix_spawnp(&child, "true", nullptr, nullptr, arguments.data(), environment.data());
    if (error == 0) ::waitpid(child, nullptr, 0);
    return error;
  }

  ScratchDir dir_;
  UniqueFd systemd_{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  std::set<std::string> names_;
  EventLoop loop_;
  Mailbox mailbox_{loop_};
};

TEST_F(Store, HasRoomForTheUnitsMostClientsAfterYearsOfOthers) {
  FdStore store(mailbox_);
  keep_clients(store, 900'000'000, 17'408);
  EXPECT_EQ(names_.size(), 17'408U);
  EXPECT_EQ(start_with_names(), 0);
}

TEST_F(Store, StopsBeforeTheDaemonCouldNotBeStarted) {
  constexpr uint64_t kFirst = UINT64_MAX - 20'000, kCount = 11'500;
  FdStore store(mailbox_);
  keep_clients(store, kFirst, kCount);
  EXPECT_EQ(start_with_names(), 0);
  const std::string last = client_fd_name(kFirst + kCount - 1);
  ASSERT_FALSE(names_.contains(last));
  store.forget(client_fd_name(kFirst));
  keep_clients(store, kFirst + kCount - 1, 1);
  EXPECT_TRUE(names_.contains(last));

  for (uint64_t client = kFirst; client < kFirst + kCount; ++client) names_.insert(client_fd_name(client));
  EXPECT_EQ(start_with_names(), E2BIG) << "all of them would have been too many";
}

// In a child, since inherited descriptors have fixed numbers.
TEST_F(Store, TakesOverTheLongNamesOfTheLastRelease) {
  names_ = {"client-12345"};
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(STDERR_FILENO, 3);
    ::setenv("LISTEN_PID", std::to_string(::getpid()).c_str(), 1);
    ::setenv("LISTEN_FDS", "1", 1);
    ::setenv("LISTEN_FDNAMES", "client-12345", 1);
    FdStore store(mailbox_);
    const bool found = store.has_inherited_clients() && store.inherited(client_fd_name(12345));
    store.forget(client_fd_name(12345));
    store.flush();
    ::_exit(found ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  FdStore idle(mailbox_);
  hear(idle);
  EXPECT_TRUE(names_.empty());
}

}  // namespace
}  // namespace madmux
