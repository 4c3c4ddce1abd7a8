// Who owns what, and what neither clients nor operators can do to each other.

#include <linux/sched.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "src/base/unix_socket.hpp"
#include "tests/control/operator.hpp"

namespace madmux::test {
namespace {

using namespace std::string_literals;

UniqueFd ask(const TestDaemon& daemon, const std::string& request) {
  UniqueFd socket = connect_unix(daemon.runtime_file("ctl"), SOCK_STREAM);
  ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
  return socket;
}

std::string request_for(const std::string& command) {
  return fmt::format("{{\"version\":1,\"command\":\"{}\"}}\n", command);
}

bool await_input(const UniqueFd& socket) {
  return sim::wait_for_fd(socket.get(), POLLIN, sim::Clock::now() + sim::kTimeout);
}

std::string read_to_end(const UniqueFd& socket) {
  ::shutdown(socket.get(), SHUT_WR);
  std::string text;
  std::array<char, 65536> block;
  for (ssize_t got = 0; await_input(socket) && (got = ::read(socket.get(), block.data(), block.size())) > 0;)
    text.append(block.data(), got);
  return text;
}

struct DescriptorMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

void send_descriptor(const UniqueFd& channel, int fd) {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof fd);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &fd, sizeof fd);
  ::sendmsg(channel.get(), &message.header, 0);
}

UniqueFd receive_descriptor(const UniqueFd& channel) {
  DescriptorMessage message;
  int fd = -1;
  if (await_input(channel) && ::recvmsg(channel.get(), &message.header, MSG_CMSG_CLOEXEC) == 1)
    std::memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message.header)), sizeof fd);
  return UniqueFd(fd);
}

// Makes a connection to itself, and then does as the bytes on the channel say: 'f' forks and leaves further
// orders to the child, and 'p' passes the socket and exits.
int play_creator(const TestDaemon& daemon, const std::string& channel_path) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  End active{.gid = gid("192.0.2.10"), .id = 1, .peer_gid = gid("192.0.2.10")};
  End passive{.gid = gid("192.0.2.10"), .id = 2};
  establish(guest, active, guest, passive);
  const UniqueFd channel = connect_unix(channel_path, SOCK_STREAM);
  for (char order = 0; ::read(channel.get(), &order, 1) == 1;) {
    if (order == 'p') {
      send_descriptor(channel, guest.fd());
      break;
    }
    if (::fork() != 0) ::pause();
    fmt::print("{} forked\n", ::getpid());
  }
  return 0;
}

class Owners : public Operator {
 protected:
  void SetUp() override {
    const UniqueFd listener = listen_unix(path("channel"), SOCK_STREAM, 0600, std::nullopt).value();
    creator.emplace([&] { return play_creator(daemon, path("channel")); });
    ASSERT_TRUE(await_input(listener)) << creator->err();
    channel.reset(::accept(listener.get(), nullptr, nullptr));
  }
  void order(char letter) const { ASSERT_EQ(::write(channel.get(), &letter, 1), 1); }
  std::string who() const {
    return json(".[0] | [.creator_pid, .creator_running, .owner_pids]", {"connections"});
  }
  std::string count_for(pid_t pid) const {
    return json("length", {"connections", "--pid", std::to_string(pid)});
  }

  std::optional<Child> creator;
  UniqueFd channel;
};

TEST_F(Owners, FollowForkTheCreatorsExitAndDescriptorPassing) {
  const pid_t first = creator->pid();
  EXPECT_EQ(who(), fmt::format("[{0},true,[{0}]]", first));

  order('f');
  creator->await_output("forked");
  const pid_t forked = std::stoi(creator->out());
  EXPECT_EQ(who(), fmt::format("[{},true,[{},{}]]", first, std::min(first, forked), std::max(first, forked)));

  creator->end(SIGKILL);
  EXPECT_EQ(who(), fmt::format("[{},false,[{}]]", first, forked));
  EXPECT_EQ(count_for(first), "2");
  EXPECT_EQ(count_for(forked), "2");
  EXPECT_TRUE(holds(text({"connections"}), fmt::format("{}(exited) {}", first, forked)));

  order('p');
  EXPECT_TRUE(eventually([&] { return who() == fmt::format("[{},false,null]", first); }))
      << "while in flight";
  EXPECT_TRUE(holds(ctl({"connections"}).err, "owners cannot be seen"));

  const UniqueFd received = receive_descriptor(channel);
  EXPECT_EQ(who(), fmt::format("[{},false,[{}]]", first, ::getpid()));
  EXPECT_EQ(count_for(forked), "0");
}

