// Tables on a terminal and in a pipe, and the live view.

#include <poll.h>
#include <pty.h>

#include <set>

#include "tests/control/operator.hpp"

namespace madmux::test {
namespace {

// A command whose input and output are a terminal.
class OnTerminal {
 public:
  OnTerminal(const Words& argv, uint16_t columns, uint16_t rows = 24) {
    const winsize size{rows, columns, 0, 0};
    int near = -1, far = -1;
    if (::openpty(&near, &far, nullptr, nullptr, &size) != 0) throw std::runtime_error(errno_text());
    near_.reset(near);
    far_.reset(far);
    Words redirected{"sh", "-c", R"(exec "$@" <"$0" >"$0")", ::ttyname(far)};
    redirected.insert(redirected.end(), argv.begin(), argv.end());
    process_.emplace(redirected);
  }

  const std::string& read() {
    std::array<char, 4096> block;
    for (pollfd input{near_.get(), POLLIN, 0}; ::poll(&input, 1, 0) > 0;) {
      const ssize_t got = ::read(near_.get(), block.data(), block.size());
      if (got <= 0) break;
      std::copy_if(block.begin(), block.begin() + got, std::back_inserter(shown_),
                   [](char c) { return c != '\r'; });
    }
    return shown_;
  }
  bool await(const std::string& part) {
    return eventually([&] { return read().find(part) != std::string::npos; });
  }
  // The mark comes out after all that the command wrote.
  std::string all() {
    EXPECT_TRUE(eventually([&] { return read(), !process_->is_running(); }));
    EXPECT_EQ(process_->wait(), 0) << process_->err();
    EXPECT_TRUE(::write(far_.get(), "\a", 1) == 1 && await("\a"));
    return shown_.substr(0, shown_.find('\a'));
  }
  std::string errors() { return process_->err(); }
  void type(char key) const { EXPECT_EQ(::write(near_.get(), &key, 1), 1); }
  bool echoes() const {
    termios modes{};
    return ::tcgetattr(far_.get(), &modes) == 0 && (modes.c_lflag & ECHO) != 0;
  }

