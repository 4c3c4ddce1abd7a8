// What madmuxctl makes of the kernel's lists. The lab's whole-host has the real ones.

#include <gtest/gtest.h>

#include "tools/ctl/event_channels.hpp"
#include "tools/ctl/kernel_rows.hpp"

namespace madmux::ctl {
namespace {

using Pids = std::set<pid_t>;
using IdState = kernel::CmIdResource::State;

TEST(KernelOwners, WhoeverSharesEveryChannelOfTheCreatorIsCertain) {
  const Ownership found = infer_owners({{{1, 2, 3}, {1, 2}, {4}}, {}, {}}, {.creator = 1});
  EXPECT_EQ(found.certain, (Pids{1, 2}));
  EXPECT_EQ(found.possible, Pids{3});
  EXPECT_FALSE(found.note.empty());
  EXPECT_EQ(infer_owners({{{1, 2}, {4}}, {}, {}}, {.creator = 1}).note, "");
}

TEST(KernelOwners, TheProcessOfTheQpCountsBeforeTheCreator) {
  EXPECT_EQ(infer_owners({{{1}, {2}}, {1, 2}, {}}, {.creator = 1, .qp_process = 2}).certain, Pids{2});
  EXPECT_EQ(infer_owners({{{1}}, {}, {}}, {.creator = 1, .qp_process = 2}).certain, (Pids{1, 2}));
}

TEST(KernelOwners, NobodyIsCertainOnceTheCreatorHasNoChannelOrMayHaveHandedTheIdOn) {
  const EventChannels channels{{{1}, {2}, {3}, {4}}, {1, 2, 3}, {3}};
  for (const auto& [evidence, possible] : std::map<OwnerEvidence, Pids>{{{.creator = 0}, {1, 2, 3, 4}},
                                                                        {{.creator = 9}, {1, 2, 3, 4}},
                                                                        {{.creator = 1}, {1, 2, 3}},
                                                                        {{1, 0, true}, {1, 3}}}) {
    const Ownership found = infer_owners(channels, evidence);
    EXPECT_EQ(found.certain, Pids{});
    EXPECT_EQ(found.possible, possible);
    EXPECT_FALSE(found.note.empty());
  }
  EXPECT_EQ(infer_owners(channels, {.creator = 4, .is_listener = true}).certain, Pids{4});
}

TEST(KernelOwners, ProcessesThatAreClosedToUsLeaveANote) {
  const Ownership found = infer_owners({{{5}}, {}, {}, false}, {.creator = 1});
  EXPECT_TRUE(found.certain.empty() && found.possible.empty());
  EXPECT_FALSE(found.note.empty());
}

cm::Address end_at(const char* address, uint16_t port) {
  return {Gid::parse(address).value(), 0, port, AF_INET};
}

kernel::CmIdResource listener_at(const char* address, uint16_t port) {
  return {.state = IdState::Listen, .port_space = 0x106, .local = end_at(address, port)};
}

kernel::CmIdResource connection_of(uint16_t local, uint16_t remote, uint32_t qp,
                                   IdState state = IdState::Connect) {
  return {0, 1, state, 0x106, end_at("192.0.2.1", local), end_at("192.0.2.2", remote), qp};
}

TEST(KernelRows, AWildcardListenerIsOneRowForEachNamespaceThatHasOne) {
  const auto any = listener_at("0.0.0.0", 7000);
  const auto rows = listeners_in({{"a", {any, any, listener_at("192.0.2.1", 1)}}, {"b", {any, any}}});
  ASSERT_EQ(rows.size(), 3U);
  EXPECT_EQ(record_of(rows[0]).text("devices"), "a,b");
  EXPECT_EQ(record_of(rows[1]).text("devices"), "a,b");
  EXPECT_EQ(record_of(rows[2]).text("local_gid"), "::ffff:192.0.2.1");
}

TEST(KernelRows, RoleAndServiceAreGivenOnlyWhereThePortsShowThem) {
  std::string shown;
  for (const KernelRow& row : connections_in(
           {{"a",
             {listener_at("0.0.0.0", 50000), connection_of(50000, 40000, 0), connection_of(40000, 7000, 0),
              connection_of(7000, 40000, 0), connection_of(40000, 50001, 0)}}},
           {}))
    shown += record_of(row).text("role") + " " + record_of(row).text("service") + ";";
  EXPECT_EQ(shown, "passive tcp:50000;active tcp:7000;passive tcp:7000; ;");
}

TEST(KernelRows, AQpCountsOnlyForTheOneLiveIdThatNamesIt) {
  const DeviceResources device{
      "a",
      {connection_of(1, 2, 17), connection_of(1, 3, 17, IdState::Disconnect), connection_of(1, 4, 18),
       connection_of(1, 5, 18), connection_of(1, 6, 19), connection_of(1, 7, 20), connection_of(1, 8, 21)},
      {{17, 0, 3}, {18, 0, 3}, {19, 0, 3, {"ib_core"}}, {20, 0, 1}, {21, 0, 6}}};
  std::string shown;
  for (const KernelRow& row : connections_in({device}, {}))
    shown.append(row.state()) += row.qp ? "+qp " : " ";
  EXPECT_EQ(shown, "established+qp closing unknown unknown unknown connecting+qp closing+qp ");
}

}  // namespace
}  // namespace madmux::ctl
