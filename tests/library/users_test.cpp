// Whose rights and quota count, as processes change their user and hand IDs to others.

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/library/program.hpp"

namespace madmux::test {
namespace {

bool low_ports_end_at_1024() {
  return read_file("/proc/sys/net/ipv4/ip_unprivileged_port_start") == "1024\n";
}

class Users : public testing::Test {
 protected:
  static constexpr uid_t kAlice = 61001, kBob = 61002;

  void SetUp() override { std::filesystem::permissions(daemon.dir().path(), std::filesystem::perms(0755)); }

  // A context that the daemon takes for that user's. If the tests do not run as root, it is their user's.
  std::unique_ptr<Program> program_of(uid_t user) {
    if (::geteuid() != 0) return std::make_unique<Program>(daemon);
    EXPECT_EQ(::seteuid(user), 0);
    const std::shared_ptr<void> back_to_root(nullptr, [](void*) { EXPECT_EQ(::seteuid(0), 0); });
    return std::make_unique<Program>(daemon);
  }

  TestDaemon daemon{{.flags = {"--socket-mode", "0666"}}};
};

TEST_F(Users, APrivilegedPortNeedsRoot) {
  if (!low_ports_end_at_1024()) GTEST_SKIP() << "the sysctl is changed";
  const auto alice = program_of(kAlice);
  EXPECT_EQ(alice->bind(alice->create(), kHost, 1023), MADMUX_E_DENIED);
  EXPECT_EQ(alice->bind(alice->create(), kHost, 1024), 0);
  EXPECT_THROW(alice->listen_for_service(ip_service_id(PortSpace::Tcp, 445)), std::runtime_error);
  Program self(daemon);
  EXPECT_EQ(self.bind(self.create(), kHost, 445), ::geteuid() == 0 ? 0 : MADMUX_E_DENIED);
}

TEST_F(Users, OneCannotNarrowOrShareAnothersPortEvenAcrossARestart) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can play two users";
  const auto alice = program_of(kAlice);
  alice->listen("::");
  const auto expect_bob_refused = [&] {
    const auto bob = program_of(kBob);
    const madmux_id id = bob->create();
    must(madmux_set_option(*bob, id, MADMUX_OPT_REUSEADDR, 1));
    EXPECT_EQ(bob->bind(id, "::"), MADMUX_E_IN_USE);
    EXPECT_EQ(bob->bind(id, kHost), MADMUX_E_IN_USE);
    EXPECT_EQ(bob->bind(id, "::", kPort, kPeer), MADMUX_E_IN_USE);
    EXPECT_THROW(bob->listen_for_service(ip_service_id(PortSpace::Tcp, kPort)), std::runtime_error);
  };
  expect_bob_refused();
  daemon.restart(SIGKILL);
  expect_bob_refused();
  program_of(kAlice)->listen("::", kPeer);
}

TEST_F(Users, WithNoPolicyOneLeavesSocketsAndIdsForRootAndForOthers) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can play two users";
  daemon.options().config = R"({"limits": {"clients": 32, "connections": 80}})";
  daemon.restart();
  std::vector<std::unique_ptr<Program>> alices(28);
  for (auto& alice : alices) alice = program_of(kAlice);
  EXPECT_THROW(program_of(kAlice), std::runtime_error);
  for (int count = 0; count < 70; ++count) alices.front()->create();
  EXPECT_THROW(alices.back()->create(), std::runtime_error);
  const auto bob = program_of(kBob);
  bob->listen();
  Program root(daemon);
  root.take(root.give(root.create()));
}

TEST_F(Users, RootHandsAPrivilegedListenerToAUser) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can bind the port";
  Program root(daemon);
  const madmux_id listener = root.create();
  must(root.bind(listener, kHost, 445));
  must(madmux_listen(root, listener, 0));
  const auto alice = program_of(kAlice);
  EXPECT_EQ(alice->take(root.give(listener)), listener);
  GuestLink guest = daemon.guest(gid(kGuest));
  End vm = caller(1, kGuest);
  vm.service_id = ip_service_id(PortSpace::Tcp, 445);
  send(guest, vm, Kind::Req);
  EXPECT_EQ(alice->expect(MADMUX_EVENT_REQUEST).listener, listener);
}

// Only root may open this daemon's socket.
class ChangingUser : public OnTheWire {
 protected:
  static constexpr uid_t kWorker = 61003;

  void SetUp() override {
    if (::geteuid() != 0 || Child([] { return ::setuid(kWorker); }).wait() != 0)
      GTEST_SKIP() << "only root can change its user";
  }

  static void hold(bool condition, const char* what) {
    if (!condition) throw std::runtime_error(what);
  }

  // In a child: the test goes on, and the child when it gets SIGCONT.
  static void pause() { ::raise(SIGSTOP); }
  static void await_pause(const Child& child) {
    ASSERT_TRUE(eventually([&] {
      return read_file(fmt::format("/proc/{}/stat", child.pid())).find(") T ") != std::string::npos;
    })) << child.err();
  }

  static int bind_low_port(Program& who) { return who.bind(who.create(), kHost, 445); }

  void open_to_everyone() {
    std::filesystem::permissions(daemon.dir().path(), std::filesystem::perms(0755));
    daemon.options().flags = {"--socket-mode", "0666"};
    daemon.restart();
  }
};

