#include "src/server/bulk_brake.hpp"

#include <gtest/gtest.h>

namespace madmux {
namespace {

using namespace std::chrono_literals;

class Brake : public testing::Test {
 protected:
  // How many full reads follow each other at this instant, up to 1,000.
  int free_reads(BulkBrake::Client& client) {
    int reads = 1;
    while (reads < 1000 && brake_.note_read(client, true, now_) == now_) ++reads;
    return reads;
  }

  BulkBrake brake_;
  BulkBrake::Client flooder_, other_;
  Instant now_{1h};
};

TEST_F(Brake, HoldsBackABulkWriterOnlyWhileAModestOneIsAtWork) {
  EXPECT_EQ(free_reads(flooder_), 1000);
  EXPECT_EQ(brake_.note_read(other_, false, now_), now_);
  EXPECT_EQ(free_reads(flooder_), 128);
  now_ += 3ms;
  EXPECT_EQ(free_reads(flooder_), 6);
  EXPECT_EQ(brake_.note_read(other_, false, now_), now_);
  now_ += 101ms;
  EXPECT_EQ(free_reads(flooder_), 1000);
}

TEST_F(Brake, TheTailOfABatchIsNoModestClient) {
  free_reads(other_);
  brake_.note_read(other_, false, now_);
  EXPECT_EQ(free_reads(flooder_), 1000);
}

}  // namespace
}  // namespace madmux