TEST_F(Owners, AReusedPidIsNeitherCreatorNorOwner) {
  pid_t reused = creator->pid();
  order('p');
  const UniqueFd received = receive_descriptor(channel);
  ASSERT_EQ(creator->wait(), 0);
  // Start times are counted in clock ticks, and no real pid comes round within one.
  const auto next_tick = sim::Clock::now() + std::chrono::milliseconds(20);
  eventually([&] { return sim::Clock::now() > next_tick; });

  Child parent([&] {
    clone_args arguments{};
    arguments.exit_signal = SIGCHLD;
    arguments.set_tid = reinterpret_cast<uintptr_t>(&reused);
    arguments.set_tid_size = 1;
    const long pid = ::syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid == 0) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (pid <= 0) fmt::print("tried: {}\n", pid == 0 ? "done" : errno_text());
    return ::pause();
  });
  parent.await_output("tried");
  if (!holds(parent.out(), "done")) GTEST_SKIP() << "choosing a pid needs CAP_SYS_ADMIN; " << parent.out();

  EXPECT_EQ(who(), fmt::format("[{},false,[{}]]", reused, ::getpid()));
  EXPECT_EQ(count_for(reused), "0");
}

TEST_F(Operator, OwnersAreFoundInAnotherNetworkNamespace) {
  Child contained([&] {
    if (::unshare(CLONE_NEWNET) != 0) return fmt::print("tried: {}\n", errno_text()), 0;
    const GuestLink guest = daemon.guest(gid("192.0.2.10"));
    fmt::print("tried: done\n");
    return ::pause();
  });
  contained.await_output("tried");
  if (!holds(contained.out(), "done")) GTEST_SKIP() << "it needs CAP_SYS_ADMIN; " << contained.out();
  EXPECT_EQ(json(".[].owner_pids", {"clients"}), fmt::format("[{}]", contained.pid()));
}

TEST_F(Operator, TheSocketIsClosedToOthersEvenIfClientsSocketsAreOpen) {
  daemon.options().flags = {"--socket-mode", "0666"};
  daemon.restart();
  using std::filesystem::perms;
  EXPECT_EQ(std::filesystem::status(daemon.runtime_file("ctl")).permissions(),
            perms::owner_read | perms::owner_write);
  if (::geteuid() != 0) GTEST_SKIP() << "only root can play another user";

  ::chmod(daemon.dir().path().c_str(), 0755);
  std::filesystem::copy_file(MADMUXCTL_PATH, path("madmuxctl"));
  const Words as_nobody{"setpriv",         "--reuid=65534", "--regid=65534",      "--clear-groups",
                        path("madmuxctl"), "--runtime-dir", daemon.runtime_dir(), "--json",
                        "clients"};
  const GuestLink guest = daemon.guest(gid("192.0.2.10"));
  const Outcome refused = run(as_nobody);
  EXPECT_EQ(refused.status, 1);
  EXPECT_TRUE(holds(refused.err, "no permission to use"));
  EXPECT_EQ(refused.out, "");

  ::chmod(daemon.runtime_file("ctl").c_str(), 0666);
  EXPECT_EQ(
      jq(".[] | [.creator_pid, .owner_pids, .owners_note]", output_of(as_nobody)),
      fmt::format(R"([{},null,"owners cannot be seen: some processes are closed to this user; run as root"])",
                  ::getpid()));
  EXPECT_EQ(json(R"(.[] | select(.check == "control_socket").fix)", {"doctor"}),
            "chmod o= " + daemon.runtime_file("ctl"));
}

TEST_F(Operator, HostileNamesStayText) {
  daemon.options().flags = {"--instance", "a\"}\\\n\x1b[2J\xff"};
  daemon.restart();
  const auto start_vm = [&](const std::string& name) {
    return [&, name] {
      const GuestLink guest = daemon.guest();
      const int inherited = ::dup(guest.fd());
      ::execlp("bash", "qemu", "-c", "echo running; kill -STOP $$; exit", "-name", name.c_str(), nullptr);
      return inherited;
    };
  };
  Child hostile(start_vm("debug-threads=on,guest=a,,b\"\n\x1b]0;x\a\xc0\xe2\x80\xae"));
  hostile.await_output("running");
  Child wide(start_vm("日本語,process=x"));
  wide.await_output("running");

  const std::string daemon_name = R"(a"}\\x0a\x1b[2J\xff)",
                    vm_name = R"(a,b"\x0a\x1b]0;x\x07\xc0\xe2\x80\xae)";
  EXPECT_EQ(json(".[] | .id, .name", {"clients"}),
            fmt::format("{0}/2\n{1}\n{0}/3\n日本語", daemon_name, vm_name));
  const std::string table = text({"clients"});
  EXPECT_TRUE(holds(table, vm_name + " connected"));
  EXPECT_TRUE(holds(table, "日本語" + std::string(vm_name.size() - 6, ' ') + " connected"));
  EXPECT_EQ(std::count(table.begin(), table.end(), '\n'), 3);

  const std::string metrics = text({"metrics"});
  expect_valid_metrics(metrics);
  EXPECT_TRUE(holds(metrics, R"(madmux_guests{daemon="a\"}\\\\x0a\\x1b[2J\\xff"} 2)"));
  for (const std::string& output : {table, metrics, text({"doctor"}), ctl({"kick", "\x1b[2J\xff"}).err})
    EXPECT_EQ(output.find_first_of("\x1b\a\xff\xc0"), std::string::npos) << output;
  text({"kick", daemon_name + "/2"});
}

