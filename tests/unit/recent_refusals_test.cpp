#include "src/server/recent_refusals.hpp"

#include <gtest/gtest.h>

#include "proto/cm.hpp"

namespace madmux {
namespace {

TEST(RecentRefusals, AFloodPushesOutOnlyItsOwnEntries) {
  constexpr ClientId kQuiet = 5, kLoud = 6;
  for (const ClientId flooder : {kNoClient, kLoud}) {
    RecentRefusals refusals;
    Envelope envelope;
    refusals.note(
        {.sender = kQuiet, .fate = Fate::Refused, .reason = Reason::GidForbidden, .envelope = &envelope});
    envelope.mad = make_message(Kind::Req, 1, 1);
    for (uint64_t service = 0; service < 2 * RecentRefusals::kCapacity; ++service) {
      envelope.mad.set(req::service_id, service);
      refusals.note({.sender = flooder, .fate = Fate::Answered, .envelope = &envelope});
    }
    const auto all = refusals.all();
    ASSERT_EQ(all.size(), RecentRefusals::kCapacity);
    EXPECT_EQ(all.front().key.service_id, 2 * RecentRefusals::kCapacity - 1);
    EXPECT_EQ(all.back().client, kQuiet);
  }
}

}  // namespace
}  // namespace madmux
