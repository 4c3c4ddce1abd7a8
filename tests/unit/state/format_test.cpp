// What a reader makes of a file that a kill, or something worse, has left.

#include <random>

#include "tests/unit/scratch_dir.hpp"
#include "tests/unit/state/table_on_disk.hpp"

namespace madmux::test {
namespace {

constexpr size_t kRecordBytes = record_size(sizeof(uint64_t));

Contents contents_of(Bytes bytes) {
  const auto contents = parse_contents(std::move(bytes));
  if (!contents) ADD_FAILURE() << contents.error().message;
  return contents.value_or(Contents{});
}

class JournalTest : public testing::Test {
 protected:
  JournalTest() { table_.saver.start({}); }
  void put(uint64_t key, uint64_t value) { table_.put(key, value); }
  // As a kill would leave it, without the reserved zeros.
  Bytes image() {
    const Bytes& file = *storage_.find(kName);
    return {file.data(), file.data() + journal_.size_bytes()};
  }

  MemoryStorage storage_;
  TableOnDisk table_{storage_, {}};
  Journal& journal_ = table_.journal;
};

TEST_F(JournalTest, TheLastWordOnAKeyCounts) {
  put(1, 10);
  put(2, 20);
  put(1, 11);
  put(3, 30);
  table_.erase(2);
  EXPECT_EQ(restored_from(storage_), (Contents{{1, 11}, {3, 30}}));
}

TEST(JournalFile, GrowsToWholeStepsFromTheSizeThatACleanStopLeft) {
  constexpr size_t kStep = 256;
  MemoryStorage storage;
  JournalFile file(storage.open(kName, Storage::Access::Create).value(), kStep);
  ASSERT_EQ(file.start_empty(), 0);
  ASSERT_EQ(file.cut_to(file.length()), 0);
  ASSERT_EQ(file.append(Bytes(kRecordBytes)), 0);
  EXPECT_EQ(storage.find(kName)->size(), kStep);
  ASSERT_EQ(file.append(Bytes(2 * kStep)), 0);
  EXPECT_EQ(storage.find(kName)->size(), 3 * kStep);
}

TEST_F(JournalTest, RecordsComeBackInOrderHoweverTheyAreScattered) {
  std::map<std::pair<size_t, uint64_t>, Bytes> live;  // by the table's rank
  std::mt19937_64 random(1);
  for (int step = 0; step < 20'000; ++step) {
    const size_t rank = random() % kRestoreOrder.size();
    const uint64_t key = rank % 2 == 0 ? random() % 2000 : ~(random() % 2000 * 77);
    if (random() % 4 == 0) {
      live.erase({rank, key});
      journal_.erase(kRestoreOrder[rank], key);
    } else {
      const size_t size = step % 1000 == 0 ? kValueBytesMax : random() % 100;
      journal_.put(kRestoreOrder[rank], key, live[{rank, key}] = Bytes(size, step));
    }
  }
  auto state = SavedState::load(storage_, kName);
  ASSERT_TRUE(state);
  ASSERT_EQ(state->live_records(), live.size());
  auto next = live.begin();
  EXPECT_TRUE(state->replay([&](const SavedRecord& record) {
    const auto& [name, value] = *next++;
    return record.table == kRestoreOrder[name.first] && record.key == name.second &&
           Bytes(record.value.begin(), record.value.end()) == value;
  }));
  EXPECT_TRUE(next == live.end());
}

TEST_F(JournalTest, ACutAtAnyByteLosesOnlyTheRecordThatItHits) {
  for (uint64_t key = 0; key < 5; ++key) put(key, ~key);
  const Bytes whole = image();
  for (size_t size = sizeof(StateHeader); size <= whole.size(); ++size) {
    Bytes cut(whole.data(), whole.data() + size);
    const size_t complete = (size - sizeof(StateHeader)) / kRecordBytes;
    EXPECT_EQ(contents_of(cut).size(), complete) << size;
    cut.resize(8192);
    EXPECT_EQ(contents_of(cut).size(), complete) << size;
  }
}

TEST_F(JournalTest, ACutAtAnyByteKeepsAllOfABatchOrNone) {
  put(1, 10);
  const size_t before = image().size();
  journal_.begin_batch();
  put(2, 20);
  journal_.begin_batch();
  table_.erase(1);
  journal_.end_batch();
  put(3, 30);
  journal_.end_batch();
  const Bytes whole = image();
  for (size_t size = before; size < whole.size(); ++size) {
    MemoryStorage storage;
    storage.put(kName, {whole.data(), whole.data() + size});
    TableOnDisk next(storage);
    ASSERT_TRUE(next.restore());
    next.saver.start({});
    next.put(4, 40);  // which must not complete the batch
    EXPECT_EQ(restored_from(storage), (Contents{{1, 10}, {4, 40}})) << size;
  }
  EXPECT_EQ(contents_of(whole), (Contents{{2, 20}, {3, 30}}));
}

TEST_F(JournalTest, ARecordInsideATornOneIsNoDamage) {
  put(1, 10);
  const Bytes before = image();
  Bytes private_data(before.end() - kRecordBytes, before.end());
  private_data.resize(100, 0xff);
  journal_.put(Table::Route, 2, private_data);
  Bytes torn = image();
  torn.resize(torn.size() - 20);
  std::copy_n(before.begin(), sizeof(StateHeader), torn.begin());
  EXPECT_EQ(contents_of(torn), (Contents{{1, 10}}));
}

TEST_F(JournalTest, ALongLossAtTheEndIsNoTornTail) {
  for (uint64_t key = 0; key < 100; ++key) put(key, key);
  Bytes bytes = image();
  for (const uint8_t filler : {0x00, 0xff}) {
    std::fill(bytes.end() - 600, bytes.end(), filler);
    EXPECT_FALSE(parse_contents(bytes));
  }
  bytes.resize(bytes.size() - 600);
  EXPECT_FALSE(parse_contents(bytes));
}

TEST_F(JournalTest, AFlippedBitBeforeTheLastRecordRefusesTheWholeFile) {
  for (uint64_t key = 0; key < 5; ++key) put(key, key);
  const Bytes whole = image();
  for (size_t bit = 0; bit < 8 * (whole.size() - kRecordBytes); ++bit) {
    if (bit / 32 == offsetof(StateHeader, written_words) / 4) continue;  // it holds no state
    Bytes damaged = whole;
    damaged[bit / 8] ^= 1 << bit % 8;
    EXPECT_FALSE(parse_contents(damaged)) << bit;
  }
}

TEST_F(JournalTest, ANewerFormatIsNamedAsSuch) {
  Bytes newer = image();
  newer[offsetof(StateHeader, version)] = kStateVersion + 1;
  const auto state = parse_contents(newer);
  ASSERT_FALSE(state);
  EXPECT_NE(state.error().message.find("newer"), std::string::npos);
}

TEST_F(JournalTest, ALackOfDescriptorsSaysNothingAboutTheFile) {
  storage_.set_hook([](MemoryStorage::Op /*op*/, const std::string& /*name*/) { return EMFILE; });
  const auto state = load_contents(storage_);
  ASSERT_FALSE(state);
  EXPECT_EQ(state.error().kind, LoadError::Transient);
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
  EXPECT_EQ(record_checksum({}, Bytes(20)), 0x8a9136aaU);
}

}  // namespace
}  // namespace madmux::test