TEST_F(Operator, BadRequestsGetAnErrorAndNothingElse) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  connect_out(guest, 7);
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "one line of JSON"},
      {"status\n", "one line of JSON"},
      {"\0\xff\x1b\n"s, "one line of JSON"},
      {std::string(1000, '[') + "\n", "one line of JSON"},
      {R"({"version":1,"command":"sta)", "one line of JSON"},
      {std::string(100'000, 'x'), "at most 1024 bytes"},
      {R"({"version":2,"command":"status"})", "speaks version 1"},
      {R"({"version":1,"command":["status"]})", "must be a string"},
      {R"({"version":1,"command":"\u001b{}%n"})", R"(unknown command '\\x1b{}%n')"},
      {R"({"version":1,"command":"status","all":"yes"})", "unknown key"},
      {R"({"version":1,"command":"connections","form":"xml"})", "unknown form"},
      {R"({"version":1,"command":"trace","gid":"::g"})", "is not a GID"},
      {R"({"version":1,"command":"clients","clients":"2,,"})", "not a list of clients"},
      {R"({"version":1,"command":"listeners","service":"sctp:1"})", "not a service"},
      {R"({"version":1,"command":"kick"})", "no client"},
      {R"({"version":1,"command":"kick","id":"2x"})", "no client"},
      {R"({"version":1,"command":"kick","id":"18446744073709551618"})", "no client"},
      {R"({"version":1,"command":"disconnect","id":"0"})", "no connection"},
      {R"({"version":1,"command":"disconnect","id":"4294967295.0"})", "no connection"},
  };
  for (const auto& [request, complaint] : cases) {
    const std::string answer = read_to_end(ask(daemon, request));
    EXPECT_TRUE(answer.starts_with(R"({"error":)")) << answer;
    EXPECT_TRUE(holds(answer, complaint));
  }
  for (const char* abandoned : {"trace", "connections", "stats"}) ask(daemon, request_for(abandoned));
  EXPECT_EQ(json("map(.state)", {"connections"}), R"(["established"])");
}

TEST_F(Operator, TracesAndSessionsAreBoundedAndTheirPlacesComeBack) {
  std::vector<UniqueFd> held;
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(await_input(held.emplace_back(ask(daemon, request_for("trace")))));
  expect_failure({"trace"}, 1, "4 traces and captures are running");
  while (held.size() < 64) held.push_back(ask(daemon, ""));
  EXPECT_TRUE(holds(read_to_end(ask(daemon, request_for("status"))), "64 requests are being answered"));
  held.clear();
  EXPECT_TRUE(eventually([&] { return holds(read_to_end(ask(daemon, request_for("trace"))), "tracing"); }));
}

TEST_F(Operator, AStalledTraceMissesMadsAndHoldsUpNone) {
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  Child trace(command({"trace", "--json"}));
  trace.await_output("listening");
  trace.signal(SIGSTOP);

  constexpr int kStrays = 6000;  // more than the daemon and the socket hold for a reader
  const Envelope stray =
      End{.gid = gid("192.0.2.2"), .id = 1, .peer_gid = gid("192.0.2.10")}.make(Kind::Drep);
  for (int i = 0; i < kStrays; ++i) daemon.wire().send(stray);
  connect_out(guest, 7);

  trace.signal(SIGCONT);
  ASSERT_EQ(trace.end(SIGINT), 0);
  EXPECT_EQ(jq("[., inputs] | [any(.missed > 0), (map(.missed // 1) | add)]", trace.out()),
            fmt::format("[true,{}]", kStrays + 3));
}

TEST_F(Operator, AStalledListingHoldsUpNothingAndLosesNoRow) {
  constexpr uint32_t kConnections = 800;  // their rows fill the socket twice
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  for (uint32_t id = 1; id <= kConnections; ++id) connect_out(guest, id);
  const UniqueFd stalled = ask(daemon, request_for("connections"));
  ASSERT_TRUE(await_input(stalled));

  EXPECT_EQ(json("map(.client_comm_id) | unique | length", {"connections"}), std::to_string(kConnections));
  connect_out(guest, kConnections + 1);
  // The last one is listed only if the daemon had stopped short of the table's end.
  EXPECT_EQ(
      jq("[., inputs] | [(map(.client_comm_id | values) | unique | length), last.end]", read_to_end(stalled)),
      fmt::format("[{},true]", kConnections + 1));
}

}  // namespace
}  // namespace madmux::test
