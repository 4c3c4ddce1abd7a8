#include <gtest/gtest.h>

#include "src/server/inbox.hpp"
#include "src/server/pacer.hpp"

namespace madmux {
namespace {

using namespace std::chrono_literals;
constexpr Instant kStart{1h};
constexpr size_t kGuestBuffers = 512;

Envelope numbered(uint32_t number) { return {.mad = make_message(Kind::Req, 0, number)}; }

std::vector<uint32_t> drain(Inbox& inbox) {
  std::vector<uint32_t> numbers;
  for (; !inbox.empty(); inbox.pop()) numbers.push_back(inbox.front().mad.get32(header::local_id));
  return numbers;
}

TEST(Inbox, KeepsTheOrderOfArrivalWithoutABacklog) {
  Inbox inbox;
  for (uint32_t i = 0; i < 6; ++i) ASSERT_TRUE(inbox.push(numbered(i), 2 + i % 3, 100));
  EXPECT_EQ(drain(inbox), (std::vector<uint32_t>{0, 1, 2, 3, 4, 5}));
}

TEST(Inbox, AFloodLeavesRoomAndAPlaceAheadForOthers) {
  Inbox inbox;
  uint32_t accepted = 0;
  while (inbox.push(numbered(accepted), 2, 16'384)) ++accepted;
  EXPECT_EQ(accepted, 8192U);
  ASSERT_TRUE(inbox.push(numbered(99'999), 3, 16'384));

  std::vector<uint32_t> order = drain(inbox);
  EXPECT_LT(std::find(order.begin(), order.end(), 99'999U) - order.begin(), 70);
  std::erase(order, 99'999U);
  EXPECT_EQ(order.size(), accepted);
  EXPECT_TRUE(std::is_sorted(order.begin(), order.end()));
}

size_t burst(Pacer& pacer, Kind kind, Instant now) {
  size_t count = 0;
  for (; pacer.earliest(kind) <= now; ++count) pacer.spend(kind, now);
  return count;
}

TEST(Pacer, HoldsForASecondOrUntilTheGuestSends) {
  Pacer pacer;
  pacer.hold(kStart);
  EXPECT_EQ(pacer.earliest(Kind::Req), kStart + 1s);
  pacer.guest_sent(Kind::Req, kStart);
  EXPECT_LE(pacer.earliest(Kind::Req), kStart);
}

TEST(Pacer, NoBurstOutrunsTheGuestsBuffers) {
  Pacer pacer;
  for (int i = 0; i < 5000; ++i) pacer.guest_sent(Kind::Req, kStart);
  EXPECT_EQ(burst(pacer, Kind::Rep, kStart), 256U);
  EXPECT_LT(256 + burst(pacer, Kind::Rej, kStart), kGuestBuffers);
  EXPECT_EQ(burst(pacer, Kind::Req, kStart + 1s), 200U);
}

TEST(Pacer, AGuestThatAnswersIsNotSlowed) {
  Pacer pacer;
  Instant now = kStart;
  for (int connection = 0; connection < 100'000; ++connection, now += 5us) {
    ASSERT_LE(pacer.earliest(Kind::Req), now);
    pacer.spend(Kind::Req, now);
    pacer.guest_sent(Kind::Rep, now);
    now += 20us;
    ASSERT_LE(pacer.earliest(Kind::Rtu), now);
    pacer.spend(Kind::Rtu, now);
  }
}

}  // namespace
}  // namespace madmux
