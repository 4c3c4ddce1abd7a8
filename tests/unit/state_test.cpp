#include <gtest/gtest.h>

#include <map>

#include "src/core/router/records.hpp"
#include "src/server/saved_core.hpp"
#include "tests/support/child.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tests/support/memory_storage.hpp"

namespace madmux {
namespace {

// On a copy, in `storage`.
SavedState load_sample(test::MemoryStorage& storage, const std::string& name) {
  const std::string bytes = test::read_file(DATA_DIR "/" + name);
  storage.put(name, {bytes.begin(), bytes.end()});
  return SavedState::load(storage, name).value();
}

// Two guests of one host, 192.0.2.1 and .3, each connected to 192.0.2.2 with the same comm ID.
TEST(StateSample, Version1StillReads) {
  test::MemoryStorage storage;
  std::map<uint64_t, Lease> leases;
  std::map<std::string, Route> routes;
  EXPECT_TRUE(load_sample(storage, "state-v1.bin").replay([&](const SavedRecord& record) {
    if (record.table == Table::Lease) return decode(Decoder(record.value, 1), leases[record.key]) == kSound;
    if (record.table != Table::Route) return true;
    Route route;
    if (decode(Decoder(record.value, 1), route) != kSound) return false;
    routes[leases.at(route.lease).gid.to_ip_string()] = route;
    return true;
  }));
  for (const char* guest : {"192.0.2.1", "192.0.2.3"}) {
    const Route& route = routes.at(guest);
    EXPECT_EQ(route.state, RouteState::Established);
    EXPECT_EQ(route.peer_gid.to_ip_string(), "192.0.2.2");
    EXPECT_EQ(route.client_id, 0xb8b01eecU);
    EXPECT_EQ(route.service_id, ip_service_id(PortSpace::Tcp, 7001));
    EXPECT_EQ(route.max_retries, 15U);
    EXPECT_TRUE(route.has_client_id && route.has_peer_id && !route.passive && !route.orphan);
  }
  EXPECT_EQ(routes.at("192.0.2.1").wire_id, 0xb8b01eecU);
  EXPECT_NE(routes.at("192.0.2.3").wire_id, 0xb8b01eecU);
}

TEST(Slab, RestoredIdsAreSkippedAndGapsAreFilled) {
  Slab<int> slab;
  for (const uint32_t id : {1U, 3U, 1U << 26}) slab.add(7, id);
  slab.remove(3);
  EXPECT_FALSE(slab.contains(1U << 25));
  for (const uint32_t id : {0, 2, 3, 4}) EXPECT_EQ(slab.add(0), id);
  slab.remove(1);
  EXPECT_EQ(slab.add(0), 1U);
  EXPECT_EQ(slab[1U << 26], 7);
}

TEST(StateSample, Version1OfAProgramStillReads) {
  test::MemoryStorage storage;
  const std::string name = "state-v1-programs.bin";
  std::string boot;
  load_sample(storage, name).replay([&](const SavedRecord& first) {
    Decoder(first.value)(boot);
    return false;
  });
  test::QuietOutputs outputs;
  Journal journal(storage, name);
  Core core(outputs, journal, 1, boot);
  ASSERT_TRUE(SavedCore(core, journal).restore(load_sample(storage, name), Instant{}));
  EXPECT_TRUE(core.discarded().empty());
  const cm::Programs& programs = core.programs();
  std::vector<std::string> found;
  for (const auto& [id, end] : programs.ids.all()) {
    found.push_back(fmt::format("kind {} state {} of {} peer {} events {}", static_cast<int>(end.kind),
                                static_cast<int>(programs.state_of(id)), end.owner,
                                end.remote.gid.to_ip_string(), programs.events.waiting_for(end).size()));
  }
  const std::vector<std::string> expected{
      "kind 2 state 8 of 2 peer 192.0.2.2 events 0", "kind 0 state 8 of 2 peer 192.0.2.2 events 0",
      "kind 0 state 8 of 2 peer 192.0.2.2 events 0", "kind 1 state 2 of 2 peer :: events 0",
      "kind 0 state 8 of 2 peer 192.0.2.2 events 0", "kind 0 state 6 of 3 peer 192.0.2.2 events 0",
      "kind 0 state 6 of 2 peer 192.0.2.2 events 1", "kind 3 state 8 of 2 peer :: events 0"};
  EXPECT_EQ(found, expected);
}

}  // namespace
}  // namespace madmux
