// The contexts of an older daemon, whose sockets have ended with it.

#include "tests/support/core_in_memory.hpp"
#include "tests/unit/cm/scene.hpp"

namespace madmux::cm_test {
namespace {

CM_SUITE(Abandoned);

TEST_P(Abandoned, ContextsKeepOnlyWhatIsEstablished) {
  const std::vector<std::pair<Stage, std::string_view>> rows{{Stage::Idle, ">gone"},
                                                             {Stage::Listening, ">gone"},
                                                             {Stage::Connecting, "REJ:4 >gone"},
                                                             {Stage::Responded, "REJ:28 >gone"},
                                                             {Stage::Requested, "REJ:28 >gone"},
                                                             {Stage::Accepted, "REJ:28 >gone"},
                                                             {Stage::Established, ""},
                                                             {Stage::Served, ""},
                                                             {Stage::PeerClosed, "DREP >gone"},
                                                             {Stage::SessionConnecting, "REJ:4 REJ:4 >gone"},
                                                             {Stage::SessionUp, ""}};
  for (const auto& [stage, outcome] : rows) {
    Scene s(GetParam(), stage);
    s.host.abandon_context(s.program->context);
    EXPECT_EQ(s.news(), outcome) << "stage " << static_cast<int>(stage);
  }
}

TEST_P(Abandoned, ContextsKeepTheEstablishedChannelsOfAGrowingSession) {
  Scene s(GetParam(), Stage::SessionGrowing);
  s.host.abandon_context(s.program->context);
  EXPECT_TRUE(s.news().starts_with("REJ:4 REJ:4"));
  EXPECT_EQ(s.state_of(s.channels[0]) + " " + s.state_of(s.channels[1]), "established established");
}

TEST_P(Abandoned, ContextsFreeTheirPortsAndGidsAndTellTheirPeersAtTheEnd) {
  Scene s(GetParam(), Stage::Served);
  s.must(with_gid(RawRegister{s.must(RawCreate{}).id}, kGuest));
  const Program& old = *std::exchange(s.program, &s.open());
  s.host.abandon_context(old.context);
  s.listen();
  s.add_guest(kGuest);
  EXPECT_TRUE(s.take_mads().empty());
  s.host.close_context(old.context);
  EXPECT_EQ(known_kind(s.take_mad()), Kind::Dreq);
}

struct Format2Context : testing::Test {
  bool restore(uint32_t role) {
    const std::array<uint64_t, 2> secret{0x5ec7, 0x5ec8}, taken_event{};
    const std::vector<gid_t> groups{100, 27};
    Encoder out;
    records.put(Table::Daemon, 0, out(std::string("boot"), ClientId{kFirstClientId + 1}).bytes());
    out.clear()(secret, role, pid_t{4321}, uint64_t{99}, uid_t{kAlice}, Instant(5s), /*closing*/ false);
    out(taken_event, groups, /*lowest_port*/ uint16_t{80}, /*is_invited*/ true, /*is_heritable*/ true);
    records.put(Table::Context, kFirstClientId, out.bytes());
    return records.restore(*(core = std::make_unique<Core>(outputs, records, 1, "boot")), Instant(1h), true,
                           2);
  }
  void expect_all_of_it(cm::Role role) const {
    const cm::Context& context = core->programs().contexts.at(kFirstClientId);
    const Credentials& who = context.credentials;
    EXPECT_EQ(std::tuple(context.role, context.since, context.closing, context.is_migrated, context.cookie),
              std::tuple(role, Instant(5s), false, true, 0U));
    EXPECT_EQ(std::tuple(who.process, who.uid, who.groups, who.low_ports.end, who.is_invited),
              std::tuple(ProcessId{4321, 99}, kAlice, std::vector<gid_t>{100, 27}, 80, true));
  }

  test::QuietOutputs outputs;
  test::MemoryRecords records;
  std::unique_ptr<Core> core;
};

TEST_F(Format2Context, MigratesAndStaysMarkedInTheNextRun) {
  for (const auto& [saved, role] : {std::pair(0U, cm::Role::Program), {1U, cm::Role::HandOff}}) {
    ASSERT_TRUE(restore(saved));
    expect_all_of_it(role);
    core = std::make_unique<Core>(outputs, records, 2, "boot");
    ASSERT_TRUE(records.restore(*core, Instant(2h)));
    expect_all_of_it(role);
  }
}

TEST_F(Format2Context, WithAnUnknownRoleDoesNotBecomeAnEventChannel) {
  EXPECT_FALSE(restore(2) && core->programs().contexts.find(kFirstClientId));
}

}  // namespace
}  // namespace madmux::cm_test
