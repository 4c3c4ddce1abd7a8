// Holds today's build to the saved state in state-2/, which README.md describes. No program returns to it:
// a released library does not speak today's protocol.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <bit>
#include <nlohmann/json.hpp>

#include "src/base/event_loop.hpp"
#include "src/base/process.hpp"
#include "src/kernel_cm/event_channel.hpp"
#include "src/server/saved_core.hpp"
#include "src/state/directory_storage.hpp"
#include "src/state/format.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tests/support/exchange.hpp"
#include "tests/support/test_daemon.hpp"
#include "tests/unit/cm/fake_kernel.hpp"

namespace madmux::test {
namespace {

using Json = nlohmann::json;

// Offsets in a value of format 2. A process is a pid, and then its start time.
struct Layout {
  std::vector<size_t> processes, past_times, deadlines;
};

// By the tables' numbers in that format.
Layout layout_of(int table, size_t size) {
  switch (table) {
    case 3: return {{2}, {size - 8}, {}};             // a guest
    case 5: return {{}, {67, 75}, {83}};              // a route
    case 17: return {{20}, {36}, {}};                 // a context
    case 18: return {{8}, {}, {}};                    // an ID
    case 24:                                          // a connection
    case 26: return {{}, {}, {size - 8}};             // an address that is absent
    case 28: return {{}, {size - 16, size - 8}, {}};  // a connection in the kernel
    default: return {};
  }
}

// Lets `change` edit the value of each record that has one.
void edit_records(std::string& file, const std::function<void(int table, std::span<uint8_t>)>& change) {
  const std::span bytes(reinterpret_cast<uint8_t*>(file.data()), file.size());
  for (size_t at = sizeof(StateHeader); at < bytes.size();) {
    auto header = value_of<SavedHeader>(bytes.subspan(at));
    const auto value = bytes.subspan(at + sizeof header, header.value_size);
    ASSERT_EQ(record_checksum(header, value), header.checksum) << "at byte " << at;
    if (!value.empty()) change(static_cast<int>(header.table), value);
    header.checksum = record_checksum(header, value);
    std::memcpy(&bytes[at], &header, sizeof header);
    at += record_size(value.size());
  }
}

// In this boot, with this process as every client. A daemon would otherwise find its clients dead and its
// timers run out.
std::string state_as_if_written_now() {
  std::string file = read_file("state-2/sim0-1.state");
  int64_t written = 0;
  edit_records(file, [&](int table, std::span<uint8_t> value) {
    for (const size_t at : layout_of(table, value.size()).past_times)
      written = std::max(written, value_of<int64_t>(value.subspan(at)));
  });
  const int64_t shift = std::chrono::nanoseconds(monotonic_now().time_since_epoch()).count() - written;
  const ProcessId self = identify_process(::getpid());
  edit_records(file, [&](int table, std::span<uint8_t> value) {
    const auto store = [&](size_t at, auto number) { std::memcpy(&value[at], &number, sizeof number); };
    if (table == 1) boot_id().copy(reinterpret_cast<char*>(&value[4]), value_of<uint32_t>(value));
    const Layout layout = layout_of(table, value.size());
    for (const size_t at : layout.processes) {
      store(at, self.pid);
      store(at + sizeof self.pid, self.start_ticks);
    }
    for (const auto& times : {layout.past_times, layout.deadlines}) {
      for (const size_t at : times) {
        if (const auto time = value_of<int64_t>(value.subspan(at)); time != INT64_MAX)
          store(at, time + shift);
      }
    }
  });
  return file;
}

Json released_rows(const std::string& command) {
  return Json::parse(read_file("state-2/" + command + ".json"));
}

// What is left of a row without the values that differ from run to run.
Json lasting_part(Json row) {
  for (const char* key :
       {"pid", "pid_namespace", "version", "uptime_seconds", "clients_limit", "state_bytes", "age_seconds",
        "state_seconds", "creator_pid", "creator_start_ticks", "owners_note", "command"}) {
    if (row.contains(key)) row[key] = "varies";
  }
  // A connection's ID ends with a hash of the time when it was made.
  if (const std::string id = row.value("id", ""); !id.empty()) row["id"] = id.substr(0, id.find('.'));
  return row;
}

// The other end of a connection of the release's listing.
End peer_of(const Json& row) {
  return {.gid = gid(row.at("remote_gid").get<std::string>()),
          .id = row.at("remote_wire_comm_id"),
          .peer_gid = gid(row.at("local_gid").get<std::string>()),
          .qpn = row.at("remote_qpn"),
          .peer_id = row.at("wire_comm_id"),
          .peer_qpn = row.at("local_qpn"),
          .passive = row.at("role") == "active",
          .has_peer_id = true};
}

// The parameter says whether today's daemon has saved the state anew, and been killed, before the test.
class ReleasedState2 : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (std::endian::native != std::endian::little || sizeof(long) != 8)
      GTEST_SKIP() << "the data is that of a little-endian 64-bit host";
    daemon.dir().write("run/sim0-1.state", state_as_if_written_now());
    std::filesystem::permissions(daemon.runtime_dir(), std::filesystem::perms::owner_all);
  }

