// Every operation on the state file fails in turn, and the process is killed at every step after it.

#include <random>

#include "tests/unit/state/table_on_disk.hpp"

namespace madmux::test {
namespace {

using namespace std::chrono_literals;
using Op = MemoryStorage::Op;

enum class Spread { Once, SameKind, AllButWrites, Everything };

// One life of a daemon and of its successor, the same for a seed up to the operation that fails.
class Trial {
 public:
  Trial(unsigned seed, size_t first_failure, Spread spread)
      : random_(seed), first_failure_(first_failure), spread_(spread) {
    storage_.set_hook([this](Op op, const std::string& name) { return step(op, name); });
  }

  void run() {
    for (int life = 0; life < 2 && !testing::Test::HasFailure(); ++life) {
      start();
      for (int count = 0; count < 12; ++count) change();
    }
    healed_ = true;
    table_->pass(10s);
    EXPECT_TRUE(table_->saver.status().saving);
    EXPECT_EQ(table_->saver.status().problem, "");
    may_be_lost_ = false;
    change();
    kill();
    storage_.set_hook({});
  }
  size_t operations() const { return operations_; }
  size_t kills() const { return kills_; }

 private:
  int step(Op op, const std::string& name) {
    kill();
    const size_t number = operations_++;
    if (number == first_failure_) failing_ = op;
    const bool spreads = spread_ == Spread::Everything || (spread_ == Spread::SameKind && op == failing_) ||
                         (spread_ == Spread::AllButWrites && op != Op::Write);
    if (healed_ || number < first_failure_ || (number > first_failure_ && !spreads)) return 0;
    // Trouble with the new file, or with a name, is no reason to lose the one that is whole.
    if (name == kName && (op == Op::Write || op == Op::Grow || op == Op::Status)) may_be_lost_ = true;
    return op == Op::Grow ? ENOSPC : op == Op::Write ? EFAULT : op == Op::Open ? EMFILE : EIO;
  }

  // What a start would find now.
  void kill() {
    ++kills_;
    const Bytes* file = storage_.find(kName);
    if (file && *file != last_seen_) {
      last_seen_ = *file;
      found_ = parse_contents(*file).value_or(Contents{});
    }
    const Contents found = file ? found_ : Contents{};
    if (found == shown_ || (table_ && found == table_->contents)) return;
    if (testing::Test::HasFailure()) return;
    if (found.empty()) {
      const bool claims_to_save = table_ && table_->journal.is_saving();
      ASSERT_TRUE(may_be_lost_ && !claims_to_save) << "a good file is lost at step " << operations_;
    } else {
      ASSERT_TRUE(spread_ == Spread::Everything && has_warned_)
          << "a stale file is believed at step " << operations_;
    }
  }

  void start() {
    for (int attempt = 0;; ++attempt) {
      storage_.set_hook([](Op, const std::string&) { return EIO; });  // the dead do not tidy up
      table_.reset();
      storage_.set_hook([this](Op op, const std::string& name) { return step(op, name); });
      table_ = std::make_unique<TableOnDisk>(storage_);
      const auto restored = table_->restore(random_() % 2 == 0);
      if (restored) break;
      // A file that cannot be read is set aside, which is no worse than a daemon that never starts.
      may_be_lost_ =
          may_be_lost_ || (restored.error().kind == LoadError::Unusable && operations_ > first_failure_);
      table_->contents.clear();
      if (clear_away(storage_, kName, restored.error())) break;
      healed_ = healed_ || attempt > 0;
    }
    shown_ = table_->contents;
    table_->saver.start(table_->now);
  }

  // The caller hears of a change only after the journal has. Key 0 stays, so that a loss shows.
  void change() {
    may_be_lost_ = may_be_lost_ || !table_->journal.is_saving();
    const bool batch = random_() % 3 == 0 || table_->contents.empty();
    if (batch) table_->journal.begin_batch();
    if (table_->contents.empty()) table_->put(0, 0);
    for (int count = batch ? 2 : 1; count > 0; --count) {
      const uint64_t key = 1 + random_() % 6;
      random_() % 4 == 0 ? table_->erase(key) : table_->put(key, random_());
    }
    if (batch) table_->journal.end_batch();
    shown_ = table_->contents;
    has_warned_ = has_warned_ || table_->journal.has_left_stale_file();
    kill();
    table_->saver.advance(table_->now += 300ms);
  }

  std::minstd_rand random_;
  size_t first_failure_;
  Spread spread_;
  Op failing_{};
  size_t operations_ = 0, kills_ = 0;
  bool healed_ = false, may_be_lost_ = false, has_warned_ = false;
  Contents shown_, found_;
  Bytes last_seen_;
  MemoryStorage storage_;
  std::unique_ptr<TableOnDisk> table_;
};

class FailingStorage : public testing::TestWithParam<Spread> {};
INSTANTIATE_TEST_SUITE_P(Spread, FailingStorage,
                         testing::Values(Spread::Once, Spread::SameKind, Spread::AllButWrites,
                                         Spread::Everything));

// --gtest_shuffle --gtest_repeat=N tries other seeds.
TEST_P(FailingStorage, NeverLosesAGoodFileNorBelievesAStaleOne) {
  const unsigned seed = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 1;
  Trial healthy(seed, SIZE_MAX, GetParam());
  healthy.run();
  ASSERT_GT(healthy.operations(), 200U);
  size_t kills = 0;
  for (size_t failure = 0; failure < healthy.operations() && !HasFailure(); ++failure) {
    SCOPED_TRACE(fmt::format("seed {}, failing operation {}", seed, failure));
    Trial trial(seed, failure, GetParam());
    trial.run();
    kills += trial.kills();
  }
  RecordProperty("operations", static_cast<int>(healthy.operations()));
  RecordProperty("kills", static_cast<int>(kills));
}

}  // namespace
}  // namespace madmux::test