 private:
  UniqueFd near_, far_;
  std::optional<Child> process_;
  std::string shown_;
};

TEST_F(Operator, EveryTableFitsTheTerminalAndAPipeGetsItWhole) {
  const std::string name(90, 'n'), address = "2001:db8:1111:2222:3333:4444:5555:6666";
  const Vm vm(daemon, name, {address, address});
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  connect_out(guest, 7);
  for (const uint16_t columns : {80, 132}) {
    for (const char* table :
         {"status", "ports", "clients", "connections", "listeners", "sessions", "refusals", "stats"}) {
      const std::string shown = OnTerminal(command({table}), columns).all();
      EXPECT_FALSE(shown.empty()) << table;
      for (const std::string& line : lines_of(shown)) EXPECT_LE(line.size(), columns) << shown;
    }
  }
  const std::string narrow = OnTerminal(command({"connections"}), 80).all();
  EXPECT_EQ(cell(narrow, "ID", 1), json(".[].id", {"connections"}));
  EXPECT_EQ(cell(narrow, "REMOTE-GID", 1), "192.0.2.2");
  EXPECT_FALSE(holds(narrow, "WIRE-ID"));
  EXPECT_EQ(cell(OnTerminal(command({"connections", "-o", "+wire-id"}), 80).all(), "WIRE-ID", 1),
            "0x00000007");

  const std::string piped = text({"clients"});
  EXPECT_EQ(cell(piped, "NAME", 1), name);
  EXPECT_EQ(cell(piped, "GIDS", 1), address);
  EXPECT_EQ(cell(piped, "CREATOR", 1), std::to_string(vm.pid()));
}

TEST_F(Operator, ACellWrapsBetweenAddressesAndMarksOneThatItMustBreak) {
  GuestLink guest = daemon.guest(gid("192.0.2.129"));
  for (const char* more : {"192.0.2.130", "2001:db8:1111:2222:3333:4444:5555:6666"})
    ASSERT_EQ(guest.register_gid(gid(more)), FrameError::Ok);
  EXPECT_EQ(
      lines_of(OnTerminal(command({"clients", "-n", "-o", "gids,kind"}), 27).all()),
      (Words{"192.0.2.129,          guest", "192.0.2.130,", "2001:db8:1111:2222:3\\", "333:4444:5555:6666"}));
}

TEST_F(Operator, ANarrowTerminalKeepsTheOwnerAndTellsRowsApart) {
  const std::string prefix = "2001:db8:1111:2222:3333:4444:5555:";
  GuestLink guest = daemon.guest(gid(prefix + "6666"));
  End active{.gid = gid(prefix + "6666"), .id = 7, .peer_gid = gid(prefix + "7777")};
  End passive{.gid = active.peer_gid, .id = 8};
  establish(guest, active, daemon.wire(), passive);
  for (const char* table : {"connections", "clients"})
    EXPECT_TRUE(
        cell(OnTerminal(command({table}), 80).all(), "OWNERS", 1).starts_with(std::to_string(::getpid())))
        << table;

  // Two refusals that differ only in their long addresses.
  const GuestLink other = daemon.guest(gid(prefix + "8888"));
  GuestLink late = daemon.guest();
  for (const char* taken : {"6666", "8888"})
    EXPECT_NE(late.register_gid(gid(prefix + taken)), FrameError::Ok);
  OnTerminal narrow(command({"refusals"}), 80);
  EXPECT_FALSE(holds(narrow.all(), "MEANING"));
  EXPECT_TRUE(holds(narrow.errors(), "-o +meaning"));
  std::string shown = OnTerminal(command({"refusals", "-o", "+meaning"}), 60).all();
  for (const std::string& line : lines_of(shown)) EXPECT_LE(line.size(), 60U) << shown;
  EXPECT_TRUE(holds(shown, "SOURCE"));
}

TEST_F(Operator, ColumnsAreChosenAndSortedAsNumbersAndAddresses) {
  GuestLink ten = daemon.guest(gid("192.0.2.10"));
  const GuestLink hundred = daemon.guest(gid("192.0.2.100")), nine = daemon.guest(gid("192.0.2.9"));
  connect_out(ten, 0x9f);
  connect_out(ten, 0x100);
  connect_out(ten, 0xa0);
  EXPECT_EQ(text({"clients", "-n", "-o", "gids", "--sort", "gids"}), "192.0.2.9\n192.0.2.10\n192.0.2.100\n");
  EXPECT_EQ(text({"clients", "--output", "Connections, id", "-x", "connections", "--reverse"}),
            "CONNECTIONS ID\n3           sim0-1/2\n0           sim0-1/3\n0           sim0-1/4\n");
  EXPECT_EQ(json("map(.wire_comm_id)", {"connections", "--sort", "wire_id"}), "[159,160,256]");
  EXPECT_EQ(text({"listeners", "--noheadings"}), "");
}

TEST_F(Operator, ALongTableHasOneHeadingInAPipeAndEveryRowUnderOneOnATerminal) {
  constexpr uint32_t kRows = 10'050;  // more than one part, and the last has longer IDs
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  for (uint32_t id = 1; id <= kRows; ++id) connect_out(guest, id);
  const Words piped = lines_of(text({"connections", "-o", "id,qpn"}));
  EXPECT_EQ(piped.size(), kRows + 1);

  std::string heading;
  std::set<std::string> ids;
  for (const std::string& line :
       lines_of(OnTerminal(command({"connections", "-o", "id,client-id"}), 80).all())) {
    if (line.starts_with("ID ")) heading = line + '\n';
    if (!line.starts_with("ID ")) ids.insert(cell(heading + line, "CLIENT-ID", 1));
  }
  EXPECT_EQ(ids.size(), kRows);
  EXPECT_FALSE(ids.contains("misaligned"));
}

TEST_F(Operator, TopPutsTheBusiestFirstOutlastsARestartAndRestoresTheTerminal) {
  const Vm idle(daemon, "idle", {"192.0.2.20"});
  GuestLink guest = daemon.guest(gid("192.0.2.10"));
  connect_out(guest, 7);
  const Words piped = lines_of(text({"top", "--count", "2", "--interval", "0.1"}));
  ASSERT_EQ(piped.size(), 13U);
  EXPECT_EQ(cell(piped[7] + '\n' + piped[8], "CONNECTIONS", 1), "1");
  EXPECT_EQ(cell(piped[7] + '\n' + piped[8], "MADS/S", 1), "0") << "none has come since the first frame";
  EXPECT_TRUE(piped[11].starts_with("sim0-1/3 ")) << piped[11];

  OnTerminal top(command({"top", "--interval", "0.1"}), 80);
  ASSERT_TRUE(top.await("idle"));
  EXPECT_TRUE(eventually([&] { return top.read(), !top.echoes(); }));
  daemon.stop();
  EXPECT_TRUE(top.await("no daemon answers"));
  daemon.start();
  EXPECT_TRUE(top.await("away"));
  top.type('q');
  top.all();
  EXPECT_TRUE(top.echoes());
}

}  // namespace
}  // namespace madmux::test