  void start() {
    daemon.start();
    if (GetParam()) daemon.restart(SIGKILL);
  }

  Json rows(const std::string& command) const {
    const Outcome listed = run({"madmuxctl", "--runtime-dir", daemon.runtime_dir(), "--json", command});
    EXPECT_EQ(listed.status, 0) << listed.err;
    return Json::parse(listed.out);
  }

  // A restart makes the daemon repeat what has had no answer.
  void expect_from_daemon(End& peer, Kind kind) {
    while (const auto envelope = daemon.wire().receive(sim::kTimeout)) {
      if (kind_of(envelope->mad) == kind && envelope->mad.get32(header::remote_id) == peer.id)
        return peer.learn(*envelope);
    }
    FAIL() << "peer " << peer.id << " gets no " << name_of(kind);
  }

  TestDaemon daemon{{.wire = true, .flags = {"--return-timeout", "600"}, .start = false}};
};

INSTANTIATE_TEST_SUITE_P(, ReleasedState2, testing::Bool(),
                         [](const auto& anew) { return anew.param ? "SavedAnew" : "AsReleased"; });

TEST_P(ReleasedState2, ListingsHaveTheRowsThatTheReleaseShowed) {
  start();
  for (const char* command : {"status", "clients", "connections", "listeners", "sessions"}) {
    const Json released = released_rows(command), found = rows(command);
    ASSERT_EQ(found.size(), released.size()) << command << ": " << found.dump(1);
    for (size_t index = 0; index < released.size(); ++index) {
      const Json wanted = lasting_part(released[index]), row = lasting_part(found[index]);
      for (const auto& item : wanted.items())
        EXPECT_EQ(row.value(item.key(), Json("missing")), item.value()) << item.key() << " of " << row;
    }
  }
}

TEST_P(ReleasedState2, APeersDreqEndsEachConnectionOfAProgram) {
  start();
  size_t ended = 0;
  for (const Json& row : released_rows("connections")) {
    if (row["state"] != "established" || row["client_kind"] != "program" || row["remote_is_client"] == true)
      continue;
    // The daemon would also answer a DREQ for a connection that it had lost.
    const auto is_listed = [&] {
      return std::ranges::count(rows("connections"), row["wire_comm_id"],
                                [](const Json& one) { return one["wire_comm_id"]; }) > 0;
    };
    EXPECT_TRUE(is_listed()) << row;
    End peer = peer_of(row);
    send(daemon.wire(), peer, Kind::Dreq);
    expect_from_daemon(peer, Kind::Drep);
    EXPECT_FALSE(is_listed()) << row;
    ++ended;
  }
  EXPECT_EQ(ended, 6U);
}

TEST_P(ReleasedState2, HandshakesGoOn) {
  start();
  const Json released = released_rows("connections");
  const auto accepted =
      std::ranges::find(released, Json("rep_sent"), [](const Json& row) { return row["state"]; });
  ASSERT_NE(accepted, released.end());
  End peer = peer_of(*accepted);
  peer.service_id = ip_service_id(PortSpace::Tcp, 7000);
  send(daemon.wire(), peer, Kind::Req);  // as if the REP had been lost
  expect_from_daemon(peer, Kind::Rep);
  EXPECT_EQ(peer.peer_id, accepted->at("wire_comm_id"));
  EXPECT_EQ(peer.peer_qpn, accepted->at("local_qpn"));
  send(daemon.wire(), peer, Kind::Rtu);
  const auto index = accepted - released.begin();
  EXPECT_TRUE(eventually([&] { return rows("connections").at(index).at("state") == "established"; }));
}

TEST_P(ReleasedState2, TheGuestReturnsToItsConnection) {
  start();
  End own{.gid = gid("192.0.2.10"), .id = 7, .peer_gid = gid("192.0.2.2")};
  const Json released = released_rows("connections");
  const auto row =
      std::ranges::find(released, Json(own.id), [](const Json& one) { return one["client_comm_id"]; });
  ASSERT_NE(row, released.end());
  End peer = peer_of(*row);
  GuestLink guest = daemon.guest(own.gid);
  send(daemon.wire(), peer, Kind::Dreq);
  own.peer_id = expect(guest, own, Kind::Dreq).mad.get32(header::local_id);
  send(guest, own, Kind::Drep);
  expect_from_daemon(peer, Kind::Drep);
}

