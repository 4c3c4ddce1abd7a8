// A flawed record in the saved state costs its own client its connections, and nobody else.

#include "tests/unit/cm/saved_host.hpp"

namespace madmux::cm_test {
namespace {

bool is_daemon_wide(Table table) {
  return table < Table::Guest || table == Table::Numbers || table == Table::KernelProgress;
}

std::string undecodable(RecordName name) { return Flaw{name.first, name.second, kUndecodable}.to_string(); }

// What every restore that goes through must leave.
void expect_settled(SavedHost& host) {
  const kernel::BackEnd& kernel = host.core->kernel();
  EXPECT_EQ(host.kernel_ids.size(), kernel.claims().all().size() + kernel.handshake().live());
  ASSERT_TRUE(host.restart());
  EXPECT_EQ(host.log, std::vector<std::string>{}) << "the drop was not saved";
  EXPECT_TRUE(host.drains());
}

void expect_only_dropped(SavedHost& host, const Records& before, RecordName flawed) {
  const ClientId dropped = host.owners.at(flawed);
  const bool routes_are_sound = flawed.first != Table::Route && flawed.first != Table::Lease;
  const bool is_hosts_lease = flawed.first == Table::Lease && dropped == kNoClient;
  const auto is_spared = [&](ClientId client) {
    return client != dropped && (!is_hosts_lease || host.core->guests().contains(client));
  };
  const Records after = host.records();
  for (const auto& [name, value] : before) {
    const ClientId owner = host.owners.at(name);
    const bool runs_out = name.first == Table::Route || name.first == Table::Lease;  // while peers are told
    if (owner == kNoClient || name.first == Table::KernelCommand) continue;
    EXPECT_TRUE(!is_spared(owner) || value_in(after, name) == value) << "table " << int(name.first);
    EXPECT_TRUE(owner != dropped || runs_out || !after.contains(name)) << "table " << int(name.first);
  }
  for (const auto& [peer, owner] : host.peers) {
    if (!is_spared(owner) && !routes_are_sound) continue;
    EXPECT_EQ(host.told.contains(peer), owner == dropped) << peer.to_string();
  }
}

TEST(SpoiledState, TheSampleHasEveryTableAndNoFlaw) {
  SavedHost host;
  std::set<Table> tables;
  for (const auto& [name, value] : host.records()) tables.insert(name.first);
  EXPECT_EQ(tables, std::set(kRestoreOrder.begin(), kRestoreOrder.end()));
  ASSERT_TRUE(host.restart());
  EXPECT_EQ(host.log, std::vector<std::string>{});
  expect_settled(host);
}

TEST(SpoiledState, AnUndecodableRecordCostsOnlyItsClient) {
  const Records before = SavedHost().records();
  for (const auto& [name, value] : before) {
    for (const size_t size : {value.size() + 1, value.empty() ? 2 : value.size() - 1}) {
      SCOPED_TRACE(fmt::format("{}, {} bytes for {}", undecodable(name), size, value.size()));
      SavedHost host;
      std::vector<uint8_t> spoiled = value;
      spoiled.resize(size);
      host.overwrite(name, spoiled);
      const auto restored = host.restart();
      ASSERT_EQ(restored.has_value(), !is_daemon_wide(name.first));
      if (!restored) {
        EXPECT_EQ(restored.error().message, "it is damaged in " + undecodable(name));
        continue;
      }
      const ClientId owner = host.owners.at(name);
      EXPECT_EQ(host.log.at(0), fmt::format("the saved state is damaged in {}. {}", undecodable(name),
                                            owner == kNoClient ? "The record is left out"
                                                               : fmt::format("Client {} is dropped", owner)));
      EXPECT_TRUE(owner == kNoClient || host.log.size() == 1 || name.first == Table::Lease)
          << host.log.back();
      expect_only_dropped(host, before, name);
      expect_settled(host);
    }
  }
}

TEST(SpoiledState, TheLogNamesTheRuleThatARecordBreaks) {
  struct Row {
    Table table;
    size_t offset;  // of a byte that becomes 0xff
    std::string_view words;
  };
  const Records before = SavedHost().records();
  for (const auto& [table, offset, words] : std::vector<Row>{
           {Table::Guest, 0, "guest: its port is missing"},
           {Table::Context, 0, "context: its role or its age is out of range"},
           {Table::Id, 21, "id: its state does not fit its kind"},
           {Table::Event, 24, "event: no event of its type is ever saved"},
           {Table::Raw, 7, "raw_endpoint: its client number is taken, or was never given out"},
           {Table::Connection, 0, "connection: its state does not fit its ID"},
           {Table::KernelConnection, 0, "kernel_connection: its state does not fit its ID"},
           {Table::KernelCommand, 0, "kernel_command: no command of its kind is ever saved"},
           {Table::NeighbourWait, 31, "neighbour_wait: its deadline is out of range"},
           {Table::Lease, 12, "lease: its port is missing, or is not its client's"},
           {Table::Route, 22, "route: its state, RoCE version or retry count is out of range"}}) {
    SCOPED_TRACE(words);
    SavedHost host;
    const RecordName name = before.lower_bound({table, 0})->first;
    std::vector<uint8_t> spoiled = before.at(name);
    spoiled.at(offset) = 0xff;
    host.overwrite(name, spoiled);
    ASSERT_TRUE(host.restart());
    EXPECT_EQ(host.log.at(0),
              fmt::format("the saved state is damaged in record {} of table {}. Client {} is dropped",
                          name.second, words, host.owners.at(name)));
    expect_only_dropped(host, before, name);
    expect_settled(host);
  }
}

// Nothing in such a record says whose it was.
TEST(SpoiledState, AnEmptyOrMissingRecordCostsNoOtherGuest) {
  const Records before = SavedHost().records();
  for (const auto& [name, value] : before) {
    for (const bool is_missing : {false, true}) {
      if (is_daemon_wide(name.first)) continue;
      SCOPED_TRACE(fmt::format("{}, {}", undecodable(name), is_missing ? "missing" : "empty"));
      SavedHost host;
      const auto guests = host.core->guests();
      is_missing ? host.erase(name) : host.overwrite(name, {});
      ASSERT_TRUE(host.restart());
      for (const auto& [guest, record] : guests)
        EXPECT_TRUE(guest == host.owners.at(name) || host.core->router().connections_of(guest) == 1);
      expect_settled(host);
    }
  }
}

TEST(SpoiledState, AFloodOfFlawsIsSummedUp) {
  SavedHost host;
  for (uint64_t key = 1000; key < 1100; ++key) host.overwrite({Table::Route, key}, {});
  ASSERT_TRUE(host.restart());
  EXPECT_EQ(host.log.size(), 33U);
  EXPECT_EQ(host.log.back(), "in all, 0 clients are dropped and 100 other records are left out");
  expect_settled(host);
}

TEST(SpoiledState, AnUnknownTableFailsTheWholeRestore) {
  SavedHost host;
  host.overwrite({Table{99}, 7}, {});
  const auto restored = host.restart();
  ASSERT_FALSE(restored);
  EXPECT_EQ(restored.error().message, "it is damaged in record 7 of table 99: no such table is known");
}

}  // namespace
}  // namespace madmux::cm_test
