#include <gtest/gtest.h>

#include <map>

#include "src/core/router/records.hpp"
#include "src/server/state_keeper.hpp"
#include "tests/support/core_in_memory.hpp"
#include "tests/unit/scratch_dir.hpp"

namespace madmux {
namespace {

using Contents = std::map<uint64_t, uint64_t>;

Contents contents_of(const Result<SavedState>& state) {
  Contents contents;
  if (!state) ADD_FAILURE() << state.error().message;
  if (!state) return contents;
  for (const SavedRecord& record : state->records())
    EXPECT_TRUE(Decoder(record.value)(contents[record.key]).is_complete());
  return contents;
}

class JournalTest : public testing::Test {
 protected:
  JournalTest() {
    journal_.begin_rewrite();
    journal_.finish_rewrite();
  }
  void put(uint64_t key, uint64_t value) { journal_.put(Table::Route, key, Encoder()(value).bytes()); }
  // As a kill would leave it, without the reserved zeros.
  std::vector<uint8_t> image() const {
    std::vector<uint8_t> bytes(journal_.size_bytes());
    std::ifstream(path_).read(reinterpret_cast<char*>(bytes.data()),
                              static_cast<std::streamsize>(bytes.size()));
    return bytes;
  }

  ScratchDir dir_;
  std::string path_ = dir_.path() + "/state";
  Journal journal_{path_};
};

TEST_F(JournalTest, TheLastWordOnAKeyCounts) {
  put(1, 10);
  put(2, 20);
  put(1, 11);
  put(3, 30);
  journal_.erase(Table::Route, 2);
  EXPECT_EQ(contents_of(SavedState::load(path_)), (Contents{{1, 11}, {3, 30}}));
}

TEST_F(JournalTest, ACutAtAnyByteLosesOnlyTheRecordThatItHits) {
  for (uint64_t key = 0; key < 5; ++key) put(key, ~key);
  const std::vector<uint8_t> whole = image();
  for (size_t size = sizeof(StateHeader); size <= whole.size(); ++size) {
    std::vector<uint8_t> cut(whole.data(), whole.data() + size);
    const size_t complete = (size - sizeof(StateHeader)) / record_size(sizeof(uint64_t));
    EXPECT_EQ(contents_of(SavedState::parse(cut)).size(), complete) << size;
    cut.resize(8192);
    EXPECT_EQ(contents_of(SavedState::parse(cut)).size(), complete) << size;
  }
}

TEST_F(JournalTest, ACutAtAnyByteKeepsAllOfABatchOrNone) {
  put(1, 10);
  const size_t before = image().size();
  journal_.begin_batch();
  put(2, 20);
  journal_.begin_batch();
  journal_.erase(Table::Route, 1);
  journal_.end_batch();
  put(3, 30);
  journal_.end_batch();
  const std::vector<uint8_t> whole = image();
  const Contents none{{1, 10}}, all{{2, 20}, {3, 30}};
  for (size_t size = before; size < whole.size(); ++size) {
    EXPECT_EQ(contents_of(SavedState::parse({whole.data(), whole.data() + size})), none) << size;
  }
  EXPECT_EQ(contents_of(SavedState::parse(whole)), all);
}

TEST_F(JournalTest, ALongLossAtTheEndIsNoTornTail) {
  for (uint64_t key = 0; key < 100; ++key) put(key, key);
  std::vector<uint8_t> bytes = image();
  for (const uint8_t filler : {0x00, 0xff}) {
    std::fill(bytes.end() - 600, bytes.end(), filler);
    EXPECT_FALSE(SavedState::parse(bytes));
  }
  bytes.resize(bytes.size() - 600);
  EXPECT_FALSE(SavedState::parse(bytes));
}

TEST_F(JournalTest, AFlippedBitBeforeTheLastRecordRefusesTheWholeFile) {
  for (uint64_t key = 0; key < 5; ++key) put(key, key);
  const std::vector<uint8_t> whole = image();
  for (size_t bit = 0; bit < 8 * (whole.size() - record_size(sizeof(uint64_t))); ++bit) {
    if (bit / 32 == offsetof(StateHeader, written_words) / 4) continue;  // it holds no state
    std::vector<uint8_t> damaged = whole;
    damaged[bit / 8] ^= 1 << bit % 8;
    EXPECT_FALSE(SavedState::parse(damaged)) << bit;
  }
}

TEST_F(JournalTest, ANewerFormatIsNamedAsSuch) {
  std::vector<uint8_t> newer = image();
  newer[offsetof(StateHeader, version)] = kStateVersion + 1;
  const auto state = SavedState::parse(newer);
  ASSERT_FALSE(state);
  EXPECT_NE(state.error().message.find("newer"), std::string::npos);
}

TEST_F(JournalTest, BothFilesAreWholeThroughoutARewrite) {
  put(1, 10);
  put(2, 20);
  journal_.begin_rewrite();
  put(1, 10);
  journal_.erase(Table::Route, 1);
  put(3, 30);
  EXPECT_EQ(contents_of(SavedState::load(path_)), (Contents{{2, 20}, {3, 30}}));
  put(2, 20);
  journal_.finish_rewrite();
  EXPECT_EQ(contents_of(SavedState::load(path_)), (Contents{{2, 20}, {3, 30}}));
}

TEST_F(JournalTest, AsksForARewriteBeforeItGrowsLarge) {
  for (uint64_t value = 0; !journal_.wants_rewrite(); ++value) {
    put(1, value);
    ASSERT_LT(journal_.size_bytes(), 2U << 20);
  }
  EXPECT_EQ(contents_of(SavedState::load(path_)).size(), 1U);
}

TEST_F(JournalTest, AFailureRemovesTheFileThatWouldGoStale) {
  put(1, 10);
  std::filesystem::create_directories(path_ + ".new/in-the-way");
  journal_.begin_rewrite();
  EXPECT_FALSE(journal_.failure().empty());
  EXPECT_FALSE(std::filesystem::exists(path_));
}

TEST(SetAside, NeverOverwrites) {
  const ScratchDir dir;
  for (const char* number : {"1", "2"}) {
    dir.write("state", number);
    EXPECT_EQ(set_aside(dir.path() + "/state").value_or(""), dir.path() + "/state.aside-" + number);
  }
}

TEST(Checksum, IsCrc32c) {
  // RFC 3720, B.4: 32 bytes of zeros. The header gives 12 of them.
  EXPECT_EQ(record_checksum({}, std::vector<uint8_t>(20)), 0x8a9136aaU);
}

// Two guests of one host, 192.0.2.1 and .3, each connected to 192.0.2.2 with the same comm ID.
TEST(StateSample, Version1StillReads) {
  const auto state = SavedState::load(DATA_DIR "/state-v1.bin");
  ASSERT_TRUE(state) << state.error().message;
  std::map<uint64_t, Lease> leases;
  std::map<std::string, Route> routes;
  for (const SavedRecord& record : state->records()) {
    if (record.table == Table::Lease)
      leases[record.key] = decode_lease(Decoder(record.value, 1)).value_or(Lease{});
    if (record.table != Table::Route) continue;
    const Route route = decode_route(Decoder(record.value, 1)).value_or(Route{});
    routes[leases.at(route.lease).gid.to_ip_string()] = route;
  }
  for (const char* guest : {"192.0.2.1", "192.0.2.3"}) {
    const Route& route = routes.at(guest);
    EXPECT_EQ(route.state, RouteState::Established);
    EXPECT_EQ(route.peer_gid.to_ip_string(), "192.0.2.2");
    EXPECT_EQ(route.client_id, 0xb8b01eecU);
    EXPECT_EQ(route.service_id, ip_service_id(PortSpace::Tcp, 7001));
    EXPECT_EQ(route.max_retries, 15);
    EXPECT_TRUE(route.has_client_id && route.has_peer_id && !route.passive && !route.orphan);
  }
  EXPECT_EQ(routes.at("192.0.2.1").wire_id, 0xb8b01eecU);
  EXPECT_NE(routes.at("192.0.2.3").wire_id, 0xb8b01eecU);
}

TEST(Slab, RestoredIdsAreSkippedAndGapsAreFilled) {
  Slab<int> slab;
  for (const uint32_t id : {1U, 3U, 1U << 26}) slab.put(id, 7);
  slab.remove(3);
  EXPECT_FALSE(slab.contains(1U << 25));
  for (const uint32_t id : {0, 2, 3, 4}) EXPECT_EQ(slab.add(0), id);
  slab.remove(1);
  EXPECT_EQ(slab.add(0), 1U);
  EXPECT_EQ(slab[1U << 26], 7);
}

TEST(StateSample, Version1OfAProgramStillReads) {
  const auto state = SavedState::load(DATA_DIR "/state-v1-programs.bin");
  ASSERT_TRUE(state) << state.error().message;
  std::string boot;
  Decoder(state->records().front().value)(boot);
  test::QuietOutputs outputs;
  Journal journal("");
  Core core(outputs, journal, 1, boot);
  ASSERT_TRUE(StateKeeper(core, journal, {}).restore(*state, Instant{}));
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