kernel::PreviousRun released_remains() {
  const std::string bytes = run({"gzip", "-dc", "state-2/receipts.gz"}).out;
  UniqueFd file(::memfd_create("receipts", MFD_CLOEXEC));
  EXPECT_EQ(::write(file.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  const auto receipts = kernel::Receipts::take_over(std::move(file));
  if (!receipts) throw std::runtime_error(receipts.error().message);
  const auto* slot = receipts->last_event();
  return {true, receipts->done(), slot ? std::optional(kernel::event_of(*slot)) : std::nullopt,
          receipts->omits_destroys()};
}

// Today's core on the state file, as the daemon joins them.
struct RestoredCore : QuietOutputs {
  explicit RestoredCore(const std::string& directory) : storage(directory, open_directory(directory)) {
    core = std::make_unique<Core>(*this, journal, 1, boot_id());
    SavedCore saved(*core, journal);
    const auto restored = SavedState::load(storage, "sim0-1.state").and_then([&](SavedState state) {
      return saved.restore(std::move(state), monotonic_now());
    });
    if (!restored) throw std::runtime_error(restored.error().message);
    if (!core->discarded().empty()) throw std::runtime_error(core->discarded().front().to_string());
    StateSaver(journal, saved).start(monotonic_now());
  }
  ~RestoredCore() override { core.reset(); }

  DirectoryStorage storage;
  Journal journal{storage, "sim0-1.state"};
};

// A daemon without the kernel's CM ends these IDs, so this test takes the core alone.
TEST_P(ReleasedState2, TheKernelsIdsAreAdoptedAndNoCommandIsRepeatedOrLost) {
  if (GetParam()) RestoredCore{daemon.runtime_dir()};
  const RestoredCore restored(daemon.runtime_dir());
  Core& core = *restored.core;
  cm_test::FakeKernel kernel;
  for (kernel::Number number = 0; number <= 10; ++number) kernel.ids.insert(number);
  const Instant now = monotonic_now();
  core.set_port(core.port_named({"rxe0"}),
                {.device = "rxe0",
                 .by_kernel = true,
                 .active = true,
                 .device_index = 7,
                 .gids = {{gid("198.51.100.1"), 0, RoceVersion::V2, "eth0", 1500}}});
  core.set_port(core.port_named({"sim0"}),
                {.device = "sim0", .simulated = true, .open = true, .active = true});
  core.in_kernel(now, [&](kernel::BackEnd& own) { own.resume(released_remains()); });
  core.in_kernel(now, [&](kernel::BackEnd& own) { own.start(kernel); });
  std::set<kernel::Number> adopted;
  while (!kernel.queue.empty()) {
    const kernel::Command& command = kernel.queue.front().second;
    if (command.verb == kernel::Verb::Adopt) adopted.insert(command.number);
    core.in_kernel(now, [&](kernel::BackEnd& own) { own.answered(kernel.carry_out_next()); });
  }
  EXPECT_EQ(adopted, kernel.ids);
  EXPECT_EQ(kernel.words, "disconnect") << "the accept has a receipt, and the disconnect has none";
  EXPECT_EQ(kernel.last[kernel::Verb::Disconnect].number, 8U);

  using enum cm::State;
  using Connections = std::map<kernel::Number, std::pair<cm::State, uint32_t>>;  // with their QPs
  Connections connections;
  for (const auto& [key, connection] : core.kernel().handshake().all())
    connections[connection.number] = {connection.state, connection.own.qp_num};
  EXPECT_EQ(connections, (Connections{{4, {Established, 0x500}},
                                      {5, {Established, 0x505}},  // by the event in the receipts
                                      {6, {Requested, 0}},
                                      {7, {Established, 0x501}},
                                      {8, {Disconnecting, 0x502}},
                                      {9, {Connecting, 0x503}},
                                      {10, {Responded, 0x504}}}));

  std::multiset<std::string> claims;
  for (const auto& [key, claim] : core.kernel().claims().all()) {
    claims.insert(fmt::format("{} {} {}", describe_service(claim.place.service_id),
                              claim.place.gid.to_string(), claim.listens ? "listens" : "is bound"));
  }
  EXPECT_EQ(claims, (std::multiset<std::string>{"tcp:7100 ::ffff:198.51.100.1 listens",
                                                "tcp:7101 ::ffff:198.51.100.3 is bound",
                                                "udp:7000 :: listens", "udp:7000 :: listens"}));
}

}  // namespace
}  // namespace madmux::test