TEST_F(ChangingUser, AProcessKeepsItsIdsAcrossARestartWhereverItHasGone) {
  Child child([&] {
    Program worker(daemon);
    const madmux_id listener = worker.listen();
    hold(::chroot(daemon.runtime_dir().c_str()) == 0 && ::setuid(kWorker) == 0, "dropping privileges");
    pause();
    hold(worker.query(listener).state == MADMUX_STATE_LISTENING, "the listener lasts");
    hold(worker.take(worker.give(listener)) == listener, "it can be handed on");
    return 0;
  });
  await_pause(child);
  daemon.restart(SIGKILL);
  child.signal(SIGCONT);
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(ChangingUser, AHandOffAdmitsItsReceiverAndGivesNoOtherRight) {
  Child child([&] {
    Program root(daemon);
    const UniqueFd handoff = root.give(root.listen());
    hold(::setuid(kWorker) == 0, "setuid");
    madmux_context* context = nullptr;
    madmux_id id = 0, other = 0;
    hold(open_context(daemon.runtime_dir(), &context) != 0, "the socket is closed to this user");
    must(madmux_adopt(nullptr, handoff.get(), &context, &id));
    for (const bool restarts : {true, false}) {
      must(madmux_listen(context, id, 5));
      hold(madmux_create(context, MADMUX_PS_TCP, MADMUX_QP_DEFAULT, 0, &other) == MADMUX_E_DENIED,
           "no new ID");
      if (restarts) pause();
    }
    madmux_close(context);
    return 0;
  });
  await_pause(child);
  daemon.restart(SIGKILL);
  child.signal(SIGCONT);
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(ChangingUser, AListenersPortGoesToItsNewOwner) {
  open_to_everyone();
  const UniqueFd handoff = program.give(program.listen("::"));
  ASSERT_EQ(::seteuid(kWorker), 0);
  Program worker(daemon);
  ASSERT_EQ(::seteuid(0), 0);
  worker.take(handoff);
  for (int run = 0; run < 2; ++run, daemon.restart(SIGKILL)) {
    EXPECT_EQ(program.bind(program.create(), kHost), MADMUX_E_IN_USE);
    const madmux_id narrower = worker.create();
    EXPECT_EQ(worker.bind(narrower, kHost), 0);
    must(madmux_destroy(worker, narrower));
  }
}

TEST_F(ChangingUser, TheCapabilityOpensLowPortsToContextsThatWereOpenedWithIt) {
  if (!low_ports_end_at_1024()) GTEST_SKIP() << "the sysctl is changed";
  open_to_everyone();
  Child child([&] {
    const auto keep = [](uint32_t capabilities) {
      __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
      __user_cap_data_struct sets[2] = {{capabilities, capabilities, 0}, {}};
      hold(::syscall(SYS_capset, &header, sets) == 0, "capset");
    };
    hold(::prctl(PR_SET_KEEPCAPS, 1) == 0 && ::setuid(kWorker) == 0, "setuid");
    keep(1U << CAP_NET_BIND_SERVICE);
    Program with(daemon);
    keep(0);
    Program without(daemon);
    pause();
    hold(bind_low_port(without) == MADMUX_E_DENIED, "without it");
    return bind_low_port(with);
  });
  await_pause(child);
  daemon.restart(SIGKILL);
  child.signal(SIGCONT);
  EXPECT_EQ(child.wait(), 0) << child.err();
}

TEST_F(ChangingUser, ADenialNamesOnlyTheCauseThatApplies) {
  const auto text_for = [&](const std::function<int()>& attempt) {
    Child child([&] {
      hold(::setuid(kWorker) == 0, "setuid");
      hold(attempt() == MADMUX_E_DENIED, "denied");
      std::string named;
      for (const char* cause : {"group", "policy", "privileged"})
        named += std::strstr(madmux_strerror(MADMUX_E_DENIED), cause) ? cause : "";
      return ::write(STDOUT_FILENO, named.data(), named.size()) < 0 ? 1 : 0;
    });
    EXPECT_EQ(child.wait(), 0) << child.err();
    return child.out();
  };
  const auto open = [&] {
    madmux_context* context = nullptr;
    return open_context(daemon.runtime_dir(), &context);
  };
  EXPECT_EQ(text_for(open), "group");  // the directory
  std::filesystem::permissions(daemon.dir().path(), std::filesystem::perms(0755));
  EXPECT_EQ(text_for(open), "group");
  open_to_everyone();
  if (low_ports_end_at_1024()) {
    EXPECT_EQ(text_for([&] {
                Program user(daemon);
                return bind_low_port(user);
              }),
              "privileged");
  }
  daemon.options().config = R"({"policy": [{"users": [0]}]})";
  daemon.restart();
  EXPECT_EQ(text_for(open), "policy");
}

TEST_F(ChangingUser, AUserNamespaceOpensNoLowPort) {
  if (!low_ports_end_at_1024()) GTEST_SKIP() << "the sysctl is changed";
  open_to_everyone();
  constexpr int kNoNamespaces = 77;
  Child child([&] {
    hold(::setuid(kWorker) == 0, "setuid");
    // unshare() refuses a process that has a second thread, such as ThreadSanitizer's.
    const long inside = ::syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, nullptr, nullptr, nullptr, nullptr);
    if (inside < 0) return kNoNamespaces;
    if (inside == 0) {
      Program almighty(daemon);
      ::_exit(bind_low_port(almighty) == MADMUX_E_DENIED ? 0 : 1);
    }
    int status = -1;
    ::waitpid(static_cast<pid_t>(inside), &status, 0);
    return status == 0 ? 0 : 1;
  });
  if (child.wait() == kNoNamespaces) GTEST_SKIP() << "users may not make namespaces here";
  EXPECT_EQ(child.wait(), 0) << child.err();
}

}  // namespace
}  // namespace madmux::test
