// What the journal and its saver do about a directory that is full, and about what others do to the file.

#include "src/state/directory_storage.hpp"
#include "tests/unit/scratch_dir.hpp"
#include "tests/unit/state/table_on_disk.hpp"

#define EXPECT_HAS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

namespace madmux::test {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

void start_with(TableOnDisk& table, uint64_t keys) {
  table.saver.start(table.now);
  for (uint64_t key = 0; key < keys; ++key) table.put(key, key);
  table.pass(0s);
}

class FullDirectory : public testing::Test {
 protected:
  FullDirectory() {
    TableOnDisk first(storage_);
    start_with(first, 100);
    saved_ = first.contents;
  }

  MemoryStorage storage_;
  Contents saved_;
  TableOnDisk table_{storage_};
};

TEST_F(FullDirectory, AStartKeepsTheFileUntilItMissesAChange) {
  for (const bool is_faithful : {true, false}) {
    storage_.set_capacity(0);
    TableOnDisk table(storage_);
    ASSERT_TRUE(table.restore(is_faithful));
    table.put(5, 5);  // as a restore does
    table.saver.start(table.now);
    table.pass(1min);
    EXPECT_HAS(table.log, "No space left on device; make room there");
    EXPECT_EQ(restored_from(storage_), saved_);
  }
  ASSERT_TRUE(table_.restore());
  table_.saver.start(table_.now);
  table_.erase(5);
  const auto refused = load_contents(storage_);
  ASSERT_FALSE(refused);
  EXPECT_EQ(refused.error().kind, LoadError::Abandoned);
}

TEST_F(FullDirectory, AStartNeedsNoRoomForASecondCopy) {
  storage_.set_capacity(storage_.used() + 100);
  ASSERT_TRUE(table_.restore());
  table_.saver.start(table_.now);
  table_.erase(5);
  table_.pass(1min);
  EXPECT_EQ(restored_from(storage_), table_.contents);
  EXPECT_EQ(table_.log, "");
}

TEST_F(FullDirectory, AFailedCompactionKeepsTheJournalGoing) {
  ASSERT_TRUE(table_.restore());
  table_.saver.start(table_.now);
  while (!table_.journal.wants_rewrite()) table_.put(1, 1);
  storage_.set_capacity(storage_.used() + 1000);
  table_.pass(1min);
  table_.put(1, 2);
  EXPECT_EQ(restored_from(storage_), table_.contents);
  EXPECT_TRUE(table_.saver.status().saving);
  EXPECT_HAS(table_.saver.status().problem, "No space");
  EXPECT_HAS(table_.log, "cannot compact");
  EXPECT_EQ(std::count(table_.log.begin(), table_.log.end(), '\n'), 1);
  EXPECT_LT(table_.saver.status().failures, 20U);
}

TEST_F(FullDirectory, ARewriteGivesItsRoomBackToTheJournal) {
  ASSERT_TRUE(table_.restore());
  table_.saver.start(table_.now);
  while (!table_.journal.wants_rewrite()) table_.put(1, 1);
  for (int step = 0; step < 20; ++step) table_.saver.advance(table_.now);
  ASSERT_TRUE(table_.journal.is_rewriting());
  storage_.set_capacity(storage_.used());
  for (uint64_t value = 0; value < 10; ++value) table_.put(1, value);
  EXPECT_EQ(restored_from(storage_), table_.contents);
}

TEST_F(FullDirectory, WithRoomForOneCopySavingResumesAtOnce) {
  storage_.set_capacity(storage_.used() + 200);
  ASSERT_TRUE(table_.restore());
  table_.saver.start(table_.now);
  for (uint64_t value = 0; table_.journal.is_saving(); ++value) table_.put(1, value);
  table_.pass(0s);
  EXPECT_EQ(restored_from(storage_), table_.contents);
  EXPECT_HAS(table_.log, "being saved again");
}

TEST_F(FullDirectory, AStopTriesOnceMore) {
  storage_.set_capacity(0);
  ASSERT_TRUE(table_.restore());
  table_.saver.start(table_.now);
  table_.put(1, 2);
  table_.pass(1min);
  storage_.set_capacity(SIZE_MAX);
  table_.saver.stop();
  EXPECT_EQ(restored_from(storage_), table_.contents);
}

TEST(StateFile, ShrinksAfterAPeak) {
  MemoryStorage storage;
  TableOnDisk table(storage);
  start_with(table, 1000);
  for (uint64_t key = 10; key < 1000; ++key) {
    table.erase(key);
    table.pass(0s);
    ASSERT_LT(storage.used(), 512 + 5 * table.contents.size() * record_size(sizeof(uint64_t)));
  }
  EXPECT_EQ(restored_from(storage), table.contents);
}

struct Mischief {
  const char* name;
  void (*act)(const std::string& path);
};

class Tampering : public testing::TestWithParam<std::tuple<Mischief, bool>> {};
INSTANTIATE_TEST_SUITE_P(RealFile, Tampering,
                         testing::Combine(testing::Values(Mischief{"Deleted",
                                                                   [](const std::string& path) {
                                                                     fs::remove(path);
                                                                   }},
                                                          Mischief{"Moved",
                                                                   [](const std::string& path) {
                                                                     fs::rename(path, path + ".old");
                                                                   }},
                                                          Mischief{"Emptied",
                                                                   [](const std::string& path) {
                                                                     fs::resize_file(path, 0);
                                                                   }},
                                                          Mischief{"CutShort",
                                                                   [](const std::string& path) {
                                                                     fs::resize_file(path, 5000);
                                                                   }},
                                                          Mischief{"AppendedTo",
                                                                   [](const std::string& path) {
                                                                     std::ofstream(path, std::ios::app)
                                                                         << "x";
                                                                   }},
                                                          Mischief{"Overwritten",
                                                                   [](const std::string& path) {
                                                                     std::fstream(path) << "other";
                                                                   }},
                                                          Mischief{"ReplacedByACopy",
                                                                   [](const std::string& path) {
                                                                     fs::copy_file(path, path + ".copy");
                                                                     fs::rename(path + ".copy", path);
                                                                   }}),
                                          testing::Bool()),
                         [](const auto& test) {
                           return std::get<0>(test.param).name +
                                  std::string(std::get<1>(test.param) ? "Busy" : "Idle");
                         });

TEST_P(Tampering, IsReportedAndMendedWithinASecond) {
  const auto& [mischief, busy] = GetParam();
  const ScratchDir dir;
  DirectoryStorage storage(dir.path(), open_directory(dir.path()));
  TableOnDisk table(storage, {});
  start_with(table, 1000);
  mischief.act(storage.path_of(kName));
  for (uint64_t key = 0; busy && key < 10'000; ++key) table.put(key, ~key);
  table.pass(1s);
  EXPECT_HAS(table.log, "cannot save state in " + storage.path_of(kName));
  EXPECT_HAS(table.log, "being saved again");
  table.put(1, 1);
  EXPECT_TRUE(restored_from(storage) == table.contents);
  if (storage.replace(kName + ".old", kName) == 0) {
    EXPECT_FALSE(load_contents(storage)) << "it was moved back";
  }
}

TEST(StateFile, GrowsOnTmpfsOnlyWhileThereIsMemory) {
  std::string path = "/dev/shm/madmux-XXXXXX";
  if (!::mkdtemp(path.data())) GTEST_SKIP() << "there is no /dev/shm to write to";
  bool has_memory = true;
  DirectoryStorage storage(path, open_directory(path), [&] { return has_memory; });
  TableOnDisk table(storage);
  start_with(table, 1);
  has_memory = false;
  for (uint64_t key = 0; key < 10; ++key) table.put(key, key);
  EXPECT_HAS(table.saver.status().problem, "MemoryMax=");
  fs::remove_all(path);
}

}  // namespace
}  // namespace madmux::test
